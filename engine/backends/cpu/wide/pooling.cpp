// Maximum pooling, which reads its windows in place through a table.
#include "baton/engine/backends/cpu/wide/vector.h"

namespace baton::cpu::BATON_ISA {

constexpr int64_t kAheadFloats = 512;

void max_pool(const Windows& windows, float* out) {
  const Windows in = windows;
  for (int64_t row = 0; row < in.rows; ++row) {
    for (int64_t column = 0; column < in.channels; column += kLanes) {
      const Part part(in.channels - column);
      Vector best = broadcast(-__builtin_inff());
      for (int64_t tap = 0; tap < in.taps; ++tap) {
        const std::int32_t position = in.table[(row * in.taps) + tap];
        if (position < 0) continue;
        const Vector x = part.load(in.data + (position * in.channels) + column);
        best = x > best ? x : best;
        best = x == x ? best : x;  // NOLINT(misc-redundant-expression): a NaN wins
      }
      part.store(out + (row * in.channels) + column, best);
    }
  }
}

void max_unpool(const Windows& windows, const float* maxima, const float* gradient, float* out) {
  const Windows in = windows;
  for (int64_t row = 0; row < in.rows; ++row) {
    for (int64_t column = 0; column < in.channels; column += kLanes) {
      const Part part(in.channels - column);
      const Vector best = part.load(maxima + (row * in.channels) + column);
      Vector unclaimed = part.load(gradient + (row * in.channels) + column);
      for (int64_t tap = 0; tap < in.taps; ++tap) {
        const std::int32_t position = in.table[(row * in.taps) + tap];
        if (position < 0) continue;
        const int64_t at = (position * in.channels) + column;
        __builtin_prefetch(in.data + at + kAheadFloats, 0, 2);
        const Lanes wins = part.load(in.data + at) == best;
        part.store(out + at, part.load(out + at) + (wins ? unclaimed : Vector{}));
        unclaimed = wins ? Vector{} : unclaimed;
      }
    }
  }
}

}  // namespace baton::cpu::BATON_ISA
