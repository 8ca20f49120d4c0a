// Followers that a kernel computes within its own loop. A kernel that only streams through memory needs
// that: passes of their own would leave the memory idle while they compute, and the core while it waits.
//
// A tail is the rest of the loop's body. `tail.bind(arguments)` takes those of its nodes, and gives a
// function of an element's index and its value so far. Each node's result is stored, as its own kernel would.
#pragma once

#include "baton/engine/backends/cpu/kernels.h"
#include "baton/engine/primitives/formulas.h"

namespace baton::cpu {

struct NoTail {
  static constexpr size_t kNodes = 0;

  static auto bind(std::span<const NodeArguments> /*arguments*/) {
    return [](int64_t /*element*/, float /*value*/) {};
  }
};

/// One node, and then the rest. Its function takes the value so far, and then any other input's.
template <typename Function, typename Rest = NoTail>
struct Tail {
  static constexpr size_t kNodes = 1 + Rest::kNodes;

  auto bind(std::span<const NodeArguments> arguments) const {
    return [function = function, other = reinterpret_cast<const float*>(arguments[0][other_input]),
            out = reinterpret_cast<float*>(arguments[0].back()),
            then = rest.bind(arguments.subspan(1))](int64_t element, float value) {
      if constexpr (std::is_invocable_v<Function, float>) {
        value = function(value);
      } else {
        value = function(value, other[element]);
      }
      out[element] = value;
      then(element, value);
    };
  }

  Function function;
  size_t other_input = 0;
  Rest rest{};
};

template <typename Function, typename Rest = NoTail>
Tail<Function, Rest> tail_of(Function function, size_t other_input = 0, Rest rest = {}) {
  return {function, other_input, rest};
}

/// Whether the first follower is this primitive, of floats and without broadcasting.
inline bool begins_with(std::span<const Follower> followers, std::string_view primitive) {
  if (followers.empty() || followers[0].request.primitive != primitive) return false;
  const KernelRequest& request = followers[0].request;
  return std::ranges::all_of(request.inputs, [&](const TensorType& type) {
    return type.dtype == DType::f32 && type.elements() == request.outputs[0].elements();
  });
}

/// An activation, and its gradient if that reads the activation's result, as after a recomputation.
template <typename Make>
JoinedKernel join_activation(std::span<const Follower> followers, const Make& make) {
  const auto with_gradient = [&](auto activation, std::string_view name, auto gradient_of) {
    if (!begins_with(followers.subspan(1), name) || followers[1].input != 1) return make(tail_of(activation));
    return make(tail_of(activation, 0, tail_of(gradient_of(followers[1].request.attributes))));
  };
  if (begins_with(followers, "Relu")) {
    return with_gradient([](float x) { return formula::relu(x); }, "ReluGrad",
                         [](const Attributes& /*none*/) {
                           return [](float y, float g) { return formula::relu_gradient(g, y); };
                         });
  }
  if (begins_with(followers, "Clip")) {
    const Attributes& limits = followers[0].request.attributes;
    return with_gradient([low = limits.real("low"),
                          high = limits.real("high")](float x) { return formula::clip(x, low, high); },
                         "ClipGrad",
                         [](const Attributes& own) {
                           return [low = own.real("low"), high = own.real("high")](float y, float g) {
                             return formula::clip_gradient(g, y, low, high);
                           };
                         });
  }
  if (begins_with(followers, "HardSwish"))
    return make(tail_of([](float x) { return formula::hard_swish(x); }));
  if (begins_with(followers, "Silu")) return make(tail_of([](float x) { return formula::silu(x); }));
  return make(NoTail{});
}

/// Takes what usually follows a normalisation: a shortcut's addition, an activation, or both. `make(tail)`
/// gives the kernel's `run`.
template <typename Make>
JoinedKernel join_followers(std::span<const Follower> followers, const Make& make) {
  const auto joined = [&]<typename AnyTail>(AnyTail tail) {
    return JoinedKernel{AnyTail::kNodes, make(tail)};
  };
  if (!begins_with(followers, "Add")) return join_activation(followers, joined);
  return join_activation(followers.subspan(1), [&](auto rest) {
    return joined(tail_of([](float a, float b) { return a + b; }, 1 - followers[0].input, rest));
  });
}

}  // namespace baton::cpu
