// Reductions of the middle axis of a tensor seen as [outer, length, inner].
#include <functional>

#include "baton/engine/backends/cpu/column_sums.h"
#include "baton/engine/backends/cpu/kernels.h"
#include "baton/engine/primitives/formulas.h"

namespace baton::cpu {
namespace {

/// These give a function of an element's index: the first input, and its product with the second.
template <typename T>
auto elements_of(const KernelCall& call) {
  return [x = call.in<T>(0)](int64_t i) { return x[i]; };
}

auto products_of(const KernelCall& call) {
  return [a = call.in(0), b = call.in(1)](int64_t i) { return a[i] * b[i]; };
}

template <typename T, auto Terms = elements_of<T>, typename Combine>
Kernel reduce(const Middle& extent, Machine machine, T identity, Combine combine) {
  return {[=](const KernelCall& call) {
    for_ranges(*machine.pool, extent.outer, extent.length * extent.inner,
               [=, term = Terms(call), all = call.out<T>()](int64_t begin, int64_t end) {
                 for (int64_t item = begin; item < end; ++item) {
                   int64_t at = item * extent.length * extent.inner;
                   T* out = all + (item * extent.inner);
                   if (extent.inner == 1) {
                     *out = fold_lanes(
                         extent.length, identity, [=](int64_t i) { return term(at + i); }, combine);
                     continue;
                   }
                   std::fill_n(out, extent.inner, identity);
                   for (int64_t row = 0; row < extent.length; ++row, at += extent.inner) {
                     generate(out, extent.inner, [=](int64_t i) { return combine(out[i], term(at + i)); });
                   }
                 }
               });
  }};
}

/// The sum of a tall matrix's rows, as in a bias gradient. Summing by tiles uses all threads and loses less
/// precision.
template <auto Terms>
Kernel column_sums(const Middle& extent, Machine machine) {
  const ColumnSums<1> sums(extent.length, extent.inner, *machine.pool);
  const auto sum_tile = [=](const KernelCall& call, int64_t tile) {
    sums.sum_tile(call, tile, [term = Terms(call)](int64_t i, int64_t /*column*/) { return term(i); });
  };
  const auto add_up = [=](const KernelCall& call) {
    sums.add_tiles(sums.own_vector(call, 0), sums.results(call, 0));
    std::copy_n(sums.own_vector(call, 0), sums.columns, call.out());
  };
  Kernel kernel = sums.kernel([](const KernelCall& /*call*/) {}, sum_tile, add_up);
  kernel.scratch_bytes = float_bytes(sums.scratch_floats(1));
  return kernel;
}

template <auto Terms>
Kernel sum_floats(const KernelRequest& request, Machine machine) {
  const Middle extent = reduced_axes(request);
  return extent.outer == 1 ? column_sums<Terms>(extent, machine)
                           : reduce<float, Terms>(extent, machine, 0.0F, std::plus{});
}

Kernel reduce_sum(const KernelRequest& request, Machine machine) {
  if (request.inputs[0].dtype == DType::f32) return sum_floats<elements_of<float>>(request, machine);
  return reduce<uint64_t>(reduced_axes(request), machine, 0, std::plus{});
}

Kernel reduce_product(const KernelRequest& request, Machine machine) {
  if (request.inputs[0].dtype == DType::f32)
    return reduce(reduced_axes(request), machine, 1.0F, std::multiplies{});
  return reduce<uint64_t>(reduced_axes(request), machine, 1, std::multiplies{});
}

template <bool Highest>
Kernel reduce_extreme(const KernelRequest& request, Machine machine) {
  const auto combine = [](auto a, auto b) { return Highest ? formula::max(a, b) : formula::min(a, b); };
  if (request.inputs[0].dtype == DType::f32)
    return reduce(reduced_axes(request), machine, Highest ? -INFINITY : INFINITY, combine);
  return reduce(reduced_axes(request), machine, Highest ? INT64_MIN : INT64_MAX, combine);
}

template <typename T>
Kernel cumulative_sum(const Middle& extent, Machine machine, bool reverse) {
  const int64_t step = reverse ? -extent.inner : extent.inner;
  return {[=](const KernelCall& call) {
    machine.pool->for_each(extent.outer, [&](int64_t item, int /*thread*/) {
      for (int64_t row = 0; row < extent.length; ++row) {
        const int64_t at =
            ((item * extent.length) + (reverse ? extent.length - 1 - row : row)) * extent.inner;
        T* out = call.out<T>() + at;
        for (int64_t i = 0; i < extent.inner; ++i)
          out[i] = call.in<T>(0)[at + i] + (row == 0 ? 0 : out[i - step]);
      }
    });
  }};
}

Kernel running_sum(const KernelRequest& request, Machine machine) {
  const auto make = request.inputs[0].dtype == DType::f32 ? cumulative_sum<float> : cumulative_sum<uint64_t>;
  return make(reduced_axes(request), machine, request.attributes.flag("reverse"));
}

Kernel arg_max(const KernelRequest& request, Machine machine) {
  const Middle extent = reduced_axes(request);
  const bool last = request.attributes.flag("last");
  return with_storage_type(request.inputs[0].dtype, [&]<typename T>(T) -> Kernel {
    return {[=](const KernelCall& call) {
      for_ranges(*machine.pool, extent.outer * extent.inner, extent.length, [&](int64_t begin, int64_t end) {
        for (int64_t at = begin; at < end; ++at) {
          const T* in =
              call.in<T>(0) + (at / extent.inner * extent.length * extent.inner) + (at % extent.inner);
          call.out<int64_t>()[at] = formula::arg_max(in, extent.length, extent.inner, last);
        }
      });
    }};
  });
}

}  // namespace

KernelTable fused_sum_kernels() { return {{"SumOfProducts", sum_floats<products_of>}}; }

KernelTable reduce_kernels() {
  return {{"ReduceSum", reduce_sum},
          {"ReduceProd", reduce_product},
          {"ReduceMax", reduce_extreme<true>},
          {"ReduceMin", reduce_extreme<false>},
          {"CumSum", running_sum},
          {"ArgMax", arg_max}};
}

}  // namespace baton::cpu
