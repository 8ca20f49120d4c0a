// Walks the elements of a shape in row-major order while following strided positions in N operands.
// Broadcasting, transposing and slicing are all walks.
#pragma once

#include <algorithm>
#include <array>

#include "baton/engine/base/tensor.h"

namespace baton::cpu {

template <size_t N>
class Walk {
 public:
  using Offsets = std::array<int64_t, N>;

  /// Neighbouring axes that every operand walks without a jump are merged, to make the innermost runs long.
  Walk(const Shape& shape, const std::array<Ints, N>& strides) : elements_(element_count(shape)) {
    for (size_t axis = shape.size(); axis-- > 0;) {
      if (shape[axis] == 1) continue;
      Offsets step;
      bool merges = rank_ > 0;
      for (size_t i = 0; i < N; ++i) {
        step[i] = strides[i][axis];
        merges = merges && step[i] == steps_[rank_ - 1][i] * sizes_[rank_ - 1];
      }
      if (merges) {
        sizes_[rank_ - 1] *= shape[axis];
      } else {
        sizes_[rank_] = shape[axis];
        steps_[rank_++] = step;
      }
    }
    if (rank_ == 0) sizes_[rank_++] = 1;
  }

  int64_t elements() const { return elements_; }
  /// Each operand's stride within a run.
  const Offsets& inner_steps() const { return steps_[0]; }

  /// Calls `run(position, count, offsets)` for each innermost run between two flat positions.
  template <typename Run>
  void runs(int64_t begin, int64_t end, Run run) const {
    std::array<int64_t, kMaxRank> index{};
    Offsets offsets{};
    const auto advance = [&](size_t axis, int64_t by) {
      index[axis] += by;
      for (size_t i = 0; i < N; ++i) offsets[i] += by * steps_[axis][i];
    };
    int64_t rest = begin;
    for (size_t axis = 0; axis < rank_ && rest > 0; rest /= sizes_[axis++])
      advance(axis, rest % sizes_[axis]);
    while (begin < end) {
      const int64_t count = std::min(sizes_[0] - index[0], end - begin);
      run(begin, count, offsets);
      begin += count;
      advance(0, count);
      for (size_t axis = 0; axis + 1 < rank_ && index[axis] == sizes_[axis]; ++axis) {
        advance(axis, -sizes_[axis]);
        advance(axis + 1, 1);
      }
    }
  }

 private:
  int64_t elements_;
  size_t rank_ = 0;
  // Innermost axis first.
  std::array<int64_t, kMaxRank> sizes_{};
  std::array<Offsets, kMaxRank> steps_{};
};

}  // namespace baton::cpu
