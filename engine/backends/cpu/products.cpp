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

/// Transposing the weights for a few rows would take as long as multiplying them. It is cheaper to compute
/// the result's transpose, for which the weights serve as they lie, and to transpose the rows and that
/// result.
bool repays_turning(const Product& product) {
  constexpr int64_t kLanes = 16;
  if (product.batch > 1 || product.transpose_a || !product.transpose_b) return false;
  // In multiply-adds, for each of the weights.
  constexpr int64_t kTransposing = 64;
  const int64_t padding = round_up(product.rows, 2 * kLanes) - product.rows;
  const int64_t turned =
      kTransposing * product.rows * (product.depth + product.columns) / (product.depth * product.columns);
  return padding + (2 * turned) < kTransposing;
}

/// Each sum has the same terms in the same order, and so the same bits.
Kernel turned_product(const Product& product, Machine machine) {
  constexpr int64_t kRowsAtOnce = 16;
  const int64_t rows = product.rows;
  const int64_t columns = product.columns;
  const BlockedProduct blocked(
      {.rows = columns, .columns = rows, .depth = product.depth, .transpose_b = true}, machine);
  const int64_t own_floats = round_up(blocked.scratch_floats(), kRowsAtOnce);
  const auto run = [=](const KernelCall& call) {
    float* turned = call.scratch_floats() + own_floats;
    const Operands operands{.a = {call.in(1), product.depth},
                            .b = {call.in(0), product.depth, true},
                            .out = turned,
                            .out_stride = rows};
    blocked.run([&](int64_t /*item*/) { return operands; }, nullptr, call.scratch_floats(), nullptr);
    machine.pool->for_each(ceil_div(rows, kRowsAtOnce), [&](int64_t index, int /*thread*/) {
      const Range own = Range{0, rows}.part(index, kRowsAtOnce);
      float* out = call.out() + (own.first * columns);
      machine.routines->transpose({columns, own.size, turned + own.first, rows, out, columns});
      if (call.inputs.size() == 3) add_to_rows(out, own.size, columns, columns, call.in(2));
      call.finished(own.first * columns, own.end() * columns);
    });
  };
  return {.run = run, .scratch_bytes = float_bytes(own_floats + (rows * columns)), .announces = true};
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
  if (repays_turning(product)) return turned_product(product, machine);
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
