#include "baton/orchestrator/audit/tap.h"

#include <algorithm>

#include "baton/engine/platform/system.h"
#include "baton/protocol/privacy/secret.h"
#include "baton/protocol/transport/keys.h"

namespace baton {

Names tensors_across(const Objective& objective, int position) {
  const std::vector<Operation>& operations = objective.model.operations;
  std::set<std::string> read;
  for (const Operation& later : std::span(operations).subspan(position))
    read.insert(later.inputs.begin(), later.inputs.end());
  Names crossing;
  for (const Operation& earlier : std::span(operations).first(position)) {
    std::ranges::copy_if(earlier.outputs, std::back_inserter(crossing),
                         [&](const std::string& name) { return !name.empty() && read.contains(name); });
  }
  return crossing;
}

Tap::Tap(Objective objective, Options options)
    : objective_(std::move(objective)),
      options_(std::move(options)),
      backend_(make_backend("cpu", available_cores())) {
  Model& model = objective_.model;
  load_weights_if_room(model);
  for (auto& [name, weight] : model.weights) {
    if (weight.role == Role::parameter) weight.role = Role::frozen;
  }
  for (Loss& loss : objective_.losses) loss.is_cached = false;
  stage_.emplace(*backend_,
                 StageOptions{.secret = SecretStream(Secret::from(random_bytes(sizeof(Secret)))).word(),
                              .fetched = references_among(model.state())});
  for (const auto& [name, value] : model.state()) stage_->restore(name, value);
}

TensorMap Tap::run_message(std::span<const int64_t> rows) {
  const int64_t samples = std::ssize(rows);
  if (!graphs_.contains(samples))
    graphs_[samples] = stage_->add_graph(objective_.build_tap(samples, options_.tensors));
  TensorMap inputs;
  for (const Field& field : objective_.data.fields) inputs[field.name] = field.gather(rows);
  for (const Loss& loss : objective_.losses)
    inputs[scale_input(loss)] =
        loss_scale(loss.weight, static_cast<double>(options_.batch_size * loss.items_per_sample));
  ++step_;
  TensorMap results;
  for (const Pass pass : {Pass::prepare, Pass::forward, Pass::backward, Pass::finish}) {
    const int micro_batch = pass == Pass::forward || pass == Pass::backward ? 0 : kOncePerStep;
    for (const auto& [output, value, is_borrowed] :
         stage_->run({graphs_[samples], step_, pass, micro_batch}, inputs)) {
      const bool is_error = std::ranges::count(options_.tensors, output.name) == 0;
      const Packing& packing = is_error ? options_.codecs.gradients : options_.codecs.activations;
      results[output.name] = unpack(pack(value, packing), value.type());
    }
  }
  return results;
}

TensorMap Tap::at(std::span<const int64_t> rows) {
  TensorMap whole;
  for (int64_t first = 0; first < std::ssize(rows); first += options_.message_samples) {
    const int64_t count = std::min(options_.message_samples, std::ssize(rows) - first);
    for (const auto& [name, part] : run_message(rows.subspan(first, count))) {
      Shape shape = part.shape();
      shape[0] = std::ssize(rows);
      if (!whole.contains(name)) whole[name] = Tensor({DType::f32, shape});
      whole[name].rows(first, count).assign(part);
    }
  }
  return whole;
}

}  // namespace baton
