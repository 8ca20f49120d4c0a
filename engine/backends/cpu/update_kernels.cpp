// The optimizers' updates, each one pass over the parameter, and the gradient norm.
#include <cmath>

#include "baton/engine/backends/cpu/kernels.h"
#include "baton/engine/backends/cpu/tiling.h"
#include "baton/engine/base/reference.h"
#include "baton/engine/optim/steps.h"

namespace baton::cpu {

void apply_update(ThreadPool& pool, const UpdateRule& rule, const UpdateBuffers& buffers) {
  const StepBuffers places{buffers.weights.data(), buffers.gradient.data(), buffers.slots[0].data(),
                           buffers.slots[1].data()};
  with_step(rule, [&](const auto& step) {
    for_ranges(pool, std::ssize(buffers.weights), 1, [=](int64_t begin, int64_t end) {
      // Copies that no store can alias.
      const auto own = step;
      const StepBuffers at = places;
      BATON_SIMD
      for (int64_t i = begin; i < end; ++i) own(at, i);
    });
  });
}

double squared_norm(ThreadPool& pool, const Tensor& values) {
  constexpr int64_t kMostTiles = 64;
  constexpr int64_t kBlock = 2048;  // summed in single precision; the blocks in double
  const int64_t count = values.elements();
  const int64_t tile_size = std::max(kTileElements, ceil_div(count, kMostTiles));
  const float* whole = is_reference(values) ? nullptr : values.values<float>().data();
  std::array<double, kMostTiles> parts{};
  pool.for_each(ceil_div(count, tile_size), [&](int64_t tile, int /*thread*/) {
    std::array<float, kBlock> buffer;
    const int64_t end = std::min(count, (tile + 1) * tile_size);
    for (int64_t at = tile * tile_size; at < end; at += kBlock) {
      const int64_t length = std::min(kBlock, end - at);
      if (whole == nullptr) read_floats(values, at, std::span(buffer).first(length));
      vectorized([length, part = &parts[tile], x = whole == nullptr ? buffer.data() : whole + at] {
        *part += sum_lanes(length, [=](int64_t i) { return x[i] * x[i]; });
      });
    }
  });
  double total = 0;
  for (const double part : parts) total += part;
  return total;
}

}  // namespace baton::cpu
