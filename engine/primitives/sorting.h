// A heap sort that needs no stack and no library, so that one thread of a GPU can run it.
#pragma once

#include <cstdint>
#include "baton/engine/primitives/formulas.h"

namespace baton {

/// Gives its items one by one, the first by `Before` first. Each that it gives goes to the end of its
/// storage.
template <typename T, typename Before>
class Heap {
 public:
  BATON_PORTABLE Heap(T* items, std::int64_t count, Before before)
      : items_(items), count_(count), before_(before) {
    for (std::int64_t parent = count / 2; parent-- > 0;) sink(parent, items_[parent]);
  }

  BATON_PORTABLE bool empty() const { return count_ == 0; }
  BATON_PORTABLE T take() {
    const T first = items_[0];
    --count_;
    sink(0, items_[count_]);
    return items_[count_] = first;
  }

 private:
  BATON_PORTABLE void sink(std::int64_t at, T item) {
    for (std::int64_t child = (2 * at) + 1; child < count_; at = child, child = (2 * at) + 1) {
      if (child + 1 < count_ && before_(items_[child + 1], items_[child])) ++child;
      if (!before_(items_[child], item)) break;
      items_[at] = items_[child];
    }
    items_[at] = item;
  }

  T* items_;
  std::int64_t count_;
  Before before_;
};

/// The indices of a row in the order of its values. NaN is the highest, and equal values keep their order.
template <typename T>
BATON_PORTABLE void sort_indices(const T* x, std::int64_t width, bool descending, std::int64_t* order) {
  const auto below = [=](std::int64_t a, std::int64_t b) {
    return x[a] < x[b] || (formula::is_nan(x[b]) && !formula::is_nan(x[a]));
  };
  const auto later = [=](std::int64_t b, std::int64_t a) {
    return below(a, b) == below(b, a) ? a < b : below(a, b) != descending;
  };
  for (std::int64_t i = 0; i < width; ++i) order[i] = i;
  for (Heap<std::int64_t, decltype(later)> heap(order, width, later); !heap.empty();) heap.take();
}

}  // namespace baton
