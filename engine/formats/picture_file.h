// JPEG and PNG, as upright 8-bit RGB. The content, not the name, tells which.
#pragma once

#include <filesystem>
#include "baton/engine/base/tensor.h"

namespace baton {

struct Extent {
  int64_t height = 0;
  int64_t width = 0;

  bool operator==(const Extent&) const = default;
};

struct Picture {
  Extent size;
  /// Row by row, three bytes a pixel.
  std::vector<uint8_t> pixels;
  /// Each pixel stands for a square of the full picture with this side. Where that does not divide its size,
  /// the squares start `overhang` pixels before its edges.
  int64_t shrunk_by = 1;
  Extent overhang;
};

struct DecodedPicture {
  Picture picture;
  /// Upright, before any shrinking.
  Extent full_size;
};

inline constexpr int64_t kUsualMostPixels = 100'000'000;

/// Turns it by its EXIF orientation, and lays it on white where it is transparent. A JPEG may come up to
/// `shrink` times smaller, which is quicker. Throws if it is damaged, or before decoding it if it has over
/// `most_pixels`.
DecodedPicture decode_picture(std::string_view bytes, int64_t most_pixels, double shrink = 1);

void write_png(const std::filesystem::path& path, const Picture& picture);

}  // namespace baton
