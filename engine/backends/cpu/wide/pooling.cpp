// Maximum pooling, which reads its windows in place through a table.
#include "baton/engine/backends/cpu/wide/vector.h"

namespace baton::cpu::BATON_ISA {

namespace {

constexpr int64_t kAheadFloats = 1024;

/// The vectors that share the work of finding a tap.
constexpr int kVectorsAtOnce = 4;

/// Calls `visit.operator()<Vectors>(row, column, part)` for runs of the outputs. `part` is that of each
/// vector.
template <typename Visit>
void for_outputs(const Windows& in, const Visit& visit) {
  for (int64_t row = 0; row < in.rows; ++row) {
    int64_t column = 0;
    for (; column + (kVectorsAtOnce * kLanes) <= in.channels; column += kVectorsAtOnce * kLanes)
      visit.template operator()<kVectorsAtOnce>(row, column, Part(kLanes));
    for (; column + kLanes <= in.channels; column += kLanes)
      visit.template operator()<1>(row, column, Part(kLanes));
    if (column < in.channels) visit.template operator()<1>(row, column, Part(in.channels - column));
  }
}

/// Calls `visit(vector, at)` with the places under each of a window's taps, and fetches the input further on.
template <int Vectors, typename Visit>
void for_taps(const Windows& in, int64_t row, int64_t column, const Visit& visit) {
  for (const std::int32_t *tap = in.table + (row * in.taps), *end = tap + in.taps; tap != end; ++tap) {
    if (*tap < 0) continue;
    const int64_t at = (*tap * in.channels) + column;
    prefetch<Vectors * kLanes, 2>(in.data + at + kAheadFloats);
    BATON_UNROLL
    for (int v = 0; v < Vectors; ++v) visit(v, at + (v * kLanes));
  }
}

template <bool Accumulates>
void unpool(const Unpooling task) {
  const Windows& in = task.windows;
  float* out = task.out;
  for_outputs(in, [&]<int Vectors>(int64_t row, int64_t column, Part part) {
    const int64_t first = (row * in.channels) + column;
    std::array<Vector, Vectors> best;
    std::array<Lanes, Vectors> unclaimed;
    BATON_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      best[v] = part.load(task.maxima + first + (v * kLanes));
      unclaimed[v] = reinterpret_cast<Lanes>(part.load(task.gradient + first + (v * kLanes)));
      if (task.is_rectified) unclaimed[v] &= best[v] > 0;
    }
    for_taps<Vectors>(in, row, column, [&](int v, int64_t at) {
      const Lanes wins = part.load(in.data + at) == best[v];
      if (!Accumulates && v * kLanes % kLineFloats == 0) __builtin_prefetch(out + at + kAheadFloats, 0, 2);
      part.store(out + at, (Accumulates ? part.load(out + at) : Vector{}) +
                               reinterpret_cast<Vector>(unclaimed[v] & wins));
      unclaimed[v] &= ~wins;
    });
  });
}

}  // namespace

[[gnu::flatten]] void max_pool(const Windows& windows, float* out) {
  const Windows in = windows;
  for_outputs(in, [&]<int Vectors>(int64_t row, int64_t column, Part part) {
    std::array<Vector, Vectors> best;
    std::array<Lanes, Vectors> is_nan;
    BATON_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      best[v] = broadcast(-__builtin_inff());
      is_nan[v] = Lanes{};
    }
    for_taps<Vectors>(in, row, column, [&](int v, int64_t at) {
      const Vector x = part.load(in.data + at);
      best[v] = x > best[v] ? x : best[v];
      is_nan[v] |= x != x;  // NOLINT(misc-redundant-expression)
    });
    // All bits set are a NaN, which wins.
    BATON_UNROLL
    for (int v = 0; v < Vectors; ++v)
      part.store(out + (row * in.channels) + column + (v * kLanes),
                 reinterpret_cast<Vector>(reinterpret_cast<Lanes>(best[v]) | is_nan[v]));
  });
}

[[gnu::flatten]] void max_unpool(const Unpooling& task) {
  if (task.accumulates) return unpool<true>(task);
  unpool<false>(task);
}

}  // namespace baton::cpu::BATON_ISA
