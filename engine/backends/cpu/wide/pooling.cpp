// Maximum pooling, which reads its windows in place through a table.
#include "baton/engine/backends/cpu/wide/vector.h"

namespace baton::cpu::BATON_ISA {

namespace {

constexpr int64_t kAheadFloats = 1024;

/// Calls `visit(row, column, part)` for each vector of the outputs, with whole ones known as such.
template <typename Visit>
void for_outputs(const Windows& in, const Visit& visit) {
  for (int64_t row = 0; row < in.rows; ++row) {
    int64_t column = 0;
    for (; column + kLanes <= in.channels; column += kLanes) visit(row, column, Part(kLanes));
    if (column < in.channels) visit(row, column, Part(in.channels - column));
  }
}

/// Calls `visit(at)` with the place under each of a window's taps, and fetches the input further on.
template <typename Visit>
void for_taps(const Windows& in, int64_t row, int64_t column, const Visit& visit) {
  for (const std::int32_t *tap = in.table + (row * in.taps), *end = tap + in.taps; tap != end; ++tap) {
    if (*tap < 0) continue;
    const int64_t at = (*tap * in.channels) + column;
    __builtin_prefetch(in.data + at + kAheadFloats, 0, 2);
    visit(at);
  }
}

}  // namespace

[[gnu::flatten]] void max_pool(const Windows& windows, float* out) {
  const Windows in = windows;
  for_outputs(in, [&](int64_t row, int64_t column, Part part) {
    Vector best = broadcast(-__builtin_inff());
    Lanes is_nan{};
    for_taps(in, row, column, [&](int64_t at) {
      const Vector x = part.load(in.data + at);
      best = x > best ? x : best;
      is_nan |= x != x;  // NOLINT(misc-redundant-expression)
    });
    // All bits set are a NaN, which wins.
    part.store(out + (row * in.channels) + column,
               reinterpret_cast<Vector>(reinterpret_cast<Lanes>(best) | is_nan));
  });
}

[[gnu::flatten]] void max_unpool(const Windows& windows, const float* maxima, const float* gradient,
                                 float* out, bool accumulates) {
  const Windows in = windows;
  for_outputs(in, [&](int64_t row, int64_t column, Part part) {
    const Vector best = part.load(maxima + (row * in.channels) + column);
    auto unclaimed = reinterpret_cast<Lanes>(part.load(gradient + (row * in.channels) + column));
    for_taps(in, row, column, [&](int64_t at) {
      const Lanes wins = part.load(in.data + at) == best;
      if (!accumulates) __builtin_prefetch(out + at + kAheadFloats, 0, 2);
      part.store(out + at,
                 (accumulates ? part.load(out + at) : Vector{}) + reinterpret_cast<Vector>(unclaimed & wins));
      unclaimed &= ~wins;
    });
  });
}

}  // namespace baton::cpu::BATON_ISA
