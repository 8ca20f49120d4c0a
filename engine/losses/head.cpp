#include "baton/engine/losses/head.h"

#include "baton/engine/graph/precision.h"
#include "baton/engine/losses/items.h"
#include "baton/engine/losses/soft_targets.h"

namespace baton {
namespace {

/// The factors of the product that gives some logits.
struct HeadFactors {
  Value hidden;
  Value weight;
  Attributes attributes;
};

std::optional<HeadFactors> find_head(const Loss& loss, const Value& scores, const TensorName& name) {
  if (loss.classes < kManyClasses) return std::nullopt;
  Builder& builder = scores.builder();
  Value logits = scores;
  while (const Node* renaming = logits.made_by("Reshape")) logits = {builder, renaming->inputs[0]};
  const Node* product = logits.made_by("MatMul");
  // At another position the weight might be on another device than the term.
  if (product == nullptr || logits.rank() != 2 || logits.dim(1) != scores.dim(-1) ||
      product->position != name.position || product->attributes.flag("transpose_a") ||
      !product->attributes.flag("transpose_b") || !is_state(builder.graph().tensors[product->inputs[1]].role))
    return std::nullopt;
  HeadFactors head{.hidden = {builder, product->inputs[0]}, .weight = {builder, product->inputs[1]}};
  if (product->attributes.flag(kBf16)) head.attributes.set(kBf16, int64_t{1});
  return head;
}

HeadResults cross_entropy_head(const Loss& loss, const LossInputs& inputs, bool trains) {
  const auto& options = std::get<CrossEntropyOptions>(loss.options);
  if (!loss.takes_labels || options.label_smoothing > 0 || loss.class_axis != inputs.prediction.rank() - 1)
    return {};
  std::optional<HeadFactors> head = find_head(loss, inputs.prediction, loss.prediction);
  if (!head) return {};
  head->attributes.set("ignore", loss.skipped_value);
  if (!trains) head->attributes.set("top", options.scored_top);
  const Values outputs =
      head->hidden.builder().add(trains ? "HeadLoss" : "HeadScores",
                                 {head->hidden, head->weight, as_labels(inputs.target[0])}, head->attributes);
  if (trains) return {.values = outputs[0]};
  return {.values = outputs[0], .answers = outputs[1], .in_top = outputs[2]};
}

/// Adds HeadTop, or with `classes` HeadClasses.
Values add_listing_head(const Loss& loss, HeadFactors head, const Value& items, const Value& classes) {
  const auto& options = std::get<KdOptions>(loss.options);
  const int64_t rows = head.hidden.dim(0);
  Builder& builder = head.hidden.builder();
  head.attributes.set("ignore", int64_t{1});
  head.attributes.set("classes", loss.classes);
  head.attributes.set("top", options.top_k);
  Values inputs = {
      options.temperature == 1 ? head.hidden : head.hidden / options.temperature, head.weight,
      items ? ops::cast(skipped_items(loss, items, {rows}), DType::i64) : ops::integers(builder, Ints(rows))};
  if (classes) inputs.push_back(ops::reshape(classes, {rows, options.top_k}));
  return builder.add(classes ? "HeadClasses" : "HeadTop", inputs, head.attributes);
}

/// From a row for each item, to the axes that the logits have.
Value with_items_of(const Value& logits, const Value& rows) {
  Shape shape = logits.shape();
  shape.back() = rows.dim(1);
  return ops::reshape(rows, shape);
}

}  // namespace

HeadResults chunked_head(const Loss& loss, const LossInputs& inputs, bool trains) {
  if (loss.kind == Loss::Kind::cross_entropy) return cross_entropy_head(loss, inputs, trains);
  if (loss.kind != Loss::Kind::kd || std::get<KdOptions>(loss.options).top_k == 0) return {};
  std::optional<HeadFactors> head = find_head(loss, inputs.prediction, loss.prediction);
  if (!head) return {};
  head->attributes.set("trains", int64_t{trains});
  const Values outputs =
      add_listing_head(loss, *head, inputs.items, top_classes(loss, inputs.target).classes);
  return {.values = with_items_of(inputs.prediction, outputs[0]), .answers = outputs[1]};
}

bool trains_head(const Loss& loss, const LossInputs& inputs) {
  const std::optional<HeadFactors> head = find_head(loss, inputs.prediction, loss.prediction);
  return head && head->weight.info().role == Role::parameter;
}

Values chunked_top(const Loss& loss, const Value& logits, const Value& items) {
  const std::optional<HeadFactors> head = find_head(loss, logits, loss.targets[0].tensor);
  if (!head) return {};
  const Values outputs = add_listing_head(loss, *head, items, {});
  return {with_items_of(logits, outputs[0]), with_items_of(logits, outputs[1])};
}

}  // namespace baton
