// Element-wise kernels. Their formulas are those of the CPU.
#include "baton/engine/backends/gpu/plain/kernels.h"
#include "baton/engine/base/philox.h"
#include "baton/engine/base/random.h"
#include "baton/engine/graph/accumulation.h"
#include "baton/engine/primitives/formulas.h"

namespace baton::gpu::BATON_TARGET {
namespace {

Places operand(Request request, size_t input) {
  const Shape& shape = request.outputs[0].shape;
  return {shape, {broadcast_strides(request.inputs[input].shape, shape)}};
}

template <typename In, typename Out, typename Function>
Kernel map_one(Request request, Machine machine, Function function) {
  const int64_t count = request.outputs[0].elements();
  const auto run = [=](Call call) {
    const In* x = in<In>(call, 0);
    Out* y = out<Out>(call);
    for_each(*machine.queue, count, [=] BATON_DEVICE(int64_t i) { y[i] = static_cast<Out>(function(x[i])); });
  };
  return {.run = run, .in_place = true};
}

template <typename In, typename Out, typename Function>
Kernel map_two(Request request, Machine machine, Function function) {
  const int64_t count = request.outputs[0].elements();
  const Places left = operand(request, 0);
  const Places right = operand(request, 1);
  const auto run = [=](Call call) {
    const In* a = in<In>(call, 0);
    const In* b = in<In>(call, 1);
    Out* y = out<Out>(call);
    for_each(*machine.queue, count,
             [=] BATON_DEVICE(int64_t i) { y[i] = static_cast<Out>(function(a[left(i)], b[right(i)])); });
  };
  return {.run = run, .in_place = true};
}

// A function of any type, as an object.
#define BATON_FUNCTION(Name, result)                                     \
  struct Name {                                                          \
    template <typename T>                                                \
    BATON_DEVICE auto operator()(T a, [[maybe_unused]] T b = {}) const { \
      return result;                                                     \
    }                                                                    \
  }
BATON_FUNCTION(Sum, a + b);
BATON_FUNCTION(Difference, a - b);
BATON_FUNCTION(Multiple, a* b);
BATON_FUNCTION(Quotient, formula::divide(a, b));
BATON_FUNCTION(Negative, -a);
BATON_FUNCTION(Larger, formula::max(a, b));
BATON_FUNCTION(Smaller, formula::min(a, b));
BATON_FUNCTION(IsEqual, a == b);
BATON_FUNCTION(IsLess, a < b);
BATON_FUNCTION(IsNotZero, a != 0);

template <typename To>
struct Converted {
  template <typename From>
  BATON_DEVICE To operator()(From x) const {
    return convert_element<To>(x);
  }
};

/// Integers are computed unsigned, so that an overflow wraps around.
template <typename Function, typename Integer = uint64_t>
Kernel on_numbers(Request request, Machine machine) {
  if (request.inputs[0].dtype == DType::f32) return map_two<float, float>(request, machine, Function{});
  return map_two<Integer, Integer>(request, machine, Function{});
}

Kernel negated(Request request, Machine machine) {
  if (request.inputs[0].dtype == DType::f32) return map_one<float, float>(request, machine, Negative{});
  return map_one<uint64_t, uint64_t>(request, machine, Negative{});
}

template <typename Function, bool Compares>
Kernel on_any_type(Request request, Machine machine) {
  return with_storage_type(request.inputs[0].dtype, [&]<typename T>(T) {
    return map_two<T, std::conditional_t<Compares, uint8_t, T>>(request, machine, Function{});
  });
}

Kernel converted(Request request, Machine machine) {
  return with_storage_type(request.inputs[0].dtype, [&]<typename From>(From) {
    if (request.outputs[0].dtype == DType::boolean)
      return map_one<From, uint8_t>(request, machine, IsNotZero{});
    return with_storage_type(request.outputs[0].dtype, [&]<typename To>(To) {
      return map_one<From, To>(request, machine, Converted<To>{});
    });
  });
}

template <typename T>
Kernel chosen(Request request, Machine machine) {
  const int64_t count = request.outputs[0].elements();
  const std::array places = {operand(request, 0), operand(request, 1), operand(request, 2)};
  const auto run = [=](Call call) {
    const uint8_t* condition = in<uint8_t>(call, 0);
    const T* yes = in<T>(call, 1);
    const T* no = in<T>(call, 2);
    T* y = out<T>(call);
    for_each(*machine.queue, count, [=] BATON_DEVICE(int64_t i) {
      y[i] = condition[places[0](i)] != 0 ? yes[places[1](i)] : no[places[2](i)];
    });
  };
  return {.run = run, .in_place = true};
}

Kernel selection(Request request, Machine machine) {
  return with_storage_type(request.outputs[0].dtype,
                           [&]<typename T>(T) { return chosen<T>(request, machine); });
}

Kernel clipping(Request request, Machine machine) {
  const float low = request.attributes.real("low");
  const float high = request.attributes.real("high");
  if (request.primitive == "Clip")
    return map_one<float, float>(request, machine,
                                 [=] BATON_DEVICE(float x) { return formula::clip(x, low, high); });
  return map_two<float, float>(request, machine, [=] BATON_DEVICE(float g, float y) {
    return formula::clip_gradient(g, y, low, high);
  });
}

/// `function(x, stream, index)` takes the element's index in the stream.
template <typename Function>
Kernel at_random(Request request, Machine machine, uint64_t Moment::*seed, Function function) {
  const int64_t count = request.outputs[0].elements();
  const std::string name = request.attributes.get<std::string>("name");
  const Clock* clock = clock_of(machine);
  const auto run = [=](Call call) {
    const uint64_t key = RandomStream(call.moment.*seed, name).key();
    const int64_t words = words_per_sample(call.moment.micro_batch, count);
    const float* x = in(call, 0);
    float* y = out(call);
    for_each(*machine.queue, count, [=] BATON_DEVICE(int64_t i) {
      y[i] =
          function(x[i], Philox{key, static_cast<uint64_t>(clock->step)}, (clock->first_sample * words) + i);
    });
  };
  return {.run = run, .in_place = true};
}

Kernel thinned(Request request, Machine machine) {
  const DropoutMask mask(request.attributes);
  return at_random(request, machine, &Moment::seed, [=] BATON_DEVICE(float x, Philox stream, int64_t index) {
    return x * mask(stream.block(index / 4)[index % 4]);
  });
}

Kernel noised(Request request, Machine machine) {
  const double deviation = request.attributes.real("std");
  return at_random(request, machine, request.attributes.flag("seeded") ? &Moment::seed : &Moment::secret,
                   [=] BATON_DEVICE(float x, Philox stream, int64_t index) {
                     return x + static_cast<float>(deviation * stream.normal(index));
                   });
}

BATON_DEVICE void accumulate_element(const AccumulationOrder& order, int64_t turn, float x, float& total,
                                     float& group) {
  order.take_turn(turn, [&](const auto& step) { step(x, total, group); });
}

Kernel accumulated(Request request, Machine machine) {
  const int64_t count = request.outputs[0].elements();
  const AccumulationOrder order = accumulation_order(request.attributes);
  const Clock* clock = clock_of(machine);
  return {[=](Call call) {
    const float* x = in(call, 0);
    float* total = out(call);
    float* group = out(call, call.outputs.size() - 1);
    for_each(*machine.queue, count, [=] BATON_DEVICE(int64_t i) {
      accumulate_element(order, clock->index_in_lane, x[i], total[i], group[i]);
    });
  }};
}

Kernel narrowed(Request request, Machine machine) {
  return map_one<float, std::uint16_t>(request, machine,
                                       [] BATON_DEVICE(float x) { return narrow_factor(x); });
}

Kernel widened(Request request, Machine machine) {
  return map_one<std::uint16_t, float>(request, machine,
                                       [] BATON_DEVICE(std::uint16_t x) { return from_bf16(x); });
}

Kernel widened_weight(Request request, Machine machine) {
  const DType stored = request.inputs[0].dtype;
  return {[=, count = request.outputs[0].elements()](Call call) {
    const auto* bytes = in<uint8_t>(call, 0);
    float* y = out(call);
    for_each(*machine.queue, count, [=] BATON_DEVICE(int64_t i) {
      const auto place = static_cast<unsigned>(i % kQuantizedBlock);
      if (stored == DType::f16) y[i] = from_fp16(reinterpret_cast<const std::uint16_t*>(bytes)[i]);
      if (stored == DType::q8) y[i] = from_q8(bytes + (i / kQuantizedBlock * kQ8BlockBytes), place);
      if (stored == DType::q4) y[i] = from_q4(bytes + (i / kQuantizedBlock * kQ4BlockBytes), place);
    });
  }};
}

Kernel collected(Request request, Machine machine) {
  const auto bytes = static_cast<int64_t>(request.inputs[0].bytes());
  const int64_t count = request.attributes.integer("count");
  const Clock* clock = clock_of(machine);
  return {[=](Call call) {
    const auto* x = in<uint8_t>(call, 0);
    auto* all = out<uint8_t>(call);
    for_each(*machine.queue, bytes,
             [=] BATON_DEVICE(int64_t i) { all[(clock->index_in_lane % count * bytes) + i] = x[i]; });
  }};
}

Kernel packed_bits(Request request, Machine machine) {
  const int64_t count = request.inputs[0].elements();
  const int64_t bytes = request.outputs[0].elements();
  return {[=](Call call) {
    const auto* truths = in<uint8_t>(call, 0);
    auto* bits = out<uint8_t>(call);
    for_each(*machine.queue, bytes, [=] BATON_DEVICE(int64_t byte) {
      unsigned packed = 0;
      for (int64_t bit = 0; (bit * bytes) + byte < count; ++bit)
        packed |= truths[(bit * bytes) + byte] != 0 ? 1U << bit : 0;
      bits[byte] = static_cast<uint8_t>(packed);
    });
  }};
}

Kernel masked(Request request, Machine machine) {
  const int64_t count = request.outputs[0].elements();
  const int64_t bytes = request.inputs[1].elements();
  const bool keeps = request.attributes.flag("keeps");
  const auto run = [=](Call call) {
    const float* x = in(call, 0);
    const auto* bits = in<uint8_t>(call, 1);
    float* result = out(call);
    for_each(*machine.queue, count, [=] BATON_DEVICE(int64_t i) {
      const Parts place(i, bytes);
      const bool is_set = (bits[place.rest] & (1U << place.whole)) != 0;
      result[i] = is_set == keeps ? x[i] : 0;
    });
  };
  return {.run = run, .in_place = true};
}

#define BATON_DEFINE(Name, function)                   \
  struct Name##Of {                                    \
    template <typename... Floats>                      \
    BATON_DEVICE float operator()(Floats... x) const { \
      return function(x...);                           \
    }                                                  \
  };
BATON_UNARY_FORMULAS(BATON_DEFINE)
BATON_UNARY_RARE_FUNCTIONS(BATON_DEFINE)
BATON_BINARY_FORMULAS(BATON_DEFINE)

template <typename Function>
Kernel of_one_float(Request request, Machine machine) {
  return map_one<float, float>(request, machine, Function{});
}

template <typename Function>
Kernel of_two_floats(Request request, Machine machine) {
  return map_two<float, float>(request, machine, Function{});
}

}  // namespace

