// How the threads of generated kernels put their sums together. The order follows from the shapes alone: an
// atomic only finds the block that ends last, and never adds.
#pragma once

#include "baton/engine/backends/gpu/code/elements.h"

namespace baton::gpu {

inline constexpr unsigned kWarp = 32;

struct Sum {
  BATON_INLINE void add(float x) { total += x; }
  BATON_INLINE void add(float a, float b) { total = std::fma(a, b, total); }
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

/// Some values' shares of the mean and of the mean square. In doubles, their difference keeps a small
/// variance.
struct Moments {
  BATON_INLINE void merge(const Moments& other) {
    mean += other.mean;
    square += other.square;
  }
  BATON_INLINE float value() const { return float(mean); }
  BATON_INLINE float variance() const { return formula::max(0.0F, float(square - (mean * mean))); }

  double mean = 0;
  double square = 0;
};

/// How one thread takes Moments. Most GPUs are slow with doubles, so it sums distances from its first value
/// in floats.
struct Distances {
  BATON_INLINE void add(float x) {
    pivot = count == 0 ? x : pivot;
    count += 1;
    sum += x - pivot;
    squares = std::fma(x - pivot, x - pivot, squares);
  }
  /// `share` is that of each value.
  BATON_INLINE Moments moments(double share) const {
    const double all = double{count} * pivot;
    return {(all + sum) * share, (squares + (pivot * (all + (2.0 * sum)))) * share};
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

/// Of a loop that merges them, within the registers.
template <typename Totals>
inline constexpr int kTurnsAtOnce = sizeof(Totals) <= 32 ? 8 : (sizeof(Totals) <= 64 ? 4 : 1);

/// In a block of `Across` x `Down` threads, gives the first row of threads the totals of their columns.
template <unsigned Across, unsigned Down, typename Totals>
BATON_INLINE void down_block(Totals& own, Totals* shared) {
  constexpr unsigned kBandThreads = Across < kWarp ? kWarp : Across;
  constexpr unsigned kBands = Across * Down / kBandThreads;
  BATON_UNROLL(kTurnsAtOnce<Totals>)
  for (unsigned bits = Across; bits < kWarp; bits *= 2) own.merge(of_other_lane(own, bits));
  if constexpr (kBands > 1) {
    const unsigned band = thread_index() / kBandThreads;
    const unsigned place = thread_index() % kBandThreads;
    if (band > 0 && place < Across) shared[((band - 1) * Across) + place] = own;
    barrier();
    if (thread_index() < Across) {
      BATON_UNROLL(kTurnsAtOnce<Totals>)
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
    // Without a branch between them, several reads are under way at once.
    BATON_UNROLL(kTurnsAtOnce<Totals>)
    for (unsigned done = 0; done < Parts; done += Down) {
      const unsigned other = done + (thread_index() / Across);
      const Totals theirs = of_other_block(parts + (other < Parts ? other * Across : 0));
      if (other < Parts) own.merge(theirs);
    }
    down_block<Across, Down>(own, shared);
  }
  return thread_index() < Across;
}

}  // namespace baton::gpu
