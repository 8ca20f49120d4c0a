// Floats that lie end to end, cut into slices of about equal size, so that each of several devices can add up
// one slice.
#pragma once

#include <algorithm>
#include <span>

#include "baton/engine/base/reference.h"

namespace baton {

struct Slicing {
  int64_t elements = 0;
  int slices = 1;

  /// A slice may be empty, and is then never sent.
  int64_t start(int slice) const { return elements * slice / slices; }
  int64_t size(int slice) const { return start(slice + 1) - start(slice); }
  TensorType type(int slice) const { return {DType::f32, {size(slice)}}; }

  /// Copies a tensor, whose first element is number `first` of all, into its places in the slices.
  void scatter(const Tensor& values, int64_t first, std::span<const Tensor> into) const {
    for_each_part(first, values.elements(), [&](int slice, int64_t in_slice, int64_t in_run, int64_t count) {
      read_floats(values, in_run, into[slice].values<float>().subspan(in_slice, count));
    });
  }
  /// The other way round.
  void gather(std::span<const Tensor> from, int64_t first, std::span<float> out) const {
    for_each_part(first, std::ssize(out), [&](int slice, int64_t in_slice, int64_t in_run, int64_t count) {
      read_floats(from[slice], in_slice, out.subspan(in_run, count));
    });
  }

 private:
  /// Calls `take` with each slice's part in a run of elements: the slice, where the part starts in that and
  /// in the run, and its size.
  template <typename Take>
  void for_each_part(int64_t first, int64_t count, const Take& take) const {
    for (int slice = 0; slice < slices; ++slice) {
      const int64_t from = std::max(first, start(slice));
      const int64_t to = std::min(first + count, start(slice + 1));
      if (from < to) take(slice, from - start(slice), from - first, to - from);
    }
  }
};

}  // namespace baton
