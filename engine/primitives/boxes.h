// The arithmetic of boxes for single-shot detection, which follows MXNet's operators. Edges are left, top,
// right and bottom, from 0 to 1.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include "baton/engine/base/portable.h"
#include "baton/engine/base/tensor.h"
#include "baton/engine/primitives/formulas.h"

namespace baton {

/// A box that is not `plain` is not trained on, and finding it is neither right nor wrong.
enum class BoxKind : uint8_t { plain, difficult, crowd };

/// A row of a list of boxes is its class, one more number, and its edges. That number is a true box's
/// BoxKind, or a found one's score. Rows of -1 fill the list.
inline constexpr int64_t kBoxWidth = 6;
/// A row of a detector's output is a score for the background and for each class, four offsets, and the edges
/// of its prior.
inline constexpr int64_t kPriorTail = 8;

template <typename T>
BATON_PORTABLE T box_area(const T* box) {
  return (box[2] - box[0]) * (box[3] - box[1]);
}

template <typename T>
BATON_PORTABLE T shared_area(const T* a, const T* b) {
  return std::max(T{0}, std::min(a[2], b[2]) - std::max(a[0], b[0])) *
         std::max(T{0}, std::min(a[3], b[3]) - std::max(a[1], b[1]));
}

/// Intersection over union.
template <typename T>
BATON_PORTABLE T box_overlap(const T* a, const T* b) {
  const T shared = shared_area(a, b);
  return shared > 0 ? shared / (box_area(a) + box_area(b) - shared) : 0;
}

inline constexpr float kCentreVariance = 0.1F;
inline constexpr float kSizeVariance = 0.2F;

BATON_PORTABLE inline void encode_offsets(const float* prior, const float* box, float* offsets) {
  for (int axis = 0; axis < 2; ++axis) {
    const float side = prior[axis + 2] - prior[axis];
    offsets[axis] = (box[axis] + box[axis + 2] - prior[axis] - prior[axis + 2]) / 2 / side / kCentreVariance;
    offsets[axis + 2] = formula::rounded<elementary::log>((box[axis + 2] - box[axis]) / side) / kSizeVariance;
  }
}

/// Clipped to the picture.
BATON_PORTABLE inline void decode_offsets(const float* prior, const float* offsets, float* box) {
  for (int axis = 0; axis < 2; ++axis) {
    const float side = prior[axis + 2] - prior[axis];
    const float centre = ((prior[axis] + prior[axis + 2]) / 2) + (offsets[axis] * kCentreVariance * side);
    const float half = side * formula::rounded<elementary::exp>(offsets[axis + 2] * kSizeVariance) / 2;
    box[axis] = std::clamp(centre - half, 0.0F, 1.0F);
    box[axis + 2] = std::clamp(centre + half, 0.0F, 1.0F);
  }
}

struct PriorGrid {
  int64_t height = 1;
  int64_t width = 1;
  std::vector<double> sizes;
  std::vector<double> ratios = {1};
  /// Down and across. One that is not above 0 spreads the cells over the picture.
  std::array<double, 2> steps{};
  bool clips = false;
};

/// The edges of sizes + ratios - 1 boxes for each cell, row by row.
std::vector<float> prior_boxes(const PriorGrid& grid);

}  // namespace baton
