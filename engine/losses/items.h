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

/// The axis along which the prediction has its classes. Only cross-entropy may have another than the last.
inline int64_t class_axis_of(const Loss& loss) {
  const auto* options = std::get_if<CrossEntropyOptions>(&loss.options);
  return options == nullptr ? -1 : options->class_axis;
}

/// [items, classes].
inline Value as_rows(const Loss& loss, const Value& x) {
  return ops::reshape(ops::move_axis(x, class_axis_of(loss), -1),
                      {x.elements() / loss.classes, loss.classes});
}

inline Value sum_of_all(const Value& x) { return ops::sum_to(ops::reshape(x, {x.elements()}), {}); }

/// The sum over the items that count.
inline Value counted_total(const Loss& loss, const Value& values, const Value& items) {
  if (!items) return sum_of_all(values);
  const Value marks = ops::reshape(as_floats(items), values.shape());
  return sum_of_all(ops::where(ops::equal(marks, ops::scalar(marks, static_cast<double>(loss.skipped_value))),
                               ops::scalar(values, 0), values));
}

/// The inputs with a target of floats into which no gradient flows.
inline LossInputs with_detached_target(LossInputs inputs) {
  inputs.target[0] = inputs.prediction.builder().add("StopGradient", {as_floats(inputs.target[0])})[0];
  return inputs;
}

}  // namespace baton
