// Cross-entropy of a product with a weight, as one primitive. A language model has so many classes that its
// logits would be most of its memory, and here they never exist whole.
//
// All take hidden [rows, width], the weight [classes, width] and labels [rows]. A row whose label is `ignore`
// costs nothing, and gives zeros.
//
// HeadLoss gives each row's loss, that loss's gradient for the hidden row, and the logarithm of the row's sum
// of exponentials. HeadWeightGrad also takes those logarithms and the losses' gradient. HeadScores is for
// evaluation: it gives the losses, the likeliest class, and 1 where at most `top` classes score as high as
// the label.
#include "baton/engine/graph/loop.h"
#include "baton/engine/primitives/families.h"
#include "baton/engine/primitives/ops.h"

namespace baton {
namespace {

/// The type of one float for each row.
TensorType check_head(const Signature& node) {
  const TensorType& hidden = node.inputs[0];
  const TensorType& weight = node.inputs[1];
  BATON_CHECK(hidden.dtype == DType::f32 && hidden.shape.size() == 2 && hidden.elements() > 0);
  BATON_CHECK(weight.dtype == DType::f32 && weight.shape.size() == 2 && weight.elements() > 0);
  BATON_CHECK(weight.shape[1] == hidden.shape[1] &&
              node.inputs[2] == (TensorType{DType::i64, {hidden.shape[0]}}));
  return {DType::f32, {hidden.shape[0]}};
}

Types infer_head_loss(const Signature& node) { return {check_head(node), node.inputs[0], check_head(node)}; }

Types infer_head_scores(const Signature& node) {
  return {check_head(node), node.inputs[2], check_head(node)};
}

Types infer_head_weight_gradient(const Signature& node) {
  BATON_CHECK(node.inputs[3] == check_head(node) && node.inputs[4] == node.inputs[3]);
  return {node.inputs[1]};
}

/// The same arithmetic in plain primitives.
class PlainHead {
 public:
  PlainHead(const Values& in, const Attributes& attributes)
      : labels_(in[2]),
        attributes_{{"ignore", attributes.integer("ignore")}, {"smoothing", 0.0F}},
        logits_(ops::matmul(in[0], ops::swap_last(in[1]))),
        is_ignored_(
            ops::equal(labels_, ops::scalar(labels_, static_cast<double>(attributes.integer("ignore"))))) {}

  const Value& logits() const { return logits_; }
  Value losses() const { return logits_.builder().add("CrossEntropy", {logits_, labels_}, attributes_)[0]; }
  Value logit_gradient(const Value& gradient) const {
    return logits_.builder().add("CrossEntropyGrad", {logits_, labels_, gradient}, attributes_)[0];
  }
  /// [rows, 1].
  Value own_logits() const {
    return ops::gather_elements(logits_, ops::reshape(counted(labels_), {labels_.dim(0), 1}), 1);
  }
  /// [rows], with zeros for those that are ignored.
  Value counted(const Value& values) const {
    return ops::where(is_ignored_, ops::scalar(values, 0), ops::reshape(values, labels_.shape()));
  }

 private:
  Value labels_;
  Attributes attributes_;
  Value logits_;
  Value is_ignored_;
};

Values expand_head_loss(const Values& in, const Attributes& attributes) {
  const PlainHead head(in, attributes);
  const Value losses = head.losses();
  const Value ones = ops::expand(ops::scalar(losses, 1), losses.shape());
  return {losses, ops::matmul(head.logit_gradient(ones), in[1]), losses + head.counted(head.own_logits())};
}

Values expand_head_scores(const Values& in, const Attributes& attributes) {
  const PlainHead head(in, attributes);
  const Value below = ops::sum(ops::cast(ops::less(head.logits(), head.own_logits()), DType::f32), {1});
  const auto fewest = static_cast<double>(in[1].dim(0) - attributes.integer("top") - 1);
  return {head.losses(), head.counted(ops::arg_max(head.logits(), 1)),
          head.counted(ops::cast(ops::less(ops::scalar(below, fewest), below), DType::f32))};
}

Values expand_head_weight_gradient(const Values& in, const Attributes& attributes) {
  return {ops::matmul(ops::swap_last(PlainHead(in, attributes).logit_gradient(in[4])), in[0])};
}

Values head_loss_gradient(const Backward& b) {
  return {b.out[1] * ops::along(b.gradient, 0, 2),
          b.gradient.builder().add("HeadWeightGrad", {b.in[0], b.in[1], b.in[2], b.out[2], b.gradient},
                                   b.attributes)[0]};
}

template <int Products>
double head_cost(const Signature& node, const TensorType& /*output*/) {
  return 2.0 * Products * static_cast<double>(node.shape(0)[0]) *
         static_cast<double>(node.inputs[1].elements());
}

}  // namespace

std::vector<Primitive> head_primitives() {
  return {{"HeadLoss", 3, 3, infer_head_loss, head_loss_gradient, head_cost<2>, expansion<expand_head_loss>},
          {"HeadScores", 3, 3, infer_head_scores, nullptr, head_cost<1>, expansion<expand_head_scores>},
          {"HeadWeightGrad", 5, 5, infer_head_weight_gradient, nullptr, head_cost<2>,
           expansion<expand_head_weight_gradient>}};
}

}  // namespace baton
