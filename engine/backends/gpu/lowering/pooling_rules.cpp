// Rules for pooling, which becomes element-wise work on the window's taps.
#include <cmath>
#include "baton/engine/backends/gpu/lowering/rules.h"
#include "baton/engine/primitives/ops.h"

namespace baton::gpu {
namespace {

bool pools_by_taps(const Window& window, const Target& target) {
  return target.fuses && window.taps() <= Taps::kMost;
}

// It also gives the first tap that has the maximum, so the gradient need not walk the window again.
Replacement lower_max_pool(const KernelRequest& node, const Target& target) {
  const Window window(node.inputs[0].shape, node.attributes);
  if (!pools_by_taps(window, target)) return std::nullopt;
  return replace_by(node, [&](const Values& in) -> Values {
    const Taps taps(window);
    Value best = taps.read(in[0], 0, -INFINITY);
    Value winner = in[0].builder().constant(Tensor::zeros({DType::u8, {}}));
    for (int64_t tap = 1; tap < window.taps(); ++tap) {
      const Value rival = taps.read(in[0], tap, -INFINITY);
      winner = ops::where(ops::less(best, rival), ops::scalar(winner, static_cast<double>(tap)), winner);
      best = ops::map("Max", {best, rival});
    }
    return {best, ops::expand(winner, best.shape())};
  });
}

Replacement lower_max_pool_gradient(const KernelRequest& node, const Target& /*target*/) {
  const bool has_winners = node.inputs.size() == 4;
  if (!has_winners) return std::nullopt;
  const Window window(node.inputs[1].shape, node.attributes);
  return replace_by(node, [&](const Values& in) -> Values {
    const Taps taps(window);
    Value sum;
    for (int64_t tap = 0; tap < window.taps(); ++tap) {
      const Value has_won =
          ops::equal(taps.spread(in[3], tap, Taps::kMost), ops::scalar(in[3], static_cast<double>(tap)));
      const Value share = ops::where(has_won, taps.spread(in[0], tap, 0), ops::scalar(in[0], 0));
      sum = sum ? sum + share : share;
    }
    return {sum};
  });
}

/// How many taps count at each output position, as [positions..., 1].
Value window_sizes(Builder& builder, const Window& window, bool counts_padding) {
  std::vector<float> sizes = {1};
  for (size_t axis = 0; axis < window.input.size(); ++axis) {
    const int64_t begin = counts_padding ? -window.pads_begin[axis] : 0;
    const int64_t end = window.input[axis] + (counts_padding ? window.pads_end[axis] : 0);
    std::vector<float> more;
    for (const float before : sizes) {
      for (int64_t position = 0; position < window.output[axis]; ++position) {
        float count = 0;
        for (int64_t tap = 0; tap < window.kernel[axis]; ++tap) {
          const int64_t place =
              (position * window.strides[axis]) + (tap * window.dilations[axis]) - window.pads_begin[axis];
          count += place >= begin && place < end ? 1 : 0;
        }
        more.push_back(before * count);
      }
    }
    sizes = std::move(more);
  }
  if (std::ranges::count(sizes, sizes[0]) == std::ssize(sizes))
    return builder.constant(Tensor::floats({}, {sizes[0]}));
  Shape shape = window.output;
  shape.push_back(1);
  return builder.constant(Tensor::floats(shape, sizes));
}

Replacement lower_average_pool(const KernelRequest& node, const Target& target) {
  const bool is_forward = node.primitive == "AveragePool";
  const Window window((is_forward ? node.inputs : node.outputs)[0].shape, node.attributes);
  if (!pools_by_taps(window, target)) return std::nullopt;
  return replace_by(node, [&](const Values& in) -> Values {
    const Taps taps(window);
    const Value sizes = window_sizes(in[0].builder(), window, node.attributes.flag("count_padding"));
    const Value x = is_forward ? in[0] : in[0] / sizes;
    Value sum;
    for (int64_t tap = 0; tap < window.taps(); ++tap) {
      const Value term = is_forward ? taps.read(x, tap, 0) : taps.spread(x, tap, 0);
      sum = sum ? sum + term : term;
    }
    return {is_forward ? sum / sizes : sum};
  });
}

}  // namespace

Rules pooling_rules() {
  return {{"MaxPool", lower_max_pool},
          {"MaxPoolGrad", lower_max_pool_gradient},
          {"AveragePool", lower_average_pool},
          {"AveragePoolGrad", lower_average_pool}};
}

}  // namespace baton::gpu
