#include "baton/orchestrator/coordinator/modes/client_states.h"

#include <algorithm>

#include "baton/engine/base/reference.h"
#include "baton/protocol/messages/state_key.h"

namespace baton {
namespace {

std::string change_key(const std::string& name) { return StateKey{name, StateKey::Kind::change}.text(); }

Tensor zeros_of(const TensorType& type) {
  if (type.dtype != DType::f32) return Tensor::zeros(type);
  return computed_floats(type.shape,
                         [](int64_t /*first*/, std::span<float> out) { std::ranges::fill(out, 0.0F); });
}

}  // namespace

ClientStates::ClientStates(const ModeContext& context)
    : clients_(*context.run.experiment().clients),
      state_(context.run.state),
      holdings_(clients_.members.size()) {
  const OptimizerGroups& optimizers = context.run.placing->segment().phase->training.optimizers;
  for (const StageProgram& stage : context.deployment->stages) {
    // A server's stage that all clients share keeps its state there.
    if (!context.deployment->placement[stage.index].on_clients && !clients_.average_all()) continue;
    for (const Output& output : stage.graphs[0].outputs) {
      if (!output.updates_state()) continue;
      weights_[output.name] = common_[output.name] = stage.index;
      changes_[change_key(output.name)] = output.name;
      if (output.kind != OutputKind::gradient) continue;
      parameters_.insert(output.name);
      Homes& slots = clients_.diverge() ? own_ : common_;
      for (const std::string& slot : optimizers.of(output.name).state_names(output.name))
        slots[slot] = stage.index;
      if (clients_.exchange && clients_.exchange->is_sparse())
        own_[StateKey{output.name, StateKey::Kind::residual}.text()] = stage.index;
    }
  }
  std::map<std::string, double> bytes;
  for (const auto& [name, stage] : weights_) bytes[name] = static_cast<double>(state_.type_of(name)->bytes());
  chunks_ = divide_into_chunks(bytes, clients_.chunks);
}

std::string ClientStates::own_key(const std::string& name, int client) const {
  return StateKey{.name = name, .client = clients_.members[client].name}.text();
}

std::vector<TensorValue> ClientStates::loads_for(int client, bool trains) {
  Holding& holding = holdings_[client];
  std::vector<TensorValue> loads;
  const auto add = [&](const std::string& name, int stage, const std::string& key) {
    const auto changed = changed_.find(key);
    const Tensor* value = changed == changed_.end() ? state_.find(key) : &changed->second;
    // An optimizer has no state before its first update, which is the same as having zeros.
    if (value != nullptr) {
      loads.push_back({.stage = stage, .name = name, .value = *value, .is_state = true});
    } else if (holding.has_leftovers) {
      loads.push_back(
          {.stage = stage, .name = name, .value = zeros_of(*state_.type_of(name)), .is_state = true});
    }
  };
  if (!holding.has_common) {
    for (const auto& [name, stage] : common_) add(name, stage, name);
  }
  if (trains && !holding.has_own) {
    for (const auto& [name, stage] : own_) add(name, stage, own_key(name, client));
    holding.has_own = true;
  }
  // Training takes its weights away from the common ones, and an evaluation leaves them.
  holding.has_common = !trains;
  if (trains) holding.has_leftovers = false;
  return loads;
}

void ClientStates::distrust(int client) {
  holdings_[client] = {.has_common = false, .has_own = false, .has_leftovers = true};
}

void ClientStates::restart(int client) {
  Holding& holding = holdings_[client];
  if (has_ended_a_turn_) holding.has_common = false;
  holding.has_own = false;
}

void ClientStates::mark_all_stale() {
  for (Holding& holding : holdings_) holding.has_common = false;
}

bool ClientStates::is_upload(const std::string& name) const {
  return common_.contains(name) || own_.contains(name) || (clients_.exchange && changes_.contains(name));
}

std::optional<std::string> ClientStates::objection(const TensorValue& upload) const {
  // A change may be packed, so its type shows only when it is averaged.
  if (changes_.contains(upload.name) || *state_.type_of(upload.name) == upload.value.type())
    return std::nullopt;
  return fmt::format("it uploaded '{}', {}, which does not fit the model", upload.name,
                     to_string(upload.value.type()));
}

std::optional<std::pair<std::string, int>> ClientStates::find_missing(const std::vector<TensorValue>& tensors,
                                                                      const Names& asked) const {
  std::set<std::string_view> arrived;
  for (const TensorValue& tensor : tensors) arrived.insert(tensor.name);
  for (const std::string& name : asked) {
    const auto change = changes_.find(name);
    const auto weight = weights_.find(change == changes_.end() ? name : change->second);
    if (weight != weights_.end() && !arrived.contains(name)) return std::pair{name, weight->second};
  }
  return std::nullopt;
}

Names ClientStates::step_uploads(int64_t step) const {
  if (clients_.exchange) return keys_of(changes_);
  return chunks_.empty() ? Names{} : chunks_[(step - 1) % chunks_.size()];
}

work::Average ClientStates::step_average(const std::vector<Upload>& uploads, double step_weight) const {
  // The mean of sparse gradients goes back whole, without its zeros.
  Packing packing = clients_.exchange.value_or(Packing{});
  if (packing.is_sparse()) packing = {Packing::Kind::threshold, 0};
  work::Average average;
  for (const Upload& upload : uploads) {
    for (const TensorValue& tensor : upload.tensors) {
      const auto change = changes_.find(tensor.name);
      const std::string& name = change == changes_.end() ? tensor.name : change->second;
      const bool is_gradient = change != changes_.end() && parameters_.contains(name);
      work::Average::Entry& entry = average.entries[name];
      entry.type = *state_.type_of(name);
      if (is_gradient) {
        entry.packing = packing;
        entry.factor = step_weight;
      }
      entry.parts.push_back({.client = clients_.members[upload.client].name,
                             .value = tensor.value,
                             .weight = is_gradient ? upload.count : static_cast<double>(upload.samples)});
    }
  }
  return average;
}

std::vector<TensorValue> ClientStates::addressed(const TensorMap& means) const {
  std::vector<TensorValue> tensors;
  for (const auto& [name, value] : means)
    tensors.push_back({.stage = common_.at(name),
                       .name = clients_.exchange ? change_key(name) : name,
                       .value = value,
                       .is_state = true});
  return tensors;
}

Names ClientStates::turn_uploads() const {
  Names names = keys_of(common_);
  std::ranges::copy(keys_of(own_), std::back_inserter(names));
  return names;
}

void ClientStates::end_turn(Upload upload) {
  has_ended_a_turn_ = true;
  for (const TensorValue& tensor : upload.tensors) {
    if (own_.contains(tensor.name)) changed_[own_key(tensor.name, upload.client)] = tensor.value;
    if (common_.contains(tensor.name) && !clients_.diverge()) changed_[tensor.name] = tensor.value;
  }
  if (!clients_.diverge()) {
    // In a relay the current state is now this client's alone. Clients that share their gradients all end
    // with the same, so a later one does not outdate those before it.
    const bool matches_earlier_turns = clients_.exchange && !turns_.empty();
    if (!matches_earlier_turns) mark_all_stale();
    holdings_[upload.client].has_common = true;
    upload.tensors.clear();
  }
  turns_[upload.client] = std::move(upload);
}

work::Average ClientStates::round_average() const {
  work::Average average;
  for (const auto& [client, upload] : turns_) {
    for (const TensorValue& tensor : upload.tensors) {
      if (!common_.contains(tensor.name)) continue;
      work::Average::Entry& entry = average.entries[tensor.name];
      entry.type = tensor.value.type();
      entry.parts.push_back({.client = clients_.members[client].name,
                             .value = tensor.value,
                             .weight = static_cast<double>(upload.samples)});
    }
  }
  return average;
}

TensorMap ClientStates::end_round(TensorMap means) {
  if (clients_.diverge()) mark_all_stale();
  turns_.clear();
  TensorMap changed = std::move(changed_);
  changed_.clear();
  changed.merge(means);
  return changed;
}

}  // namespace baton
