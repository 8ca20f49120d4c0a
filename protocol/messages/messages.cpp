#include "baton/protocol/messages/messages.h"

#include <algorithm>
#include "baton/engine/graph/cut_name.h"
#include "baton/engine/graph/deal.h"

namespace baton {

Packing LinkCodecs::packing_for(std::string_view name) const {
  const std::optional<CutName> cut = CutName::parse(name);
  if (cut && cut->kind == CutName::Kind::activation) return activations;
  if (cut && cut->kind == CutName::Kind::error) return gradients;
  return {};
}

Names Replicas::takers_of(const std::vector<Lane>& lanes, int micro_batch) const {
  if (!are_several() || micro_batch == kOncePerStep) return devices;
  return {devices.at(Deal(lanes, speeds).portion_of(micro_batch).replica)};
}

std::map<std::string, TensorType> StageProgram::stored_frozen_types() const {
  std::map<std::string, TensorType> types;
  for (const Graph& graph : graphs) {
    for (const TensorInfo& tensor : graph.tensors) {
      if (tensor.role != Role::frozen) continue;
      const auto narrow = narrow_weights.find(tensor.name);
      types[tensor.name] = {narrow == narrow_weights.end() ? tensor.type.dtype : narrow->second,
                            tensor.type.shape};
    }
  }
  return types;
}

bool Plan::is_for(const std::string& device) const {
  const auto names_it = [&](const StageProgram& stage) {
    return replicas.at(stage.index).devices.at(stage.replica) == device;
  };
  int64_t named = 0;
  for (const Replicas& stage : replicas) named += std::ranges::count(stage.devices, device);
  return named == std::ssize(stages) && std::ranges::all_of(stages, names_it);
}

std::optional<Packing> Plan::exchange() const {
  if (const auto* client = std::get_if<ClientRole>(&role)) return client->exchange;
  if (const auto* server = std::get_if<ServerRole>(&role)) return server->exchange;
  return std::nullopt;
}

bool Plan::shares_means() const {
  const auto* client = std::get_if<ClientRole>(&role);
  return client != nullptr && client->exchange && client->shares_means;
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
    crossings[{to, name}] += {.tensors = 1, .bytes = static_cast<int64_t>(value.type().bytes())};
  };
  if (const auto* weight = std::get_if<Weight>(&message)) {
    count(weight->name, weight->value);
    // A tensor counts once, however many pieces it has.
    if (weight->place && weight->place->offset > 0) --crossings[{to, weight->name}].tensors;
  }
  if (const auto* tensor = std::get_if<TensorValue>(&message)) count(tensor->name, tensor->value);
  if (const auto* file = std::get_if<SiteFile>(&message)) count(kFinalModel, file->content);
}

}  // namespace baton
