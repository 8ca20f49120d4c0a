#include "baton/engine/losses/contrastive.h"

#include "baton/engine/losses/items.h"
#include "baton/engine/losses/soft_targets.h"
#include "baton/engine/primitives/formulas.h"

namespace baton {
namespace {

Value similarities(const Loss& loss, const Value& a, const Value& b) {
  const Value rows = unit(by_sample(a));
  return ops::matmul(rows, ops::swap_last(unit(by_sample(as_floats(b))))) /
         std::get<ContrastiveOptions>(loss.options).temperature;
}

/// True on the diagonal.
Value is_same_sample(const Value& x) {
  const Value samples = ops::integers(x.builder(), ops::count_to(x.dim(0)));
  return ops::equal(ops::along(samples, 0, 2), samples);
}

/// InfoNCE in both directions, as CLIP has it.
Value sum_over_pairs(const Loss& loss, const LossInputs& inputs) {
  const Value scores = similarities(loss, inputs.prediction, inputs.operands[0]);
  const Value of_rows = ops::softmax(scores, 1, true);
  const Value both = of_rows + ops::softmax(scores, 0, true);
  return sum_of_all(ops::where(is_same_sample(scores), both, ops::scalar(both, 0))) * -0.5;
}

/// Supervised contrastive learning. A sample that no other of its class meets has no loss.
Value sum_over_classes(const Loss& loss, const LossInputs& inputs) {
  const Value is_self = is_same_sample(inputs.prediction);
  const Value scores = similarities(loss, inputs.prediction, inputs.prediction);
  const Value chances =
      ops::softmax(ops::where(is_self, ops::scalar(scores, formula::kNoLogit), scores), 1, true);
  const Value labels = ops::reshape(inputs.target[0], {scores.dim(0)});
  const Value matches = as_floats(ops::equal(ops::along(labels, 0, 2), labels)) - as_floats(is_self);
  const Value total = ops::sum(chances * matches, {1});
  return counted_total(loss, -total / ops::clip(ops::sum(matches, {1}), 1, INFINITY), inputs.items);
}

}  // namespace

void read_contrastive(Loss& loss, Setting& setting, Names& keys) {
  loss.options = ContrastiveOptions{.temperature = read_temperature(setting, keys, 0.07)};
  keys.emplace_back("with");
}

void fit_contrastive(Loss& loss, const TensorType& prediction, const TensorType& target) {
  if (prediction.shape.size() < 2)
    throw error(Code::shape, "it needs features for each sample, but the prediction is {}",
                to_string(prediction.shape));
  loss.items_per_sample = 1;
  if (!loss.operands.empty()) {
    if (target.shape == prediction.shape) return;
    throw error(Code::shape, "the two sides of a pair must have one shape, but are {} and {}",
                to_string(prediction.shape), to_string(target.shape));
  }
  if (!loss.targets[0].tensor.is_field || target.elements() != prediction.shape[0])
    throw error(Code::shape, "its target must be a field with one label for each sample, but is {}",
                to_string(target.shape))
        .hint("for pairs, name their other side under 'with' instead");
  loss.item_field = loss.targets[0].tensor.name;
}

Value contrastive_sum(const Loss& loss, const LossInputs& inputs) {
  return inputs.operands.empty() ? sum_over_classes(loss, inputs) : sum_over_pairs(loss, inputs);
}

}  // namespace baton
