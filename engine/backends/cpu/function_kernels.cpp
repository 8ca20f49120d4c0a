// Element-wise kernels on floats: functions, activations and their gradients, dropout and accumulation.
#include "baton/engine/backends/cpu/joined_followers.h"
#include "baton/engine/backends/cpu/map.h"
#include "baton/engine/backends/cpu/random_words.h"
#include "baton/engine/base/random.h"
#include "baton/engine/formats/narrow_weights.h"
#include "baton/engine/graph/accumulation.h"
#include "baton/engine/primitives/formulas.h"

namespace baton::cpu {
namespace {

using Request = const KernelRequest&;

template <auto Function>
Kernel unary(Request request, Machine machine) {
  return map_unary(request, machine, [](float x) { return Function(x); });
}

template <auto Function>
Kernel binary(Request request, Machine machine) {
  return map_binary(request, machine, [](float a, float b) { return Function(a, b); });
}

/// An activation that takes in its gradient, which follows it where it is recomputed. The two then share an
/// exponential.
template <auto Function, auto Gradient>
Kernel with_gradient(Request request, Machine machine) {
  const auto both = [](const KernelCall& call, int64_t begin, int64_t end) {
    const float* x = call.in(0) + begin;
    float* out = call.out() + begin;
    const auto body = [=, above = reinterpret_cast<const float*>(call.joined[0].front()) + begin,
                       below = reinterpret_cast<float*>(call.joined[0].back()) + begin](int64_t i) {
      const float value = x[i];
      const float given = above[i];
      out[i] = Function(value);
      below[i] = Gradient(given, value);
    };
    for_streaming(end - begin >= kLongRange, end - begin, body, out, x);
  };
  Kernel kernel = unary<Function>(request, machine);
  kernel.join = [joined = elementwise(request, machine, both)](std::span<const ChainedNode> nodes) {
    const std::string gradient = std::string(nodes[0].request.primitive) + "Grad";
    if (!is_gradient_at(nodes, 1, gradient, nodes[0].inputs[0])) return JoinedKernel{};
    return JoinedKernel{1, joined.run, joined.run_range};
  };
  return kernel;
}

using Named = std::pair<std::string_view, float (*)(float)>;
/// The rarer functions, which do not vectorise and so can share one loop.
#define BATON_NAMED(Name, function) {#Name, [](float x) -> float { return function(x); }},
constexpr auto kRareFunctions = std::to_array<Named>({BATON_UNARY_RARE_FUNCTIONS(BATON_NAMED)});

Kernel rare_function(Request request, Machine machine) {
  return map_unary(request, machine,
                   std::ranges::find(kRareFunctions, request.primitive, &Named::first)->second);
}

Kernel clip(Request request, Machine machine) {
  const float low = request.attributes.real("low");
  const float high = request.attributes.real("high");
  return map_unary(request, machine, [=](float x) { return formula::clip(x, low, high); });
}

Kernel clip_gradient(Request request, Machine machine) {
  const float low = request.attributes.real("low");
  const float high = request.attributes.real("high");
  return map_binary(request, machine,
                    [=](float g, float y) { return formula::clip_gradient(g, y, low, high); });
}

int64_t first_element(const MicroBatch& micro_batch, int64_t count) {
  return micro_batch.first_sample * words_per_sample(micro_batch, count);
}

Kernel dropout(Request request, Machine machine) {
  const DropoutMask mask(request.attributes);
  const int64_t count = request.outputs[0].elements();
  const auto range = [=, name = request.attributes.get<std::string>("name")](const KernelCall& call,
                                                                             int64_t begin, int64_t end) {
    const auto thin = [mask, x = call.in(0) + begin, out = call.out() + begin](int64_t at, int64_t length,
                                                                               const std::uint32_t* words) {
      generate(out + at, length, [=](int64_t i) { return x[at + i] * mask(words[i]); });
    };
    RandomWords(*machine.routines, call.moment, name)
        .for_pieces(first_element(call.moment.micro_batch, count) + begin, end - begin, thin);
  };
  return elementwise(request, machine, range);
}

Kernel add_noise(Request request, Machine machine) {
  const double deviation = request.attributes.real("std");
  const int64_t count = request.outputs[0].elements();
  const auto key = request.attributes.flag("seeded") ? &Moment::seed : &Moment::secret;
  const auto run = [=, name = request.attributes.get<std::string>("name")](const KernelCall& call) {
    const RandomStream stream(call.moment.*key, name, call.moment.step);
    const int64_t first = first_element(call.moment.micro_batch, count);
    for_ranges(*machine.pool, count, 1, [&, x = call.in(0), out = call.out()](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i)
        out[i] = x[i] + static_cast<float>(deviation * stream.normal(first + i));
    });
  };
  return {.run = run, .in_place = true};
}

Kernel narrowed(Request request, Machine machine) {
  return map_unary<float, std::uint16_t>(request, machine, [](float x) { return narrow_factor(x); });
}

Kernel widened(Request request, Machine machine) {
  return map_unary<std::uint16_t, float>(request, machine, [](std::uint16_t x) { return from_bf16(x); });
}

Kernel widened_weight(Request request, Machine /*machine*/) {
  return {[type = request.inputs[0], bytes = request.outputs[0].bytes()](const KernelCall& call) {
    widened_view(Tensor::wrap(type, call.inputs[0])).read(0, {call.outputs[0], bytes});
  }};
}

Kernel accumulate(Request request, Machine machine) {
  Kernel kernel = elementwise(
      request, machine,
      [order = accumulation_order(request.attributes)](const KernelCall& call, int64_t begin, int64_t end) {
        const float* x = call.in(0) + begin;
        float* total = call.out() + begin;
        float* group = call.out(call.outputs.size() - 1) + begin;
        order.take_turn(call.moment.micro_batch.index_in_lane, [=](const auto& step) {
          BATON_SIMD
          for (int64_t i = 0; i < end - begin; ++i) step(x[i], total[i], group[i]);
        });
      });
  // Its output outlives the micro-batch, and is final only after the last.
  kernel.in_place = kernel.announces = false;
  return kernel;
}

}  // namespace

KernelTable function_kernels() {
#define BATON_UNARY(Name, function) {#Name, unary<[](float x) { return function(x); }>},
#define BATON_BINARY(Name, function) {#Name, binary<[](float a, float b) { return function(a, b); }>},
  KernelTable table = {{"Clip", clip},
                       {"ClipGrad", clip_gradient},
                       {"Dropout", dropout},
                       {"AddNoise", add_noise},
                       {"Accumulate", accumulate},
                       {"ToBf16", narrowed},
                       {"FromBf16", widened},
                       {"Widen", widened_weight},
                       BATON_UNARY_FORMULAS(BATON_UNARY) BATON_BINARY_FORMULAS(BATON_BINARY)};
  table["Gelu"] = with_gradient<formula::gelu, formula::gelu_gradient>;
  table["GeluTanh"] = with_gradient<formula::gelu_tanh, formula::gelu_tanh_gradient>;
  table["Silu"] = with_gradient<formula::silu, formula::silu_gradient>;
  for (const auto& entry : kRareFunctions) table[entry.first] = rare_function;
  return table;
}

}  // namespace baton::cpu
