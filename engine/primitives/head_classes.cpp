// A few logits of a product with a weight, and all others as one more class. With these a language model
// teaches another, and the logits of neither ever exist whole.
//
// As in head.cpp, all take hidden [rows, width], the weight [classes, width] and labels [rows], and a row
// whose label is `ignore` gives zeros. Only the weight's first `classes` rows count. "The rest" is the
// logarithm of the sum of the exponentials of the logits that are not listed.
//
// HeadTop gives the `top` highest logits and the rest, [rows, top + 1], and then their classes [rows, top].
// HeadClasses also takes such classes. It gives their logits and the rest, the likeliest class of all, and,
// if it `trains`, the rest's gradient for the hidden row. HeadClassesGrad takes the first output's gradient
// in place of hidden, the classes and that third output. HeadClassesWeightGrad takes the classes, the first
// output and its gradient.
#include "baton/engine/graph/loop.h"
#include "baton/engine/primitives/families.h"
#include "baton/engine/primitives/formulas.h"
#include "baton/engine/primitives/ops.h"

namespace baton {
namespace {

/// Checks the weight and the labels, and returns the number of rows.
int64_t check_listing_head(const Signature& node) {
  for (const size_t matrix : {0, 1}) {
    const TensorType& type = node.inputs[matrix];
    BATON_CHECK(type.dtype == DType::f32 && type.shape.size() == 2 && type.elements() > 0);
  }
  const int64_t rows = node.shape(0)[0];
  const int64_t classes = node.attributes.integer("classes");
  BATON_CHECK(node.inputs[2] == (TensorType{DType::i64, {rows}}) && classes > 0 &&
              classes <= node.shape(1)[0]);
  return rows;
}

/// Checks the listed classes too, and returns the type of their logits with the rest.
TensorType check_listed_classes(const Signature& node) {
  const int64_t rows = check_listing_head(node);
  const TensorType& listed = node.inputs[3];
  BATON_CHECK(listed.dtype == DType::i64 && listed.shape.size() == 2 && listed.shape[0] == rows &&
              listed.elements() > 0);
  return {DType::f32, {rows, listed.shape[1] + 1}};
}

Types infer_head_top(const Signature& node) {
  const int64_t rows = check_listing_head(node);
  const int64_t top = node.attributes.integer("top");
  BATON_CHECK(node.shape(0)[1] == node.shape(1)[1] && top > 0 && top <= node.attributes.integer("classes"));
  return {{DType::f32, {rows, top + 1}}, {DType::i64, {rows, top}}};
}

Types infer_head_classes(const Signature& node) {
  Types types = {check_listed_classes(node), node.inputs[2]};
  BATON_CHECK(node.shape(0)[1] == node.shape(1)[1]);
  if (node.attributes.flag("trains")) types.push_back(node.inputs[0]);
  return types;
}

Types infer_head_classes_gradient(const Signature& node) {
  BATON_CHECK(node.inputs[0] == check_listed_classes(node) &&
              node.inputs[4] == (TensorType{DType::f32, {node.shape(0)[0], node.shape(1)[1]}}));
  return {node.inputs[4]};
}

Types infer_head_classes_weight_gradient(const Signature& node) {
  BATON_CHECK(node.inputs[4] == check_listed_classes(node) && node.inputs[5] == node.inputs[4] &&
              node.shape(0)[1] == node.shape(1)[1]);
  return {node.inputs[1]};
}

/// The same arithmetic in plain primitives.
class PlainListingHead {
 public:
  PlainListingHead(const Values& in, const Attributes& attributes)
      : in_(in),
        classes_(attributes.integer("classes")),
        is_ignored_(
            ops::equal(in[2], ops::scalar(in[2], static_cast<double>(attributes.integer("ignore"))))) {}

  Value logits() const { return ops::narrow(ops::matmul(in_[0], ops::swap_last(in_[1])), 1, 0, classes_); }

  /// With zeros in the rows that are ignored.
  Value counted(const Value& x) const {
    return ops::where(ops::along(is_ignored_, 0, x.rank()), ops::scalar(x, 0), x);
  }

  /// [rows, classes], with each value at its listed class and zeros elsewhere.
  Value spread(const Value& values, const Value& listed) const {
    const Shape shape = {listed.dim(0), classes_};
    return ops::reshape(
        ops::scatter_add(values, ops::flat_indices(shape, listed, 1), 0, {element_count(shape)}), shape);
  }

  Value is_listed(const Value& listed) const {
    return ops::cast(spread(ops::expand(ops::scalar(in_[0], 1), listed.shape()), listed), DType::boolean);
  }

  /// From a value for each class, to one for each row of the weight.
  Value for_all_weights(const Value& x) const {
    return ops::unslice(x, {0, 0}, {1, 1}, {x.dim(0), in_[1].dim(0)});
  }

