#include "baton/engine/losses/own_losses.h"

#include "baton/engine/losses/items.h"

namespace baton {

void read_file_loss(Loss& loss, Setting& /*setting*/, Names& keys) {
  loss.options = FileLossOptions{};
  keys.insert(keys.end(), {"file", "inputs"});
}

void fit_own_loss(Loss& loss, const TensorType& values, const TensorType& samples) {
  loss.items_per_sample = 1;
  const bool is_by_sample =
      !values.shape.empty() && values.shape[0] == samples.shape[0] && values.elements() == samples.shape[0];
  loss.has_one_value = !is_by_sample && values.elements() == 1;
  if (values.dtype != DType::f32 || (!is_by_sample && !loss.has_one_value))
    throw error(Code::shape, "a loss must be one float, or one for each sample, but {} sample(s) give {}",
                samples.shape[0], to_string(values))
        .hint("take the mean over the other axes");
}

Value own_loss_sum(const Loss& loss, const LossInputs& inputs) {
  const auto* from_file = std::get_if<FileLossOptions>(&loss.options);
  const Value values = from_file == nullptr ? inputs.prediction : from_file->apply(inputs.operands);
  Builder& builder = values.builder();
  const int64_t samples = builder.graph().lanes.at(builder.cursor().lane).samples;
  BATON_CHECK(values.elements() == 1 || values.elements() == samples);
  return values.elements() == 1 ? sum_of_all(values) * static_cast<double>(samples) : sum_of_all(values);
}

}  // namespace baton
