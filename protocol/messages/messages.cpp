#include "baton/protocol/messages/messages.h"

#include "baton/engine/graph/cut_name.h"

namespace baton {

Packing LinkCodecs::packing_for(std::string_view name) const {
  const std::optional<CutName> cut = CutName::parse(name);
  if (cut && cut->kind == CutName::Kind::activation) return activations;
  if (cut && cut->kind == CutName::Kind::error) return gradients;
  return {};
}

std::optional<Packing> Plan::exchange() const {
  if (const auto* client = std::get_if<ClientRole>(&role)) return client->exchange;
  if (const auto* server = std::get_if<ServerRole>(&role)) return server->exchange;
  return std::nullopt;
}

int Plan::versions() const {
  const auto* pipeline = std::get_if<PipelineRole>(&role);
  return pipeline != nullptr ? pipeline->versions : 1;
}

bool Plan::keeps_copies() const {
  const auto* pipeline = std::get_if<PipelineRole>(&role);
  return pipeline != nullptr && pipeline->keeps_copies;
}

const Update* Order::update() const {
  if (const auto* mean = std::get_if<ApplyMean>(&work)) return &mean->update;
  const auto* batch = std::get_if<RunBatch>(&work);
  return batch != nullptr && batch->update ? &*batch->update : nullptr;
}

void count_crossing(Crossings& crossings, const Party& to, const Message& message) {
  const auto count = [&](const std::string& name, const Tensor& value) {
    crossings[{to, name}] += {.tensors = 1, .bytes = std::ssize(value.bytes())};
  };
  if (const auto* weight = std::get_if<Weight>(&message)) count(weight->name, weight->value);
  if (const auto* tensor = std::get_if<TensorValue>(&message)) count(tensor->name, tensor->value);
}

}  // namespace baton
