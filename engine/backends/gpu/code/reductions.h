// How the threads of generated kernels put their sums together. The order follows from the shapes alone: an
// atomic only finds the block that ends last, and never adds.
#pragma once

#include "baton/engine/backends/gpu/code/elements.h"

namespace baton::gpu {

inline constexpr unsigned kWarp = 32;

struct Sum {
  BATON_INLINE void add(float x) { total += x; }
  BATON_INLINE void merge(const Sum& other) { add(other.total); }
  BATON_INLINE float value() const { return total; }

  float total = 0;
};

struct Highest {
  BATON_INLINE void add(float x) { best = formula::max(best, x); }
  BATON_INLINE void merge(const Highest& other) { add(other.best); }
  BATON_INLINE float value() const { return best; }

  float best = -std::numeric_limits<float>::infinity();
};

struct Lowest {
  BATON_INLINE void add(float x) { best = formula::min(best, x); }
  BATON_INLINE void merge(const Lowest& other) { add(other.best); }
  BATON_INLINE float value() const { return best; }

  float best = std::numeric_limits<float>::infinity();
};

/// The mean and the variance in one pass. It sums distances from one of the values, since the plain squares
/// would lose a variance that is small beside the mean.
struct Moments {
  BATON_INLINE void add(float x) {
    pivot = count == 0 ? x : pivot;
    count += 1;
    sum += x - pivot;
    squares = std::fma(x - pivot, x - pivot, squares);
  }
  /// The pivot moves to the common mean, so that one stray value cannot spoil the whole.
  BATON_INLINE void merge(const Moments& other) {
    const float both = count + other.count;
    const float start = count == 0 ? other.pivot : pivot;
    const float middle =
        both == 0 ? 0 : start + ((sum + other.sum + (other.count * (other.pivot - start))) / both);
    const Moments a = around(middle);
    const Moments b = other.around(middle);
    *this = {middle, both, a.sum + b.sum, a.squares + b.squares};
  }
  BATON_INLINE Moments around(float centre) const {
    const float distance = count == 0 ? 0 : pivot - centre;
    return {centre, count, sum + (count * distance), squares + (distance * ((2 * sum) + (count * distance)))};
  }
  BATON_INLINE float value() const { return pivot + (sum / count); }
  BATON_INLINE float variance() const {
    return formula::max(0.0F, (squares - (sum * (sum / count))) / count);
  }

  float pivot = 0;
  float count = 0;
  float sum = 0;
  float squares = 0;
};

template <typename Reducer, int Lanes>
BATON_INLINE void merge_lanes(Reducer (&own)[Lanes], const Reducer (&other)[Lanes]) {
  BATON_UNROLL_ALL
  for (int lane = 0; lane < Lanes; ++lane) own[lane].merge(other[lane]);
}

template <typename T>
struct Words {
  unsigned at[sizeof(T) / sizeof(unsigned)];
};

template <typename T>
BATON_INLINE T of_other_lane(const T& own, unsigned bits) {
  auto words = std::bit_cast<Words<T>>(own);
  BATON_UNROLL_ALL
  for (unsigned& word : words.at) word = exchange(word, bits);
  return std::bit_cast<T>(words);
}

template <typename T>
BATON_INLINE T of_other_block(const T* from) {
  Words<T> words;
  BATON_UNROLL_ALL
  for (unsigned word = 0; word < sizeof(T) / sizeof(unsigned); word += 4)
    read_fresh(reinterpret_cast<const unsigned*>(from) + word, words.at + word);
  return std::bit_cast<T>(words);
}

/// Gives each of `Width` neighbouring threads the result of all.
template <unsigned Width, typename Reducer>
BATON_INLINE void across_row(Reducer& own) {
  BATON_UNROLL_ALL
  for (unsigned bits = 1; bits < Width && bits < kWarp; bits *= 2) own.merge(of_other_lane(own, bits));
  if constexpr (Width > kWarp) {
    auto* of_warps = reinterpret_cast<Reducer*>(shared_memory());
    if (thread_index() % kWarp == 0) of_warps[thread_index() / kWarp] = own;
    barrier();
    own = {};
    BATON_UNROLL_ALL
    for (unsigned warp = 0; warp < Width / kWarp; ++warp)
      own.merge(of_warps[(thread_index() / Width * (Width / kWarp)) + warp]);
    barrier();
  }
}

/// In a block of `Across` x `Down` threads, gives the first row of threads the totals of their columns.
template <unsigned Across, unsigned Down, typename Totals>
BATON_INLINE void down_block(Totals& own, Totals* shared) {
  constexpr unsigned kBandThreads = Across < kWarp ? kWarp : Across;
  constexpr unsigned kBands = Across * Down / kBandThreads;
  BATON_UNROLL(1)
  for (unsigned bits = Across; bits < kWarp; bits *= 2) own.merge(of_other_lane(own, bits));
  if constexpr (kBands > 1) {
    const unsigned band = thread_index() / kBandThreads;
    const unsigned place = thread_index() % kBandThreads;
    if (band > 0 && place < Across) shared[((band - 1) * Across) + place] = own;
    barrier();
    if (thread_index() < Across) {
      BATON_UNROLL(1)
      for (unsigned other = 0; other + 1 < kBands; ++other)
        own.merge(Totals(shared[(other * Across) + place]));
    }
    barrier();
  }
}

/// Whether this thread now has the totals of its columns. If blocks share a tile, the last to end has them.
template <unsigned Across, unsigned Down, unsigned Parts, typename Totals>
BATON_INLINE bool down_columns(const Context& context, unsigned tile, unsigned part, Totals& own) {
  auto* is_last = reinterpret_cast<bool*>(shared_memory());
  auto* shared = reinterpret_cast<Totals*>(shared_memory() + 16);
  down_block<Across, Down>(own, shared);
  if constexpr (Parts > 1) {
    Totals* parts =
        reinterpret_cast<Totals*>(context.scratch) + (tile * Parts * Across) + (thread_index() % Across);
    if (thread_index() < Across) {
      parts[part * Across] = own;
      fence();
    }
    barrier();
    if (thread_index() == 0) {
      *is_last = take_ticket(context.tickets + tile, Parts) == Parts - 1;
      fence();
    }
    barrier();
    if (!*is_last) return false;
    own = {};
    BATON_UNROLL(1)
    for (unsigned other = thread_index() / Across; other < Parts; other += Down)
      own.merge(of_other_block(parts + (other * Across)));
    down_block<Across, Down>(own, shared);
  }
  return thread_index() < Across;
}

}  // namespace baton::gpu
