#include "baton/orchestrator/checkpoints/vault.h"

#include <algorithm>
#include "baton/engine/base/checksum.h"

namespace baton {

Vault::Vault(const Experiment& experiment, const Checkpoint& start)
    : model_(experiment.objective.model), newest_(start) {
  for (const auto& [name, weight] : model_.weights) {
    if (weight.role != Role::parameter && weight.role != Role::statistic) continue;
    if (newest_.state.try_emplace(name, weight.value).second && start.step > 0)
      throw error(Code::data, "the checkpoint of step {} lacks '{}'", start.step, name);
    types_[name] = types_[StateKey{name, StateKey::Kind::residual}.text()] =
        types_[StateKey{name, StateKey::Kind::best}.text()] = weight.value.type();
    for (const Phase& phase : experiment.phases) {
      const Names kept = phase.training.optimizers.of(name).state_names(name);
      for (const std::string& slot : kept)
        types_.try_emplace(slot, slot == kept.back() ? TensorType{DType::i64} : weight.value.type());
    }
  }
  for (const std::string& name : keys_of(types_))
    types_[StateKey{name, StateKey::Kind::kept}.text()] = {DType::i64};
  types_[kWatchedSteps] = {DType::i64, {3}};
  types_[kWatchedScores] = {DType::f32, {2}};
  for (const auto& [name, value] : start.state) {
    if (const TensorType* type = type_of(name); type != nullptr && *type == value.type()) continue;
    throw error(Code::data, "the checkpoint of step {} has '{}', {}, which does not fit the model",
                start.step, name, to_string(value.type()));
  }
}

const TensorType* Vault::type_of(const std::string& name) const {
  auto found = types_.find(name);
  if (found == types_.end()) {
    const StateKey key = StateKey::parse(name);
    found = types_.find(StateKey{key.name, key.kind}.text());
  }
  return found == types_.end() ? nullptr : &found->second;
}

const Tensor* Vault::find(const std::string& name) const {
  if (is_kept(name)) return nullptr;
  if (const auto found = newest_.state.find(name); found != newest_.state.end()) return &found->second;
  const auto found = model_.weights.find(name);
  return found != model_.weights.end() && found->second.role == Role::frozen ? &found->second.value : nullptr;
}

std::map<std::string, uint64_t> Vault::checksums(const std::vector<StageProgram>& stages,
                                                 const OptimizerGroups& optimizers) {
  std::set<std::string> names;
  for (const StageProgram& stage : stages) {
    for (const Graph& graph : stage.graphs) {
      names.merge(state_names(graph));
      for (const Output& output : graph.outputs) {
        if (output.kind == OutputKind::gradient)
          std::ranges::copy(optimizers.of(output.name).state_names(output.name),
                            std::inserter(names, names.end()));
      }
    }
  }
  std::map<std::string, uint64_t> sums;
  for (const std::string& name : names) {
    if (is_kept(name))
      sums[name] =
          static_cast<uint64_t>(find(StateKey{name, StateKey::Kind::kept}.text())->values<int64_t>()[0]);
    const Tensor* tensor = find(name);
    if (tensor == nullptr) continue;
    if (!checksums_.contains(name)) checksums_[name] = Checksum().add(*tensor).value();
    sums[name] = checksums_[name];
  }
  return sums;
}

void Vault::forget_optimizer_state() {
  std::erase_if(newest_.state, [&](const auto& entry) {
    const StateKey key = StateKey::parse(entry.first);
    return !model_.weights.contains(key.kind == StateKey::Kind::kept ? key.name : entry.first);
  });
}

void Vault::expect(int64_t step, int64_t sequence, const Names& devices) {
  Open& open = open_[step] = {sequence};
  for (const std::string& device : devices) open.shares[device];
}

Vault::Share* Vault::share_of(const std::string& device, int64_t step) {
  const auto open = open_.find(step);
  return open != open_.end() && open->second.shares.contains(device) ? &open->second.shares[device] : nullptr;
}

void Vault::add(const std::string& device, const Weight& weight) {
  Share* share = share_of(device, weight.step);
  const auto type = types_.find(weight.name);
  if (share != nullptr && type != types_.end() && type->second == weight.value.type())
    share->tensors.emplace(weight.name, weight.value);
}

void Vault::add(const std::string& device, const Snapshot& snapshot) {
  if (Share* share = share_of(device, snapshot.step)) share->announced = snapshot.tensors;
}

void Vault::contribute(int64_t step, TensorMap tensors) {
  const int64_t count = std::ssize(tensors);
  open_.at(step).shares[""] = {std::move(tensors), count};
}

bool Vault::has_share(const std::string& device) const {
  if (open_.empty()) return false;
  const std::map<std::string, Share>& shares = open_.begin()->second.shares;
  return shares.contains(device) && shares.at(device).is_whole();
}

bool Vault::settle(int64_t done) {
  const auto is_whole = [](const auto& entry) { return entry.second.is_whole(); };
  for (auto open = open_.rbegin(); open != open_.rend(); ++open) {
    if (open->second.sequence >= done || !std::ranges::all_of(open->second.shares, is_whole)) continue;
    newest_.step = open->first;
    for (const auto& entry : open->second.shares) {
      for (const auto& [name, value] : entry.second.tensors) put(name, value);
    }
    open_.erase(open_.begin(), open.base());
    return true;
  }
  return false;
}

}  // namespace baton
