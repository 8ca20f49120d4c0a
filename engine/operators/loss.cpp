// The losses that an ONNX graph can hold. An experiment's own terms are in engine/losses.
#include "baton/engine/operators/operator.h"

namespace baton {
namespace {

using Call = const OperatorCall&;

Value negative_log_likelihood(Call call, const Value& log_probabilities) {
  const Value& given = call[1];
  Value weights = ops::expand(ops::scalar(log_probabilities, 1), given.shape());
  Value labels = given;
  if (call.attributes.has("ignore_index")) {
    const Value ignored =
        ops::equal(given, ops::scalar(given, static_cast<double>(call.attributes.integer("ignore_index"))));
    labels = ops::where(ignored, ops::scalar(given, 0), given);
    weights = ops::cast(ops::equal(ignored, ops::scalar(ignored, 0)), DType::f32);
  }
  if (call.has(2)) weights = weights * ops::gather(call[2], labels, 0);
  Shape shape = labels.shape();
  shape.insert(shape.begin() + labels.axis(0) + 1, 1);
  const Value picked = ops::gather_elements(log_probabilities, ops::reshape(labels, shape), 1);
  const Value losses = -ops::reshape(picked, labels.shape()) * weights;
  const std::string reduction = call.choice("reduction", {"mean", "sum", "none"});
  if (reduction == "none") return losses;
  const Value total = ops::sum_to(losses, {});
  return reduction == "sum" ? total : total / ops::sum_to(weights, {});
}

Value likelihood_loss(Call call) { return negative_log_likelihood(call, call[0]); }

Values cross_entropy_loss(Call call) {
  const Value log_probabilities = ops::softmax(call[0], 1, true);
  return {negative_log_likelihood(call, log_probabilities), log_probabilities};
}

}  // namespace

std::vector<Operator> loss_operators() {
  return {{"NegativeLogLikelihoodLoss", single<likelihood_loss>},
          {"SoftmaxCrossEntropyLoss", cross_entropy_loss}};
}

}  // namespace baton
