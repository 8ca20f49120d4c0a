// Chooses the vector width at run time. A loop is written once, as plain C++ inside a lambda; vectorized()
// has the compiler inline and vectorise it for each instruction set, and calls the widest copy that the
// processor runs.
//
// Contraction is off and sums use a fixed number of lanes, so every width gives the same bits. Capture by
// value: a store through a float pointer could change a float captured by reference, which stops
// vectorisation.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "baton/engine/backends/cpu/isa.h"

// The loop that follows has no dependence between its iterations.
#define BATON_SIMD _Pragma("omp simd")

namespace baton::cpu {

#ifdef BATON_X86
template <typename Function>
[[gnu::target("avx512f,avx512bw,avx512dq,avx512vl,avx2,fma"), gnu::flatten]] void run_avx512(
    Function function) {
  function();
}

template <typename Function>
[[gnu::target("avx2,fma"), gnu::flatten]] void run_avx2(Function function) {
  function();
}
#endif

template <typename Function>
[[gnu::flatten]] void run_baseline(Function function) {
  function();
}

template <typename Function>
void vectorized(const Function& function) {
#ifdef BATON_X86
  if (isa() >= Isa::avx512) return run_avx512(function);
  if (isa() == Isa::avx2) return run_avx2(function);
#endif
  run_baseline(function);
}

/// Combines term(0) to term(count - 1) in 16 interleaved lanes, and then the lanes in a tree.
template <typename T, typename Term, typename Combine>
T fold_lanes(std::int64_t count, T identity, Term term, Combine combine) {
  constexpr int kLanes = 16;
  std::array<T, kLanes> lanes;
  lanes.fill(identity);
  std::int64_t start = 0;
  for (; start + kLanes <= count; start += kLanes) {
    BATON_SIMD
    for (int lane = 0; lane < kLanes; ++lane) lanes[lane] = combine(lanes[lane], term(start + lane));
  }
  for (int lane = 0; start + lane < count; ++lane) lanes[lane] = combine(lanes[lane], term(start + lane));
  for (int half = kLanes / 2; half > 0; half /= 2) {
    for (int lane = 0; lane < half; ++lane) lanes[lane] = combine(lanes[lane], lanes[lane + half]);
  }
  return lanes[0];
}

template <typename Term>
float sum_lanes(std::int64_t count, Term term) {
  return fold_lanes(count, 0.0F, term, [](float a, float b) { return a + b; });
}

/// out[i] = function(i).
template <typename T, typename Function>
void generate(T* out, std::int64_t count, Function function) {
  BATON_SIMD
  for (std::int64_t i = 0; i < count; ++i) out[i] = function(i);
}

/// Asks for the memory a little after these elements. One core gets a third more of the bandwidth that way,
/// since the processor does not look far ahead by itself, least of all for what is written.
template <typename T>
void fetch_ahead(const T* values, std::int64_t count) {
  constexpr std::int64_t kAheadBytes = 4096;
  const auto* ahead = reinterpret_cast<const char*>(values) + kAheadBytes;
#pragma GCC unroll 4
  for (std::int64_t at = 0; at < count * std::int64_t{sizeof(T)}; at += 64)
    __builtin_prefetch(ahead + at, 0, 2);
}

/// Calls `body(i)`, which writes `out` and reads each of the `sources` at that index. If `goes_on`, what lies
/// after them is needed next.
template <typename Body, typename T, typename... Sources>
void for_streaming(bool goes_on, std::int64_t count, Body body, const T* out, const Sources*... sources) {
  // Whole lines of each type. With a fixed length, a piece and its fetches are straight code.
  constexpr std::int64_t kPiece = 64 / std::min({sizeof(T), sizeof(Sources)...});
  std::int64_t first = 0;
  for (; first + kPiece <= count; first += kPiece) {
    if (goes_on) {
      fetch_ahead(out + first, kPiece);
      (fetch_ahead(sources + first, kPiece), ...);
    }
    BATON_SIMD
    for (std::int64_t i = 0; i < kPiece; ++i) body(first + i);
  }
  BATON_SIMD
  for (std::int64_t i = first; i < count; ++i) body(i);
}

/// generate(), which fetches ahead as for_streaming() does.
template <typename T, typename Function, typename... Sources>
void generate_fetching(bool goes_on, T* out, std::int64_t count, Function function,
                       const Sources*... sources) {
  for_streaming(
      goes_on, count, [=](std::int64_t i) { out[i] = function(i); }, out, sources...);
}

/// The same for a pass through memory.
template <typename T, typename Function, typename... Sources>
void generate_streaming(T* out, std::int64_t count, Function function, const Sources*... sources) {
  generate_fetching(true, out, count, function, sources...);
}

/// out[i] += function(i).
template <typename Function>
void add_to(float* out, std::int64_t count, Function function) {
  BATON_SIMD
  for (std::int64_t i = 0; i < count; ++i) out[i] += function(i);
}

}  // namespace baton::cpu
