// Folds the middle axis of [outer, length, inner] in two launches: parts of it first, and then the parts.
#pragma once

#include "baton/engine/backends/gpu/plain/kernels.h"

namespace baton::gpu::BATON_TARGET {

struct Plus {
  template <typename T>
  BATON_DEVICE T operator()(T a, T b) const {
    return a + b;
  }
};

struct Folding {
  /// Enough parts to fill a GPU, by the shape alone.
  explicit Folding(const Middle& axes) : middle(axes), results(axes.outer * axes.inner) {
    constexpr int64_t kThreads = 1 << 17;
    const int64_t width = axes.inner == 1 ? Team::kLanes : 1;
    parts = std::max<int64_t>(
        1, std::min(kThreads / std::max<int64_t>(1, results * width), axes.length / (16 * width)));
    part_length = ceil_div(axes.length, parts);
  }

  template <typename T>
  size_t scratch_bytes() const {
    return aligned(parts > 1 ? results * parts * sizeof(T) : 0);
  }

  /// `term(result, position)` gives a value, and `finish(result, total)` takes their fold. A result's index
  /// is outer * inner + its inner one.
  template <typename T, typename Term, typename Combine, typename Finish>
  void run(Queue& queue, T* scratch, T identity, Term term, Combine combine, Finish finish) const {
    const Folding self = *this;
    // Neighbouring threads read neighbouring values either way.
    if (middle.inner == 1) {
      for_teams(queue, results * parts, [=] BATON_DEVICE(int64_t index) {
        const Parts place(index, self.results);
        const int64_t first = place.whole * self.part_length;
        const T total = Team().fold(
            self.length_from(first), identity, [&](int64_t i) { return term(place.rest, first + i); },
            combine);
        Team().once(
            [&] { self.parts > 1 ? static_cast<void>(scratch[index] = total) : finish(index, total); });
      });
    } else {
      for_each(queue, results * parts, [=] BATON_DEVICE(int64_t index) {
        const Parts place(index, self.results);
        const int64_t first = place.whole * self.part_length;
        T total = identity;
        for (int64_t i = 0; i < self.length_from(first); ++i)
          total = combine(total, term(place.rest, first + i));
        self.parts > 1 ? static_cast<void>(scratch[index] = total) : finish(index, total);
      });
    }
    if (parts == 1) return;
    for_teams(queue, results, [=] BATON_DEVICE(int64_t result) {
      const T total = Team().fold(
          self.parts, identity, [&](int64_t part) { return scratch[(part * self.results) + result]; },
          combine);
      Team().once([&] { finish(result, total); });
    });
  }

  BATON_DEVICE int64_t length_from(int64_t first) const {
    return middle.length - first < part_length ? middle.length - first : part_length;
  }
  /// The element's index in the folded tensor.
  BATON_DEVICE int64_t index_of(int64_t result, int64_t position) const {
    const Parts place(result, middle.inner);
    return (((place.whole * middle.length) + position) * middle.inner) + place.rest;
  }

  Middle middle;
  int64_t results;
  int64_t parts;
  int64_t part_length;
};

}  // namespace baton::gpu::BATON_TARGET
