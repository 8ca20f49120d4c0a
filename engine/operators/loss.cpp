// The losses that an ONNX graph can hold. An experiment's own terms are in engine/losses.
#include "baton/engine/operators/operator.h"

namespace baton {
namespace {

using Call = const OperatorCall&;

/// `unweighted(labels)` gives the loss of each item.
template <typename Unweighted>
Value weighted_loss(Call call, const Unweighted& unweighted) {
  const Value& given = call[1];
  Value weights = ops::expand(ops::scalar(call[0], 1), given.shape());
  Value labels = given;
  if (call.attributes.has("ignore_index")) {
    const Value ignored =
        ops::equal(given, ops::scalar(given, static_cast<double>(call.attributes.integer("ignore_index"))));
    labels = ops::where(ignored, ops::scalar(given, 0), given);
    weights = ops::cast(ops::equal(ignored, ops::scalar(ignored, 0)), DType::f32);
  }
  if (call.has(2)) weights = weights * ops::gather(call[2], labels, 0);
  const Value losses = unweighted(labels) * weights;
  const std::string reduction = call.choice("reduction", {"mean", "sum", "none"});
  if (reduction == "none") return losses;
  const Value total = ops::sum_to(losses, {});
  return reduction == "sum" ? total : total / ops::sum_to(weights, {});
}

Value negative_log_likelihood(const Value& log_probabilities, const Value& labels) {
  Shape shape = labels.shape();
  shape.insert(shape.begin() + labels.axis(0) + 1, 1);
  return -ops::reshape(ops::gather_elements(log_probabilities, ops::reshape(labels, shape), 1),
                       labels.shape());
}

Value likelihood_loss(Call call) {
  return weighted_loss(call, [&](const Value& labels) { return negative_log_likelihood(call[0], labels); });
}

Values cross_entropy_loss(Call call) {
  const Value log_probabilities = ops::softmax(call[0], 1, true);
  const Value logits = ops::move_axis(call[0], 1, -1);
  const auto unweighted = [&](const Value& labels) {
    if (logits.elements() == 0 || labels.dtype() != DType::i64 ||
        labels.shape() != Shape(logits.shape().begin(), logits.shape().end() - 1))
      return negative_log_likelihood(log_probabilities, labels);
    const Value rows = ops::reshape(logits, {labels.elements(), logits.dim(-1)});
    const Value classes = ops::checked_indices(ops::reshape(labels, {labels.elements()}), logits.dim(-1));
    return ops::reshape(
        call.builder.add("CrossEntropy", {rows, classes}, {{"ignore", int64_t{-1}}, {"smoothing", 0.0F}})[0],
        labels.shape());
  };
  return {weighted_loss(call, unweighted), log_probabilities};
}

}  // namespace

std::vector<Operator> loss_operators() {
  return {{"NegativeLogLikelihoodLoss", single<likelihood_loss>},
          {"SoftmaxCrossEntropyLoss", cross_entropy_loss}};
}

}  // namespace baton
