// Element-wise kernels that work on several types: arithmetic, comparison, selection and conversion.
#include <functional>

#include "baton/engine/backends/cpu/map.h"
#include "baton/engine/primitives/formulas.h"

namespace baton::cpu {
namespace {

using Request = const KernelRequest&;

/// Integers are computed unsigned, so that an overflow wraps around.
template <typename Function>
Kernel wrapping(Request request, Machine machine) {
  if (request.inputs[0].dtype == DType::f32) return map_binary(request, machine, Function{});
  return map_binary<uint64_t>(request, machine, Function{});
}

template <typename Function>
Kernel same_type(Request request, Machine machine, Function function) {
  return with_storage_type(request.inputs[0].dtype,
                           [&]<typename T>(T) { return map_binary<T>(request, machine, function); });
}

template <typename Function>
Kernel comparison(Request request, Machine machine) {
  return with_storage_type(request.inputs[0].dtype, [&]<typename T>(T) {
    return map_binary<T, uint8_t>(request, machine, Function{});
  });
}

Kernel negate(Request request, Machine machine) {
  if (request.inputs[0].dtype == DType::f32) return map_unary(request, machine, std::negate{});
  return map_unary<uint64_t>(request, machine, std::negate{});
}

Kernel divide(Request request, Machine machine) {
  if (request.inputs[0].dtype == DType::f32) return map_binary(request, machine, std::divides{});
  return map_binary<int64_t>(request, machine, [](int64_t a, int64_t b) { return formula::divide(a, b); });
}

Kernel cast(Request request, Machine machine) {
  return with_storage_type(request.inputs[0].dtype, [&]<typename From>(From) {
    if (request.outputs[0].dtype == DType::boolean) {
      return map_unary<From, uint8_t>(request, machine, [](From x) { return x != 0; });
    }
    return with_storage_type(request.outputs[0].dtype, [&]<typename To>(To) {
      return map_unary<From, To>(request, machine, [](From x) { return convert_element<To>(x); });
    });
  });
}

/// Calls `use(element)` with a function of an index, for values that follow each other or, with a step of 0,
/// for one that repeats. A loop with a step that it does not know would not be vectorised.
template <typename T, typename Use>
void with_elements(const T* values, int64_t step, const Use& use) {
  if (step == 0) return use([value = *values](int64_t /*i*/) { return value; });
  use([=](int64_t i) { return values[i]; });
}

template <typename T>
Kernel select(Request request, Machine machine) {
  const auto range = [walk = broadcast_walk<3>(request)](const KernelCall& call, int64_t begin, int64_t end) {
    walk.runs(begin, end, [&, steps = walk.inner_steps()](int64_t position, int64_t count, auto offsets) {
      const uint8_t* condition = call.in<uint8_t>(0) + offsets[0];
      T* out = call.out<T>() + position;
      with_elements(call.in<T>(1) + offsets[1], steps[1], [&](auto if_true) {
        with_elements(call.in<T>(2) + offsets[2], steps[2], [&](auto if_false) {
          if (steps[0] == 0 && *condition != 0) return generate(out, count, if_true);
          if (steps[0] == 0) return generate(out, count, if_false);
          generate(out, count, [=](int64_t i) {
            const T yes = if_true(i);
            const T no = if_false(i);
            return condition[i] != 0 ? yes : no;
          });
        });
      });
    });
  };
  return elementwise(request, machine, range);
}

}  // namespace

KernelTable arithmetic_kernels() {
  return {
      {"Add", wrapping<std::plus<>>},
      {"Sub", wrapping<std::minus<>>},
      {"Mul", wrapping<std::multiplies<>>},
      {"Div", divide},
      {"Neg", negate},
      {"Max", [](Request r,
                 Machine m) { return same_type(r, m, [](auto a, auto b) { return formula::max(a, b); }); }},
      {"Min", [](Request r,
                 Machine m) { return same_type(r, m, [](auto a, auto b) { return formula::min(a, b); }); }},
      {"Equal", comparison<std::equal_to<>>},
      {"Less", comparison<std::less<>>},
      {"Cast", cast},
      {"Where",
       [](Request r, Machine m) {
         return with_storage_type(r.outputs[0].dtype, [&]<typename T>(T) { return select<T>(r, m); });
       }},
  };
}

}  // namespace baton::cpu
