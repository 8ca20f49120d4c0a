// A picture in memory, as RGB.
#pragma once

#include "baton/engine/base/tensor.h"

namespace baton {

struct Extent {
  int64_t height = 0;
  int64_t width = 0;

  bool operator==(const Extent&) const = default;
};

struct Picture {
  Extent size;
  /// Row by row, three channels a pixel.
  std::vector<uint8_t> pixels;
  /// Each pixel stands for a square of the full picture with this side. Where that does not divide its size,
  /// the squares start `overhang` pixels before its edges.
  int64_t shrunk_by = 1;
  Extent overhang;
  /// Each channel is a uint16_t, and not a byte.
  bool is_deep = false;
};

}  // namespace baton
