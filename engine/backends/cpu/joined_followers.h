// Followers that a kernel computes within its own loop, with the values in registers. As passes of their own,
// each would store and load every value, which takes longer than its arithmetic.
//
// A tail is the rest of the loop's body: a shortcut's addition, an activation, and the activation's gradient,
// which follows it where it is recomputed. Each may be missing. It stores only what is read afterwards.
#pragma once

#include <algorithm>

#include "baton/engine/backends/cpu/kernels.h"
#include "baton/engine/backends/cpu/simd.h"
#include "baton/engine/primitives/formulas.h"

namespace baton::cpu {

/// In place of a function that a tail does not have.
struct Nothing {};

/// The gradient takes the one from above, and the activation's input and output.
template <bool Adds = false, typename Activation = Nothing, typename Gradient = Nothing>
struct Tail {
  static constexpr bool kActivates = !std::is_same_v<Activation, Nothing>;
  static constexpr bool kHasGradient = !std::is_same_v<Gradient, Nothing>;
  static constexpr size_t kNodes = size_t{Adds} + size_t{kActivates} + size_t{kHasGradient};

  /// Of the addition's inputs.
  size_t shortcut = 0;
  Activation activation;
  Gradient gradient;

  /// Gives a function that finishes `count` elements from `first` on. `value(i)` is the kernel's own result
  /// for the i-th of them, for which it reads `x` there. `goes_on` is as in for_streaming().
  auto bind(const KernelCall& call) const {
    const auto floats = [&](size_t node, size_t index) {
      return reinterpret_cast<float*>(call.joined[node][index]);
    };
    float* result = call.out();
    if (Adds) result = floats(0, 2);
    if (kActivates) result = floats(Adds ? 1 : 0, 1);
    const float* other = Adds ? floats(0, shortcut) : nullptr;
    const float* above = kHasGradient ? floats(kNodes - 1, 0) : nullptr;
    float* below = kHasGradient ? floats(kNodes - 1, 2) : nullptr;
    const Tail own = *this;
    return [=](bool goes_on, int64_t first, int64_t count, const float* x, const auto& value) {
      // A result may take the place of an input or of an earlier result. So it reads all before it writes,
      // and writes in the order of the nodes.
      const auto body = [=](int64_t i) {
        float sum = value(i);
        if constexpr (Adds) sum += other[first + i];
        float y = sum;
        if constexpr (kActivates) y = own.activation(sum);
        [[maybe_unused]] const float given = kHasGradient ? above[first + i] : 0;
        result[first + i] = y;
        if constexpr (kHasGradient) below[first + i] = own.gradient(given, sum, y);
      };
      for_streaming(goes_on, count, body, result + first, x);
    };
  }
};

/// Whether the node in that place is this primitive, of floats and without broadcasting.
inline bool is_plain(std::span<const ChainedNode> nodes, size_t place, std::string_view primitive) {
  if (place >= nodes.size() || nodes[place].request.primitive != primitive) return false;
  const KernelRequest& request = nodes[place].request;
  return std::ranges::all_of(request.inputs, [&](const TensorType& type) {
    return type.dtype == DType::f32 && type.elements() == request.outputs[0].elements();
  });
}

/// Whether that node is this gradient, which takes the one from above from before the nodes, and then that
/// tensor.
inline bool is_gradient_at(std::span<const ChainedNode> nodes, size_t place, std::string_view primitive,
                           TensorId tensor) {
  if (!is_plain(nodes, place, primitive) || nodes[place].inputs[1] != tensor) return false;
  return std::ranges::count(nodes.first(place), nodes[place].inputs[0], &ChainedNode::result) == 0;
}

/// Adds an activation and its gradient to a tail that has neither. Each formula must be that of the
/// primitive's own kernel, which a test checks.
template <bool Adds, typename Make>
JoinedKernel join_activation(const Tail<Adds>& tail, std::span<const ChainedNode> nodes, const Make& make) {
  constexpr size_t kAt = Adds ? 2 : 1;
  const ChainedNode& before = nodes[kAt - 1];
  const auto is = [&](std::string_view name) {
    return is_plain(nodes, kAt, name) && nodes[kAt].inputs[0] == before.result;
  };
  const auto with = [&]<typename Activation, typename Gradient>(Activation activation, bool has_gradient,
                                                                Gradient gradient) {
    // The activation's input would not be stored.
    if (before.last_reader > (has_gradient ? kAt + 1 : kAt)) return make(tail);
    if (has_gradient) return make(Tail<Adds, Activation, Gradient>{tail.shortcut, activation, gradient});
    return make(Tail<Adds, Activation>{tail.shortcut, activation});
  };
  const auto of_input = [&](std::string_view name) {
    return is_gradient_at(nodes, kAt + 1, name, before.result);
  };
  const auto of_output = [&](std::string_view name) {
    return is_gradient_at(nodes, kAt + 1, name, nodes[kAt].result);
  };
  if (is("Relu")) {
    return with([](float x) { return formula::relu(x); }, of_output("ReluGrad"),
                [](float g, float /*x*/, float y) { return formula::relu_gradient(g, y); });
  }
  if (is("HardSwish")) {
    return with([](float x) { return formula::hard_swish(x); }, of_input("HardSwishGrad"),
                [](float g, float x, float /*y*/) { return formula::hard_swish_gradient(g, x); });
  }
  if (is("Silu")) {
    return with([](float x) { return formula::silu(x); }, of_input("SiluGrad"),
                [](float g, float x, float /*y*/) { return formula::silu_gradient(g, x); });
  }
  if (is("Clip")) {
    const auto limits_of = [&](size_t place) {
      const Attributes& attributes = nodes[place].request.attributes;
      return std::pair{attributes.real("low"), attributes.real("high")};
    };
    const std::pair limits = limits_of(kAt);
    return with([=](float x) { return formula::clip(x, limits.first, limits.second); },
                of_output("ClipGrad") && limits_of(kAt + 1) == limits,
                [=](float g, float /*x*/, float y) {
                  return formula::clip_gradient(g, y, limits.first, limits.second);
                });
  }
  return make(tail);
}

/// Takes what usually follows a normalisation. `make(tail)` gives the kernel.
template <typename Make>
JoinedKernel join_tail(std::span<const ChainedNode> nodes, const Make& make) {
  const bool adds = is_plain(nodes, 1, "Add") && nodes[0].last_reader == 1 &&
                    std::ranges::count(nodes[1].inputs, nodes[0].result) == 1;
  if (!adds) return join_activation(Tail<>{}, nodes, make);
  return join_activation(Tail<true>{.shortcut = nodes[1].inputs[0] == nodes[0].result ? 1U : 0U}, nodes,
                         make);
}

}  // namespace baton::cpu
