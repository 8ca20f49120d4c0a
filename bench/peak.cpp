// Prints the most floating-point operations that this core does in a second. It is compiled for this machine
// alone.
#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>

#ifdef __AVX512F__
constexpr int kLanes = 16;
#elif defined(__AVX__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif
using Vector = float __attribute__((vector_size(kLanes * sizeof(float))));

int main(int argc, char** /*argv*/) {
  constexpr int kChains = 12;
  constexpr int kRepeats = 5'000'000;
  const Vector factor = Vector{} + (0.5F / static_cast<float>(argc));
  std::array<Vector, kChains> sums{};
  for (int chain = 0; chain < kChains; ++chain) sums[chain] += static_cast<float>(chain);
  double best = 0;
  for (int round = 0; round < 20; ++round) {
    const auto start = std::chrono::steady_clock::now();
    for (int repeat = 0; repeat < kRepeats; ++repeat) {
      for (Vector& sum : sums) sum = (sum * factor) + factor;
    }
    const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
    best = std::max(best, 2.0 * kLanes * kChains * kRepeats / took.count());
  }
  std::printf("%.0f\n", best);
  return std::ranges::all_of(sums, [](const Vector& sum) { return sum[0] > 0; }) ? 0 : 1;
}
