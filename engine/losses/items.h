// Small pieces of graph that several kinds of loss share. An item is what a term counts: a sample, a step of
// a sequence, or a pixel.
#pragma once

#include "baton/engine/losses/loss.h"
#include "baton/engine/primitives/ops.h"

namespace baton {

inline Value as_floats(const Value& x) { return ops::cast(x, DType::f32); }

/// One whole number for each item.
inline Value as_labels(const Value& target) {
  return ops::reshape(ops::cast(target, DType::i64), {target.elements()});
}

/// The axis along which the prediction has its classes.
inline int64_t class_axis_of(const Loss& loss) { return loss.class_axis == 0 ? -1 : loss.class_axis; }

/// [items, classes].
inline Value as_rows(const Loss& loss, const Value& x) {
  return ops::reshape(ops::move_axis(x, class_axis_of(loss), -1),
                      {x.elements() / loss.classes, loss.classes});
}

inline Value sum_of_all(const Value& x) { return ops::sum_to(ops::reshape(x, {x.elements()}), {}); }

/// True for the items that do not count.
inline Value skipped_items(const Loss& loss, const Value& items, const Shape& shape) {
  const Value marks = ops::reshape(as_floats(items), shape);
  return ops::equal(marks, ops::scalar(marks, static_cast<double>(loss.skipped_value)));
}

/// The sum over the items that count.
inline Value counted_total(const Loss& loss, const Value& values, const Value& items) {
  if (!items) return sum_of_all(values);
  return sum_of_all(ops::where(skipped_items(loss, items, values.shape()), ops::scalar(values, 0), values));
}

inline Value stop_gradient(const Value& x) { return x.builder().add("StopGradient", {x})[0]; }

/// [samples, all their values].
inline Value by_sample(const Value& x) { return ops::reshape(x, {x.dim(0), x.elements() / x.dim(0)}); }

/// With the slope 0 at the origin.
inline Value norm(const Value& x, int64_t axis) {
  const Value squares = ops::sum(x * x, {axis});
  const Value is_zero = ops::equal(squares, ops::scalar(squares, 0));
  return ops::where(is_zero, squares, ops::sqrt(squares + ops::cast(is_zero, DType::f32)));
}

/// Zero stays zero.
inline Value unit(const Value& x) {
  const Value length = norm(x, -1);
  return x / (length + ops::cast(ops::equal(length, ops::scalar(length, 0)), DType::f32));
}

/// The inputs with a target of floats into which no gradient flows.
inline LossInputs with_detached_target(LossInputs inputs) {
  inputs.target[0] = stop_gradient(as_floats(inputs.target[0]));
  return inputs;
}

}  // namespace baton
