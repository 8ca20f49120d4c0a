// Followers that a kernel computes within its own loop. A kernel that only streams through memory needs
// that: passes of their own would leave the memory idle while they compute, and the core while it waits.
//
// A tail is the rest of the loop's body. Each of its nodes reads its inputs and stores its result, as its own
// kernel would, so it does not matter how they are connected.
#pragma once

#include <tuple>

#include "baton/engine/backends/cpu/kernels.h"
#include "baton/engine/primitives/formulas.h"

namespace baton::cpu {

/// Each function is that of one node, of one or two floats.
template <typename... Functions>
class Tail {
 public:
  static constexpr size_t kNodes = sizeof...(Functions);

  explicit Tail(Functions... functions) : functions_(functions...) {}

  template <typename Function>
  auto then(Function last) const {
    return std::make_from_tuple<Tail<Functions..., Function>>(std::tuple_cat(functions_, std::tuple(last)));
  }

  /// Gives a function of an element's index, which computes it in each node from `First` on.
  template <size_t First = 0>
  auto bind([[maybe_unused]] std::span<const NodeArguments> nodes) const {
    if constexpr (First == kNodes) {
      return [](int64_t /*element*/) {};
    } else {
      const NodeArguments own = nodes[First];
      return [function = std::get<First>(functions_), a = reinterpret_cast<const float*>(own.front()),
              b = reinterpret_cast<const float*>(own[own.size() - 2]),
              out = reinterpret_cast<float*>(own.back()), rest = bind<First + 1>(nodes)](int64_t element) {
        if constexpr (std::is_invocable_v<decltype(function), float>) {
          out[element] = function(a[element]);
        } else {
          out[element] = function(a[element], b[element]);
        }
        rest(element);
      };
    }
  }

 private:
  std::tuple<Functions...> functions_;
};

/// Whether the follower in that place is this primitive, of floats and without broadcasting.
inline bool is_plain(std::span<const KernelRequest> followers, size_t place, std::string_view primitive) {
  if (place >= followers.size() || followers[place].primitive != primitive) return false;
  return std::ranges::all_of(followers[place].inputs, [&](const TensorType& type) {
    return type.dtype == DType::f32 && type.elements() == followers[place].outputs[0].elements();
  });
}

/// Adds an activation to the tail, and its gradient, which follows it where it is recomputed. Each formula
/// must be that of the primitive's own kernel, which a test checks.
template <typename AnyTail, typename Make>
JoinedKernel join_activation(const AnyTail& tail, std::span<const KernelRequest> followers,
                             const Make& make) {
  constexpr size_t kNext = AnyTail::kNodes;
  const auto joined = [&](const auto& whole) { return JoinedKernel{whole.kNodes, make(whole)}; };
  const auto with = [&](auto activation, bool has_gradient, auto gradient) {
    return has_gradient ? joined(tail.then(activation).then(gradient)) : joined(tail.then(activation));
  };
  const auto is_after = [&](std::string_view gradient) { return is_plain(followers, kNext + 1, gradient); };
  if (is_plain(followers, kNext, "Relu")) {
    return with([](float x) { return formula::relu(x); }, is_after("ReluGrad"),
                [](float g, float y) { return formula::relu_gradient(g, y); });
  }
  if (is_plain(followers, kNext, "HardSwish")) {
    return with([](float x) { return formula::hard_swish(x); }, is_after("HardSwishGrad"),
                [](float g, float x) { return formula::hard_swish_gradient(g, x); });
  }
  if (is_plain(followers, kNext, "Silu")) {
    return with([](float x) { return formula::silu(x); }, is_after("SiluGrad"),
                [](float g, float x) { return formula::silu_gradient(g, x); });
  }
  if (is_plain(followers, kNext, "Clip")) {
    const auto limits_of = [&](size_t place) {
      return std::pair{followers[place].attributes.real("low"), followers[place].attributes.real("high")};
    };
    const std::pair limits = limits_of(kNext);
    return with([=](float x) { return formula::clip(x, limits.first, limits.second); },
                is_after("ClipGrad") && limits_of(kNext + 1) == limits,
                [=](float g, float y) { return formula::clip_gradient(g, y, limits.first, limits.second); });
  }
  return joined(tail);
}

/// Takes what usually follows a normalisation: a shortcut's addition, an activation, or both. `make(tail)`
/// gives the kernel's `run`.
template <typename Make>
JoinedKernel join_tail(std::span<const KernelRequest> followers, const Make& make) {
  if (!is_plain(followers, 0, "Add")) return join_activation(Tail<>(), followers, make);
  return join_activation(Tail([](float a, float b) { return a + b; }), followers, make);
}

}  // namespace baton::cpu
