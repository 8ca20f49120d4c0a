// Primitives that normalise: batch normalisation over all but the last axis; standardisation, softmax and
// cross-entropy over it.
#include "baton/engine/primitives/families.h"
#include "baton/engine/primitives/ops.h"

namespace baton {
namespace {

TensorType per_channel(const Signature& node, size_t first) {
  node.require_floats();
  if (node.shape(0).empty() || node.inputs[0].elements() == 0)
    throw error(Code::shape, "cannot normalise nothing");
  TensorType type{DType::f32, {node.shape(0).back()}};
  for (size_t i = first; i < node.inputs.size(); ++i) {
    if (node.inputs[i] == type) continue;
    throw error(Code::shape, "the input has {} channels, but its scale or bias is {}", type.shape[0],
                to_string(node.shape(i)));
  }
  return type;
}

// x, scale, bias -> y, mean, biased variance. When it is computed again, that mean and variance follow as
// inputs. A kernel may use them, or find the same once more.
Types infer_batch_norm(const Signature& node) {
  BATON_CHECK(node.inputs.size() != 4);
  const TensorType channels = per_channel(node, 1);
  return {node.inputs[0], channels, channels};
}

// gradient, x, scale, mean, variance -> the gradients of x, scale and bias.
Types infer_batch_norm_gradient(const Signature& node) {
  const TensorType channels = per_channel(node, 2);
  BATON_CHECK(node.shape(0) == node.shape(1));
  return {node.inputs[0], channels, channels};
}

Values batch_norm_gradient(const Backward& b) {
  return b.gradient.builder().add("BatchNormGrad", {b.gradient, b.in[0], b.in[1], b.out[1], b.out[2]},
                                  b.attributes);
}

Types infer_rowwise(const Signature& node) {
  node.require_floats();
  BATON_CHECK(!node.shape(0).empty() && node.inputs.back() == node.inputs[0]);
  return {node.inputs[0]};
}

// x [rows, length] -> y, and each row's inverse deviation.
Types infer_standardize(const Signature& node) {
  node.require_floats();
  BATON_CHECK(node.shape(0).size() == 2);
  return {node.inputs[0], {DType::f32, {node.shape(0)[0]}}};
}

// gradient, y, inverse deviations -> the gradient of x.
Types infer_standardize_gradient(const Signature& node) {
  BATON_CHECK(infer_standardize(node) == (Types{node.inputs[1], node.inputs[2]}));
  return {node.inputs[0]};
}

Values standardize_gradient(const Backward& b) {
  return b.gradient.builder().add("StandardizeGrad", {b.gradient, b.out[0], b.out[1]});
}

// logits [rows, classes], labels [rows] -> a loss for each row. The gradient takes that loss's gradient as
// well. Attributes: `ignore`, the label whose rows count for nothing, and `smoothing`.
Types infer_cross_entropy(const Signature& node) {
  const TensorType& logits = node.inputs[0];
  BATON_CHECK(logits.dtype == DType::f32 && logits.shape.size() == 2 && logits.shape[1] > 0);
  BATON_CHECK(node.inputs[1] == (TensorType{DType::i64, {logits.shape[0]}}));
  const TensorType losses{DType::f32, {logits.shape[0]}};
  if (node.inputs.size() == 2) return {losses};
  BATON_CHECK(node.inputs[2] == losses);
  return {logits};
}

}  // namespace

std::vector<Primitive> normalization_primitives() {
  return {
      {"BatchNorm", 3, 5, infer_batch_norm, batch_norm_gradient},
      {"BatchNormGrad", 5, 5, infer_batch_norm_gradient},
      {"Standardize", 1, 1, infer_standardize, standardize_gradient},
      {"StandardizeGrad", 3, 3, infer_standardize_gradient},
      {"Softmax", 1, 1, infer_rowwise,
       [](const Backward& b) {
         return b.gradient.builder().add("SoftmaxGrad", {b.gradient, b.out[0]});
       }},
      {"SoftmaxGrad", 2, 2, infer_rowwise},
      {"LogSoftmax", 1, 1, infer_rowwise,
       [](const Backward& b) -> Values {
         return {b.gradient - ops::map("Exp", {b.out[0]}) * ops::sum(b.gradient, {-1})};
       }},
      {"CrossEntropy", 2, 2, infer_cross_entropy,
       [](const Backward& b) {
         return b.gradient.builder().add("CrossEntropyGrad", {b.in[0], b.in[1], b.gradient}, b.attributes);
       }},
      {"CrossEntropyGrad", 3, 3, infer_cross_entropy},
  };
}

Value ops::softmax(const Value& x, int64_t axis, bool logarithm) {
  return move_axis(x.builder().add(logarithm ? "LogSoftmax" : "Softmax", {move_axis(x, axis, -1)})[0], -1,
                   axis);
}

Value ops::standardize(const Value& x, int64_t length, float epsilon) {
  if (x.elements() == 0) return x;
  const Value rows = reshape(x, {x.elements() / length, length});
  return reshape(x.builder().add("Standardize", {rows}, {{"epsilon", epsilon}})[0], x.shape());
}

}  // namespace baton
