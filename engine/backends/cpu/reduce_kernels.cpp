// Reductions of the middle axis of a tensor seen as [outer, length, inner].
#include <functional>

#include "baton/engine/backends/cpu/kernels.h"
#include "baton/engine/backends/cpu/tiling.h"
#include "baton/engine/primitives/formulas.h"

namespace baton::cpu {
namespace {

template <typename T, typename Combine>
Kernel reduce(const Middle& extent, Machine machine, T identity, Combine combine) {
  return {[=](const KernelCall& call) {
    for_ranges(*machine.pool, extent.outer, extent.length * extent.inner, [&](int64_t begin, int64_t end) {
      for (int64_t item = begin; item < end; ++item) {
        const T* in = call.in<T>(0) + (item * extent.length * extent.inner);
        T* out = call.out<T>() + (item * extent.inner);
        if (extent.inner == 1) {
          *out = fold_lanes(
              extent.length, identity, [=](int64_t i) { return in[i]; }, combine);
          continue;
        }
        std::fill_n(out, extent.inner, identity);
        for (int64_t row = 0; row < extent.length; ++row, in += extent.inner) {
          generate(out, extent.inner, [=](int64_t i) { return combine(out[i], in[i]); });
        }
      }
    });
  }};
}

/// The sum of a tall matrix's rows, as in a bias gradient. Summing by tiles uses all threads and loses less
/// precision.
Kernel column_sums(const Middle& extent, Machine machine) {
  const WideRows matrix(extent.length, extent.inner);
  const OrderedSum sum(*machine.pool, matrix.tiles(), matrix.width);
  const auto run = [=](const KernelCall& call) {
    float* wide = call.scratch_floats();
    sum.run(wide, wide + padded_floats(matrix.width), [&](int64_t tile, int /*thread*/, float* part) {
      vectorized([=, in = call.in(0)] {
        std::fill_n(part, matrix.width, 0.0F);
        for (int64_t row = matrix.tile_begin(tile), end = matrix.tile_end(tile); row < end; ++row) {
          add_to(part, matrix.width, [=](int64_t i) { return in[(row * matrix.width) + i]; });
        }
      });
    });
    matrix.gather(wide);
    std::copy_n(wide, matrix.columns, call.out());
  };
  return {run, float_bytes(padded_floats(matrix.width) + sum.scratch_floats())};
}

Kernel reduce_sum(const KernelRequest& request, Machine machine) {
  const Middle extent = reduced_axes(request);
  if (request.inputs[0].dtype != DType::f32) return reduce<uint64_t>(extent, machine, 0, std::plus{});
  return extent.outer == 1 ? column_sums(extent, machine) : reduce(extent, machine, 0.0F, std::plus{});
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

KernelTable reduce_kernels() {
  return {{"ReduceSum", reduce_sum},
          {"ReduceProd", reduce_product},
          {"ReduceMax", reduce_extreme<true>},
          {"ReduceMin", reduce_extreme<false>},
          {"CumSum", running_sum},
          {"ArgMax", arg_max}};
}

}  // namespace baton::cpu
