// Matrix products. The primitive takes equal batch dimensions and a flag for each transposed operand.
#include <algorithm>

#include "baton/engine/primitives/families.h"
#include "baton/engine/primitives/ops.h"

namespace baton {
namespace {

/// Rows and columns of an operand, after its flag.
std::pair<int64_t, int64_t> matrix_size(const Shape& shape, bool transposed) {
  const int64_t rows = shape[shape.size() - 2];
  return transposed ? std::pair{shape.back(), rows} : std::pair{rows, shape.back()};
}

Shape batch_of(const Shape& shape) { return {shape.begin(), shape.end() - 2}; }

Shape with_matrix(Shape batch, int64_t rows, int64_t columns) {
  batch.insert(batch.end(), {rows, columns});
  return batch;
}

Types infer_matmul(const Signature& node) {
  node.require_floats();
  const Shape& a = node.shape(0);
  const Shape& b = node.shape(1);
  BATON_CHECK(a.size() >= 2 && b.size() >= 2 && batch_of(a) == batch_of(b));
  const auto left = matrix_size(a, node.attributes.flag("transpose_a"));
  const auto right = matrix_size(b, node.attributes.flag("transpose_b"));
  BATON_CHECK(left.second == right.first);
  return {{DType::f32, with_matrix(batch_of(a), left.first, right.second)}};
}

Value product(const Value& a, bool transpose_a, const Value& b, bool transpose_b) {
  return a.builder().add("MatMul", {a, b},
                         {{"transpose_a", int64_t{transpose_a}}, {"transpose_b", int64_t{transpose_b}}})[0];
}

Values matmul_gradient(const Backward& b) {
  const bool left = b.attributes.flag("transpose_a");
  const bool right = b.attributes.flag("transpose_b");
  const Value& g = b.gradient;
  return {left ? product(b.in[1], right, g, true) : product(g, false, b.in[1], !right),
          right ? product(g, true, b.in[0], left) : product(b.in[0], !left, g, false)};
}

double matmul_cost(const Signature& node, const TensorType& output) {
  const int64_t depth = matrix_size(node.shape(0), node.attributes.flag("transpose_a")).second;
  return 2 * static_cast<double>(output.elements()) * static_cast<double>(depth);
}

/// Whether `x` is another tensor with only its last two axes swapped.
bool is_swapped(const Value& x) {
  Ints order = ops::as_transposed(x).order;
  if (order.empty()) return false;
  std::swap(order[order.size() - 2], order.back());
  return std::ranges::is_sorted(order);
}

}  // namespace

std::vector<Primitive> matmul_primitives() {
  return {{"MatMul", 2, 2, infer_matmul, matmul_gradient, matmul_cost}};
}

namespace ops {

Value swap_last(const Value& x) { return move_axis(x, -1, -2); }

Value matmul(const Value& a, const Value& b) {
  if (a.rank() == 0 || b.rank() == 0 || a.dim(-1) != b.dim(b.rank() == 1 ? 0 : -2)) {
    throw error(Code::shape, "cannot multiply {} by {}", to_string(a.shape()), to_string(b.shape()));
  }
  if (b.rank() == 1) {
    return reshape(matmul(a, reshape(b, {b.dim(0), 1})), {a.shape().begin(), a.shape().end() - 1});
  }
  if (a.rank() != 2 && b.rank() == 2) {
    // One large product instead of a batch of small ones.
    Shape shape(a.shape().begin(), a.shape().end() - 1);
    const Value flat = matmul(reshape(a, {element_count(shape), a.dim(-1)}), b);
    shape.push_back(b.dim(1));
    return reshape(flat, shape);
  }
  if (a.rank() == 1) {
    Shape shape = batch_of(b.shape());
    shape.push_back(b.dim(-1));
    return reshape(matmul(reshape(a, {1, a.dim(0)}), b), shape);
  }
  const Shape batch = broadcast_shapes(batch_of(a.shape()), batch_of(b.shape()));
  const auto operand = [&](const Value& x) {
    const Value stored = is_swapped(x) ? as_transposed(x).source : x;
    return expand(stored, with_matrix(batch, stored.dim(-2), stored.dim(-1)));
  };
  if (a.dtype() == DType::i64) {
    Shape left = a.shape();
    Shape right = b.shape();
    left.push_back(1);
    right.insert(right.end() - 2, 1);
    return reshape(sum(reshape(a, left) * reshape(b, right), {-2}), with_matrix(batch, a.dim(-2), b.dim(-1)));
  }
  const Value left = operand(a);
  const Value right = operand(b);
  return product(left, is_swapped(a), right, is_swapped(b));
}

}  // namespace ops
}  // namespace baton
