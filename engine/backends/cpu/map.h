// Turns a function of one or two elements into a vectorised, broadcasting kernel.
#pragma once

#include "baton/engine/backends/cpu/kernels.h"
#include "baton/engine/backends/cpu/tiling.h"
#include "baton/engine/backends/cpu/walk.h"

namespace baton::cpu {

/// `function(call, begin, end)` computes a range of the output's elements, each by itself.
template <typename Function>
Kernel elementwise(const KernelRequest& request, Machine machine, Function function) {
  Kernel kernel{.in_place = true, .announces = true};
  kernel.run_range = [=](const KernelCall& call, int64_t begin, int64_t end) {
    vectorized([&function, &call, begin, end] { function(call, begin, end); });
  };
  kernel.run = run_in_ranges(*machine.pool, request.outputs[0].elements(), 1, kernel.run_range);
  return kernel;
}

template <typename In = float, typename Out = In, typename Function>
Kernel map_unary(const KernelRequest& request, Machine machine, Function function) {
  return elementwise(request, machine, [function](const KernelCall& call, int64_t begin, int64_t end) {
    const In* x = call.in<In>(0) + begin;
    generate_fetching(
        end - begin >= kLongRange, call.out<Out>() + begin, end - begin,
        [=](int64_t i) { return static_cast<Out>(function(x[i])); }, x);
  });
}

template <size_t N>
Walk<N> broadcast_walk(const KernelRequest& request) {
  const Shape& shape = request.outputs[0].shape;
  std::array<Ints, N> strides;
  for (size_t i = 0; i < N; ++i) strides[i] = broadcast_strides(request.inputs[i].shape, shape);
  return {shape, strides};
}

template <typename In = float, typename Out = In, typename Function>
Kernel map_binary(const KernelRequest& request, Machine machine, Function function) {
  return elementwise(
      request, machine,
      [=, walk = broadcast_walk<2>(request),
       repeats_second = request.inputs[1].elements() < request.outputs[0].elements()](
          const KernelCall& call, int64_t begin, int64_t end) {
        const In* first = call.in<In>(0);
        const In* second = call.in<In>(1);
        Out* result = call.out<Out>();

        walk.runs(begin, end, [=, steps = walk.inner_steps()](int64_t position, int64_t count, auto offsets) {
          const In* a = first + offsets[0];
          const In* b = second + offsets[1];
          Out* out = result + position;
          const auto of_both = [=](int64_t i) { return static_cast<Out>(function(a[i], b[i])); };
          if (steps[0] == steps[1] && repeats_second) {
            // A bias stays in the cache, and need not be fetched.
            generate_fetching(end - begin >= kLongRange, out, count, of_both, a);
          } else if (steps[0] == steps[1]) {
            generate_fetching(end - begin >= kLongRange, out, count, of_both, a, b);
          } else if (steps[0] == 0) {
            generate(out, count,
                     [=, fixed = *a](int64_t i) { return static_cast<Out>(function(fixed, b[i])); });
          } else {
            generate(out, count,
                     [=, fixed = *b](int64_t i) { return static_cast<Out>(function(a[i], fixed)); });
          }
        });
      });
}

}  // namespace baton::cpu
