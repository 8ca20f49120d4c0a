#include "baton/engine/losses/head.h"

#include "baton/engine/losses/items.h"

namespace baton {

Values chunked_head(const Loss& loss, const LossInputs& inputs, bool trains) {
  // With fewer, the logits are small, and one product is faster than its chunks.
  constexpr int64_t kLeastClasses = 2048;
  const auto* options = std::get_if<CrossEntropyOptions>(&loss.options);
  if (options == nullptr || !loss.takes_labels || loss.classes < kLeastClasses ||
      options->label_smoothing > 0 || options->class_axis != inputs.prediction.rank() - 1)
    return {};
  Builder& builder = inputs.prediction.builder();
  Value logits = inputs.prediction;
  while (const Node* renaming = logits.made_by("Reshape")) logits = {builder, renaming->inputs[0]};
  const Node* product = logits.made_by("MatMul");
  // At another position the weight might be on another device than the term.
  if (product == nullptr || logits.rank() != 2 || logits.dim(1) != loss.classes ||
      product->position != loss.prediction.position || product->attributes.flag("transpose_a") ||
      !product->attributes.flag("transpose_b") || !is_state(builder.graph().tensors[product->inputs[1]].role))
    return {};
  Attributes attributes{{"ignore", loss.skipped_value}};
  if (product->attributes.flag(kBf16)) attributes.set(kBf16, int64_t{1});
  if (!trains) attributes.set("top", options->scored_top);
  return builder.add(
      trains ? "HeadLoss" : "HeadScores",
      {{builder, product->inputs[0]}, {builder, product->inputs[1]}, as_labels(inputs.target[0])},
      attributes);
}

}  // namespace baton
