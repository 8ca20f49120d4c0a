// Chooses the vector width at run time. A loop is written once, as plain C++ inside a lambda; vectorized()
// has the compiler inline and vectorise it for each instruction set, and calls the widest copy that the
// processor runs.
//
// Contraction is off and sums use a fixed number of lanes, so every width gives the same bits. Capture by
// value: a store through a float pointer could change a float captured by reference, which stops
// vectorisation.
#pragma once

#include <array>
#include <cstdint>

// The loop that follows has no dependence between its iterations.
#define BATON_SIMD _Pragma("omp simd")

namespace baton::cpu {

enum class Isa : std::uint8_t { baseline, avx2, avx512 };

/// The widest instruction set of this processor. BATON_MAX_ISA=baseline or avx2 in the environment lowers it.
Isa isa();

#ifdef __x86_64__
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
#ifdef __x86_64__
  if (isa() == Isa::avx512) return run_avx512(function);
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

/// out[i] += function(i).
template <typename Function>
void add_to(float* out, std::int64_t count, Function function) {
  BATON_SIMD
  for (std::int64_t i = 0; i < count; ++i) out[i] += function(i);
}

}  // namespace baton::cpu
