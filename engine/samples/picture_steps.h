// The transforms that run where a picture is read. They choose a view of it, which is then resampled once.
#pragma once

#include <array>
#include <optional>
#include "baton/engine/base/setting.h"
#include "baton/engine/samples/picture.h"

namespace baton {

/// With a sample's row, all that its random transforms depend on.
struct Draw {
  uint64_t seed = 0;
  /// From 1; 0 in evaluation, where nothing is random.
  int64_t epoch = 0;

  bool operator==(const Draw&) const = default;
};

struct PictureStep {
  enum class Kind : uint8_t { resize, center_crop, random_crop, random_flip, color_jitter, random_erasing };
  using Interval = std::array<double, 2>;

  Kind kind = Kind::resize;
  Extent size;
  /// A resize gives this size to the shorter side only. A random crop takes a share of the area, and resizes
  /// it. A centre crop does so with the largest part that has its shape.
  bool scales = false;
  int64_t padding = 0;
  double chance = 1;
  Interval area{1, 1};
  Interval ratio{1, 1};
  /// Brightness, contrast, saturation and hue.
  std::array<double, 4> jitter{};
  /// What padding and erasing leave: for each channel, or for all. For bytes, 1 is white.
  std::vector<float> fill = {0};

  bool is_random() const { return kind >= Kind::random_crop; }
};
using PictureSteps = std::vector<PictureStep>;

/// In the order of the kinds.
const Names& picture_step_names();

/// Reads a transform other than `normalize`.
PictureStep read_picture_step(Setting& item, bool crop_follows);

/// The size that they give any picture; nothing if that depends on the picture.
std::optional<Extent> fixed_size(const PictureSteps& steps);

/// Left, top, right and bottom.
using Edges = std::array<double, 4>;

struct View {
  /// The picture's own size, and that of the result.
  Extent source;
  Extent size;
  /// In the picture's pixels: what the result shows, and the part of that which is not padding.
  Edges shown{};
  Edges visible{};
  bool mirrored = false;
  std::vector<float> fill = {0};
  /// Factors on brightness, contrast and saturation, and a turn of the hue.
  std::vector<std::array<float, 4>> jitters;
  /// In the result's pixels, with their fills.
  std::vector<std::pair<Edges, std::vector<float>>> erased;

  /// A box of the picture in the result, from 0 to 1 and clipped. Nothing if its centre is out of sight.
  std::optional<Edges> to_result(const Edges& box) const;
  /// The way back, for a view that is not mirrored.
  Edges to_source(const Edges& box) const;
};

View choose_view(const PictureSteps& steps, Extent picture, const Draw& draw = {}, int64_t row = 0);

}  // namespace baton
