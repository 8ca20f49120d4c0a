// The kernel of MatMul.
#include "baton/engine/backends/cpu/blocked_product.h"
#include "baton/engine/backends/cpu/stored_products.h"
#include "baton/engine/graph/precision.h"

namespace baton::cpu {
namespace {

/// Gives the Operands of each item.
auto matrices_of(const Product& product, const KernelCall& call) {
  return [&](int64_t item) {
    const auto [batch, rows, columns, depth, transpose_a, transpose_b] = product;
    return Operands{.a = {call.in(0) + (item * rows * depth), transpose_a ? rows : depth, transpose_a},
                    .b = {call.in(1) + (item * depth * columns), transpose_b ? depth : columns, transpose_b},
                    .out = call.out() + (item * rows * columns),
                    .out_stride = columns,
                    .bias = call.inputs.size() == 3 ? call.in(2) : nullptr};
  };
}

Kernel matmul(const KernelRequest& request, Machine machine) {
  const Product product = product_of(request);
  const bool is_integer = request.attributes.flag(kInteger);
  const bool is_empty = request.inputs[0].elements() == 0 || request.inputs[1].elements() == 0;
  if (!is_empty && request.attributes.flag(kRowByRow)) return row_product(product, is_integer, machine);
  return !is_empty && is_integer ? integer_product(product, machine) : product_kernel(product, machine);
}

}  // namespace

Kernel product_kernel(const Product& product, Machine machine) {
  const int64_t count = product.batch * product.rows * product.columns;
  if (count == 0 || product.depth == 0)
    return {[=](const KernelCall& call) { std::fill_n(call.out(), count, 0.0F); }};
  const BlockedProduct blocked(product, machine);
  const auto run = [=](const KernelCall& call) {
    blocked.run(matrices_of(product, call), call.packed_weights, call.scratch_floats(), &call);
  };
  Kernel kernel{.run = run,
                .scratch_bytes = float_bytes(blocked.scratch_floats()),
                .announces = blocked.can_announce()};
  if (blocked.repays_keeping()) {
    kernel.packed_bytes = float_bytes(blocked.packed_floats());
    kernel.pack_weights = [=](const KernelCall& call, float* packed) {
      blocked.pack(matrices_of(product, call), packed);
    };
  }
  return kernel;
}

KernelTable matmul_kernels() { return {{"MatMul", matmul}}; }

}  // namespace baton::cpu
