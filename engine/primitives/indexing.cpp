// Primitives that pick elements by index along one `axis`. A negative index counts from the end.
#include <numeric>

#include "baton/engine/primitives/families.h"
#include "baton/engine/primitives/ops.h"

namespace baton {
namespace {

Shape gathered_shape(Shape whole, const TensorType& indices, int64_t axis) {
  if (indices.dtype != DType::i64)
    throw error(Code::shape, "indices must be integers, but are {}", to_string(indices));
  BATON_CHECK(axis >= 0 && axis < std::ssize(whole));
  whole.insert(whole.erase(whole.begin() + axis), indices.shape.begin(), indices.shape.end());
  return whole;
}

// Inputs: x, indices.
Types infer_gather(const Signature& node) {
  return {
      {node.inputs[0].dtype, gathered_shape(node.shape(0), node.inputs[1], node.attributes.integer("axis"))}};
}

// Inputs: values, indices.
Types infer_scatter_add(const Signature& node) {
  const Shape& shape = node.attributes.ints("shape");
  if (gathered_shape(shape, node.inputs[1], node.attributes.integer("axis")) != node.shape(0)) {
    throw error(Code::shape, "values of {} do not fit indices of {} into {}", to_string(node.shape(0)),
                to_string(node.shape(1)), to_string(shape));
  }
  return {{node.inputs[0].dtype, shape}};
}

Values gather_gradient(const Backward& b) {
  return {ops::scatter_add(b.gradient, b.in[1], b.attributes.integer("axis"), b.in[0].shape())};
}

Values scatter_add_gradient(const Backward& b) {
  return {ops::gather(b.gradient, b.in[1], b.attributes.integer("axis"))};
}

// A stable sort of the last axis, which `descending` turns round.
Types infer_arg_sort(const Signature& node) {
  BATON_CHECK(!node.shape(0).empty());
  return {{DType::i64, node.shape(0)}};
}

}  // namespace

std::vector<Primitive> indexing_primitives() {
  return {
      {"Gather", 2, 2, infer_gather, gather_gradient,
       [](const Signature&, const TensorType& output) { return 2 * static_cast<double>(output.elements()); }},
      {"ScatterAdd", 2, 2, infer_scatter_add, scatter_add_gradient},
      {"ArgSort", 1, 1, infer_arg_sort},
  };
}

namespace ops {

Value integers(Builder& builder, const Ints& values) {
  return builder.constant(Tensor::integers({std::ssize(values)}, values));
}

Ints count_to(int64_t count) {
  constexpr int64_t kLongest = 1 << 24;
  if (count > kLongest)
    throw error(Code::limit, "an axis of {} is too long for this; the limit is {}", count, kLongest);
  Ints values(std::max<int64_t>(count, 0));
  std::iota(values.begin(), values.end(), 0);
  return values;
}

Value along(const Value& vector, int64_t axis, int64_t rank) {
  Shape shape(rank - axis, 1);
  shape[0] = vector.elements();
  return reshape(vector, shape);
}

Value gather(const Value& x, const Value& given, int64_t axis) {
  axis = x.axis(axis);
  const Value indices = given.dtype() == DType::u8 ? cast(given, DType::i64) : given;
  const Shape shape = gathered_shape(x.shape(), indices.type(), axis);
  if (const TensorInfo& info = indices.info(); info.role == Role::constant) {
    const int64_t size = x.dim(axis);
    const auto values = info.value.values<int64_t>();
    for (const int64_t index : values) {
      if (index < -size || index >= size)
        throw error(Code::shape, "index {} is outside axis {} of {}", index, axis, to_string(x.shape()));
    }
    if (values.size() == 1) return reshape(narrow(x, axis, (values[0] + size) % size, 1), shape);
  }
  const Transposed view = as_transposed(x);
  if (!view.order.empty() && indices.rank() == 1)
    return transpose(gather(view.source, indices, view.order[axis]), view.order);
  return x.builder().add("Gather", {x, indices}, {{"axis", axis}})[0];
}

Value scatter_add(const Value& values, const Value& indices, int64_t axis, const Shape& shape) {
  const Transposed view = as_transposed(values);
  if (!view.order.empty() && indices.rank() == 1) {
    return transpose(
        scatter_add(view.source, indices, view.order[axis], permuted(shape, inverse_order(view.order))),
        view.order);
  }
  return values.builder().add("ScatterAdd", {values, indices}, {{"axis", axis}, {"shape", shape}})[0];
}

// Looking an index up in a table both counts a negative one from the end and refuses one out of range.
Value checked_indices(const Value& indices, int64_t size) {
  return gather(integers(indices.builder(), count_to(size)), indices, 0);
}

Value flat_indices(const Shape& shape, const Value& indices, int64_t axis) {
  if (indices.rank() != std::ssize(shape)) {
    throw error(Code::shape, "indices of {} need the rank of {}", to_string(indices.shape()),
                to_string(shape));
  }
  const Ints strides = strides_of(shape);
  Value flat = checked_indices(indices, shape[axis]) * static_cast<double>(strides[axis]);
  for (int64_t other = 0; other < indices.rank(); ++other) {
    if (other == axis) continue;
    if (indices.dim(other) > shape[other])
      throw error(Code::shape, "indices of {} reach beyond {}", to_string(indices.shape()), to_string(shape));
    const Value places = integers(indices.builder(), count_to(indices.dim(other)));
    flat = flat + along(places * static_cast<double>(strides[other]), other, indices.rank());
  }
  return flat;
}

Value gather_elements(const Value& x, const Value& indices, int64_t axis) {
  return gather(reshape(x, {x.elements()}), flat_indices(x.shape(), indices, x.axis(axis)), 0);
}

}  // namespace ops

}  // namespace baton
