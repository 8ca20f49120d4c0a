#include "baton/orchestrator/coordinator/averager.h"

#include <algorithm>
#include "baton/engine/optim/mean.h"

namespace baton {

Averager::Averager(const Clients& clients, const OptimizerGroups& optimizers, const Deployment& deployment,
                   const Vault& vault)
    : clients_(clients), vault_(vault), is_stale_(clients.members.size()), has_own_(clients.members.size()) {
  for (const StageProgram& stage : deployment.stages) {
    if (!deployment.placement[stage.index].on_clients && !clients.average_all()) continue;
    for (const Output& output : stage.graphs[0].outputs) {
      if (output.updates_state()) weights_[output.name] = common_[output.name] = stage.index;
      if (output.kind != OutputKind::gradient) continue;
      parameters_.insert(output.name);
      for (const std::string& name : optimizers.of(output.name).state_names(output.name))
        (clients.diverge() ? own_ : common_)[name] = stage.index;
      if (clients.exchange && clients.exchange->is_sparse())
        own_[StateKey{output.name, StateKey::Kind::residual}.text()] = stage.index;
    }
  }
  // Whole tensors in the order of their names, each in the chunk where its middle falls.
  double total = 0;
  for (const auto& entry : weights_) total += static_cast<double>(vault.type_of(entry.first)->bytes());
  std::map<int64_t, Names> chunks;
  double before = 0;
  for (const auto& entry : weights_) {
    const auto bytes = static_cast<double>(vault.type_of(entry.first)->bytes());
    chunks[static_cast<int64_t>((before + (bytes / 2)) / (total + 1) * static_cast<double>(clients.chunks))]
        .push_back(entry.first);
    before += bytes;
  }
  for (auto& entry : chunks) chunks_.push_back(std::move(entry.second));
}

std::vector<TensorValue> Averager::loads_for(int client, bool trains) {
  std::vector<TensorValue> loads;
  const auto add = [&](const std::string& name, int stage, const std::string& stored) {
    const auto changed = changed_.find(stored);
    if (const Tensor* value = changed == changed_.end() ? vault_.find(stored) : &changed->second)
      loads.push_back({0, stage, kOncePerStep, name, *value});
  };
  for (const auto& [name, stage] : common_) {
    if (is_stale_[client]) add(name, stage, name);
  }
  for (const auto& [name, stage] : own_) {
    if (trains && !has_own_[client])
      add(name, stage, StateKey{.name = name, .client = clients_.members[client].name}.text());
  }
  is_stale_[client] = trains;
  has_own_[client] = has_own_[client] || trains;
  return loads;
}

Names Averager::step_uploads(int64_t step) const {
  if (!clients_.exchange) return chunks_.empty() ? Names{} : chunks_[(step - 1) % chunks_.size()];
  Names names = keys_of(weights_);
  for (std::string& name : names) name = StateKey{name, StateKey::Kind::change}.text();
  return names;
}

Tensor Averager::checked(const TensorValue& upload, const std::string& name) const {
  const TensorType* type = common_.contains(name) || own_.contains(name) ? vault_.type_of(name) : nullptr;
  Tensor value = type == nullptr ? upload.value : unpack(upload.value, *type);
  if (type == nullptr || value.type() != *type)
    throw error(Code::protocol, "a client uploaded '{}', {}, which does not fit the model", upload.name,
                to_string(value.type()));
  return value;
}

std::vector<TensorValue> Averager::step_mean(const std::vector<Upload>& uploads) const {
  const StateKey::Kind kind = clients_.exchange ? StateKey::Kind::change : StateKey::Kind::value;
  WeightedMean mean;
  for (const Upload& upload : uploads) {
    for (const TensorValue& tensor : upload.tensors) {
      const std::string name = clients_.exchange ? StateKey::parse(tensor.name).name : tensor.name;
      const bool is_gradient = clients_.exchange && parameters_.contains(name);
      mean.add(name, checked(tensor, name), is_gradient ? upload.count : static_cast<double>(upload.samples));
    }
  }
  // The mean of sparse gradients goes back whole, without its zeros.
  Packing packing = clients_.exchange.value_or(Packing{});
  if (packing.is_sparse()) packing = {Packing::Kind::threshold, 0};
  std::vector<TensorValue> means;
  for (const auto& [name, value] : mean.result())
    means.push_back({0, common_.at(name), kOncePerStep, StateKey{name, kind}.text(),
                     parameters_.contains(name) ? pack(value, packing) : value});
  return means;
}

Names Averager::turn_uploads() const {
  Names names = keys_of(common_);
  std::ranges::copy(keys_of(own_), std::back_inserter(names));
  return names;
}

void Averager::end_turn(Upload upload) {
  for (const TensorValue& tensor : upload.tensors) {
    const Tensor value = checked(tensor, tensor.name);
    if (own_.contains(tensor.name))
      changed_[StateKey{.name = tensor.name, .client = clients_.members[upload.client].name}.text()] = value;
    if (common_.contains(tensor.name) && !clients_.diverge()) changed_[tensor.name] = value;
  }
  // In a relay the state is now this client's alone. Clients that share their gradients all end with the
  // same.
  const bool was_shared = clients_.exchange && !turns_.empty();
  if (!clients_.diverge() && !was_shared) is_stale_.assign(is_stale_.size(), true);
  is_stale_[upload.client] = clients_.diverge();
  if (!clients_.diverge()) upload.tensors.clear();
  turns_[upload.client] = std::move(upload);
}

TensorMap Averager::end_round() {
  WeightedMean mean;
  for (const auto& entry : std::exchange(turns_, {})) {
    for (const TensorValue& tensor : entry.second.tensors) {
      if (common_.contains(tensor.name))
        mean.add(tensor.name, checked(tensor, tensor.name), static_cast<double>(entry.second.samples));
    }
    if (clients_.diverge()) is_stale_.assign(is_stale_.size(), true);
  }
  changed_.merge(mean.result());
  return std::exchange(changed_, {});
}

}  // namespace baton