KernelTable elementwise_kernels() {
#define BATON_UNARY(Name, function) {#Name, of_one_float<Name##Of>},
#define BATON_BINARY(Name, function) {#Name, of_two_floats<Name##Of>},
  return {{"Add", on_numbers<Sum>},
          {"Sub", on_numbers<Difference>},
          {"Mul", on_numbers<Multiple>},
          {"Div", on_numbers<Quotient, int64_t>},
          {"Neg", negated},
          {"Max", on_any_type<Larger, false>},
          {"Min", on_any_type<Smaller, false>},
          {"Equal", on_any_type<IsEqual, true>},
          {"Less", on_any_type<IsLess, true>},
          {"Cast", converted},
          {"Where", selection},
          {"Clip", clipping},
          {"ClipGrad", clipping},
          {"Dropout", thinned},
          {"AddNoise", noised},
          {"Accumulate", accumulated},
          {"ToBf16", narrowed},
          {"FromBf16", widened},
          {"Widen", widened_weight},
          {"Collect", collected},
          {"PackBits", packed_bits},
          {"Masked", masked},
          BATON_UNARY_FORMULAS(BATON_UNARY) BATON_UNARY_RARE_FUNCTIONS(BATON_UNARY)
              BATON_BINARY_FORMULAS(BATON_BINARY)};
}

}  // namespace baton::gpu::BATON_TARGET