 private:
  Values in_;
  int64_t classes_;
  Value is_ignored_;
};

Value without_classes(const Value& logits, const Value& is_listed) {
  return ops::where(is_listed, ops::scalar(logits, formula::kNoLogit), logits);
}

Value logarithm_of_sum(const Value& logits) {
  const Value highest = ops::reduce("ReduceMax", logits, {1});
  return ops::log(ops::sum(ops::exp(logits - highest), {1})) + highest;
}

// A pass for each class is far less work than sorting the rows.
Values expand_head_top(const Values& in, const Attributes& attributes) {
  const PlainListingHead head(in, attributes);
  Value rest = head.logits();
  const Value classes = ops::integers(rest.builder(), ops::count_to(rest.dim(1)));
  Values logits;
  Values listed;
  while (std::ssize(listed) < attributes.integer("top")) {
    logits.push_back(ops::reduce("ReduceMax", rest, {1}));
    listed.push_back(ops::arg_max(rest, 1));
    rest = without_classes(rest, ops::equal(listed.back(), classes));
  }
  logits.push_back(logarithm_of_sum(rest));
  return {head.counted(ops::concat(logits, 1)), head.counted(ops::concat(listed, 1))};
}

Values expand_head_classes(const Values& in, const Attributes& attributes) {
  const PlainListingHead head(in, attributes);
  const Value logits = head.logits();
  const Value rest = without_classes(logits, head.is_listed(in[3]));
  Values outputs = {
      head.counted(ops::concat({ops::gather_elements(logits, in[3], 1), logarithm_of_sum(rest)}, 1)),
      head.counted(ops::reshape(ops::arg_max(logits, 1), in[2].shape()))};
  if (attributes.flag("trains"))
    outputs.push_back(head.counted(ops::matmul(head.for_all_weights(ops::softmax(rest, 1)), in[1])));
  return outputs;
}

Values expand_head_classes_gradient(const Values& in, const Attributes& attributes) {
  const int64_t top = in[3].dim(1);
  const Value of_listed = ops::reshape(ops::narrow(in[0], 1, 0, top), {in[0].dim(0), top, 1});
  const Value picked = ops::sum(ops::gather(in[1], in[3], 0) * of_listed, {1});
  return {PlainListingHead(in, attributes)
              .counted(ops::reshape(picked, in[4].shape()) + (in[4] * ops::narrow(in[0], 1, top, 1)))};
}

Values expand_head_classes_weight_gradient(const Values& in, const Attributes& attributes) {
  const PlainListingHead head(in, attributes);
  const int64_t top = in[3].dim(1);
  const Value of_rest =
      ops::exp(head.logits() - ops::narrow(in[4], 1, top, 1)) * ops::narrow(in[5], 1, top, 1);
  const Value of_logits =
      ops::where(head.is_listed(in[3]), head.spread(ops::narrow(in[5], 1, 0, top), in[3]), of_rest);
  return {ops::matmul(ops::swap_last(head.for_all_weights(head.counted(of_logits))), in[0])};
}

Values head_classes_gradient(const Backward& b) {
  Builder& builder = b.gradient.builder();
  return {
      builder.add("HeadClassesGrad", {b.gradient, b.in[1], b.in[2], b.in[3], b.out.at(2)}, b.attributes)[0],
      builder.add("HeadClassesWeightGrad", {b.in[0], b.in[1], b.in[2], b.in[3], b.out[0], b.gradient},
                  b.attributes)[0]};
}

/// Training takes a second product.
double listing_head_cost(const Signature& node, const TensorType& /*output*/) {
  return (node.attributes.flag("trains") ? 4.0 : 2.0) * static_cast<double>(node.shape(0)[0]) *
         static_cast<double>(node.inputs[1].elements());
}

double head_classes_gradient_cost(const Signature& node, const TensorType& output) {
  return 2 * static_cast<double>(node.shape(0)[1]) * static_cast<double>(output.elements());
}

}  // namespace

std::vector<Primitive> head_class_primitives() {
  return {{"HeadTop", 3, 3, infer_head_top, no_gradient, listing_head_cost, expansion<expand_head_top>},
          {"HeadClasses", 4, 4, infer_head_classes, head_classes_gradient, listing_head_cost,
           expansion<expand_head_classes>},
          {"HeadClassesGrad", 5, 5, infer_head_classes_gradient, nullptr, head_classes_gradient_cost,
           expansion<expand_head_classes_gradient>},
          {"HeadClassesWeightGrad", 6, 6, infer_head_classes_weight_gradient, nullptr, listing_head_cost,
           expansion<expand_head_classes_weight_gradient>}};
}

}  // namespace baton
