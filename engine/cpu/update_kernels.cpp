// The optimizers' updates, each one pass over the parameter, and the gradient norm.
#include <cmath>

#include "baton/engine/cpu/kernels.h"
#include "baton/engine/cpu/tiling.h"

namespace baton::cpu {
namespace {

/// Calls `step(index, weight, gradient)` with the scaled and decayed gradient, and stores the weight that it
/// returns.
template <typename Step>
void for_weights(ThreadPool& pool, const UpdateBuffers& buffers, float scale, float decay, const Step& step) {
  float* weights = buffers.weights.data();
  const float* gradient = buffers.gradient.data();
  for_ranges(pool, std::ssize(buffers.weights), 1, [=](int64_t begin, int64_t end) {
    BATON_SIMD
    for (int64_t i = begin; i < end; ++i)
      weights[i] = step(i, weights[i], (gradient[i] * scale) + (weights[i] * decay));
  });
}

void sgd(ThreadPool& pool, const UpdateRule& rule, const UpdateBuffers& buffers) {
  const Optimizer& optimizer = rule.optimizer;
  const auto rate = static_cast<float>(rule.rate);
  const auto decay = static_cast<float>(optimizer.weight_decay);
  if (optimizer.momentum == 0) {
    return for_weights(pool, buffers, rule.gradient_scale, decay,
                       [=](int64_t, float w, float g) { return w - (rate * g); });
  }
  const auto momentum = static_cast<float>(optimizer.momentum);
  const auto undamped = static_cast<float>(rule.count == 1 ? 1 : 1 - optimizer.dampening);
  const float direct = optimizer.nesterov ? 1 : 0;
  const float carried = optimizer.nesterov ? momentum : 1;
  for_weights(pool, buffers, rule.gradient_scale, decay,
              [=, velocity = buffers.slots[0].data()](int64_t i, float w, float g) {
                velocity[i] = (velocity[i] * momentum) + (g * undamped);
                return w - (rate * ((direct * g) + (carried * velocity[i])));
              });
}

void adam(ThreadPool& pool, const UpdateRule& rule, const UpdateBuffers& buffers) {
  const Optimizer& optimizer = rule.optimizer;
  const bool decoupled = optimizer.kind == Optimizer::Kind::adamw;
  const auto decay = static_cast<float>(decoupled ? 0 : optimizer.weight_decay);
  const auto shrink = static_cast<float>(decoupled ? 1 - (rule.rate * optimizer.weight_decay) : 1);
  const auto step_size = static_cast<float>(rule.rate / (1 - std::pow(optimizer.beta1, rule.count)));
  const auto correction = static_cast<float>(1 / std::sqrt(1 - std::pow(optimizer.beta2, rule.count)));
  const auto gain1 = static_cast<float>(1 - optimizer.beta1);
  const auto beta2 = static_cast<float>(optimizer.beta2);
  const auto gain2 = static_cast<float>(1 - optimizer.beta2);
  const auto epsilon = static_cast<float>(optimizer.epsilon);
  float* mean = buffers.slots[0].data();
  float* square = buffers.slots[1].data();
  for_weights(pool, buffers, rule.gradient_scale, decay, [=](int64_t i, float w, float g) {
    mean[i] += (g - mean[i]) * gain1;
    square[i] = (square[i] * beta2) + (g * g * gain2);
    return (w * shrink) - (step_size * mean[i] / ((std::sqrt(square[i]) * correction) + epsilon));
  });
}

}  // namespace

void apply_update(ThreadPool& pool, const UpdateRule& rule, const UpdateBuffers& buffers) {
  (rule.optimizer.kind == Optimizer::Kind::sgd ? sgd : adam)(pool, rule, buffers);
}

double squared_norm(ThreadPool& pool, std::span<const float> values) {
  constexpr int64_t kMostTiles = 64;
  constexpr int64_t kBlock = 2048;  // summed in single precision; the blocks in double
  const int64_t count = std::ssize(values);
  const int64_t tile_size = std::max(kTileElements, ceil_div(count, kMostTiles));
  std::array<double, kMostTiles> parts{};
  pool.for_each(ceil_div(count, tile_size), [&](int64_t tile, int /*thread*/) {
    vectorized([=, part = &parts[tile], x = values.data(), end = std::min(count, (tile + 1) * tile_size)] {
      for (int64_t at = tile * tile_size; at < end; at += kBlock) {
        *part += sum_lanes(std::min(kBlock, end - at), [=](int64_t i) { return x[at + i] * x[at + i]; });
      }
    });
  });
  double total = 0;
  for (const double part : parts) total += part;
  return total;
}

}  // namespace baton::cpu
