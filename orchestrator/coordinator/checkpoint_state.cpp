#include "baton/orchestrator/coordinator/checkpoint_state.h"

#include <algorithm>

#include "baton/engine/formats/narrow_weights.h"
#include "baton/protocol/messages/state_key.h"

namespace baton {
namespace {

std::string kept_key(const std::string& name) { return StateKey{name, StateKey::Kind::kept}.text(); }

}  // namespace

CheckpointState::CheckpointState(const Experiment& experiment, const Checkpoint& start)
    : model_(experiment.objective.model), newest_(start) {
  for (const auto& [name, weight] : model_.weights) {
    if (weight.role == Role::frozen) frozen_[name] = stored_form(weight.value);
    if (weight.role != Role::parameter && weight.role != Role::statistic) continue;
    const bool was_missing = newest_.state.try_emplace(name, weight.value).second;
    if (was_missing && start.step > 0)
      throw error(Code::data, "the checkpoint of step {} lacks '{}'", start.step, name);
    for (const auto kind : {StateKey::Kind::value, StateKey::Kind::residual, StateKey::Kind::best})
      types_[StateKey{name, kind}.text()] = weight.value.type();
    for (const Phase& phase : experiment.phases) {
      // An optimizer's last slot counts the updates. The others have the parameter's type.
      const Names slots = phase.training.optimizers.of(name).state_names(name);
      for (const std::string& slot : slots)
        types_.try_emplace(slot, slot == slots.back() ? TensorType{DType::i64} : weight.value.type());
    }
  }
  for (const std::string& name : keys_of(types_)) types_[kept_key(name)] = {DType::i64};
  types_[kWatchedSteps] = {DType::i64, {3}};
  types_[kWatchedScores] = {DType::f32, {2}};
  types_[kWatchedData] = {DType::i64};

  for (const auto& [name, value] : start.state) {
    // An aggregator checks its own state.
    if (experiment.clients && StateKey::parse(name).kind == StateKey::Kind::server) continue;
    const TensorType* type = type_of(name);
    if (type == nullptr || *type != value.type()) {
      throw error(Code::data, "the checkpoint of step {} has '{}', {}, which does not fit the model",
                  start.step, name, to_string(value.type()));
    }
  }
}

const TensorType* CheckpointState::type_of(const std::string& name) const {
  auto found = types_.find(name);
  if (found == types_.end()) {
    // A client's own copy has the type of the common one.
    StateKey common = StateKey::parse(name);
    common.client.clear();
    found = types_.find(common.text());
  }
  return found == types_.end() ? nullptr : &found->second;
}

bool CheckpointState::is_kept(const std::string& name) const {
  return newest_.state.contains(kept_key(name));
}

const Tensor* CheckpointState::find(const std::string& name) const {
  if (is_kept(name)) return nullptr;
  if (const auto trained = newest_.state.find(name); trained != newest_.state.end()) return &trained->second;
  const auto weight = frozen_.find(name);
  return weight == frozen_.end() ? nullptr : &weight->second;
}

void CheckpointState::put(const std::string& name, Tensor value) {
  newest_.state[name] = std::move(value);
  checksums_.erase(name);
}

void CheckpointState::forget_optimizer_state() {
  std::erase_if(newest_.state, [&](const auto& entry) {
    const StateKey key = StateKey::parse(entry.first);
    const bool stands_for_a_weight = key.kind == StateKey::Kind::kept && model_.weights.contains(key.name);
    return !model_.weights.contains(entry.first) && !stands_for_a_weight;
  });
}

TensorMap CheckpointState::unhashed(const std::set<std::string>& names) const {
  TensorMap tensors;
  for (const std::string& name : names) {
    const Tensor* tensor = find(name);
    if (tensor != nullptr && !checksums_.contains(name)) tensors[name] = *tensor;
  }
  return tensors;
}

void CheckpointState::remember_checksums(const std::map<std::string, uint64_t>& checksums) {
  checksums_.insert(checksums.begin(), checksums.end());
}

std::map<std::string, uint64_t> CheckpointState::checksums(const std::set<std::string>& names) const {
  std::map<std::string, uint64_t> sums;
  for (const std::string& name : names) {
    if (is_kept(name)) {
      sums[name] = static_cast<uint64_t>(newest_.state.at(kept_key(name)).values<int64_t>()[0]);
    } else if (find(name) != nullptr) {
      sums[name] = checksums_.at(name);
    }
  }
  return sums;
}

void CheckpointState::expect(int64_t step, int64_t item, const Names& devices) {
  Expected& expected = expected_[step] = {.item = item};
  for (const std::string& device : devices) expected.shares[Party::device(device)] = {};
}

CheckpointState::Share* CheckpointState::share_of(const std::string& device, int64_t step) {
  const auto expected = expected_.find(step);
  if (expected == expected_.end()) return nullptr;
  const auto share = expected->second.shares.find(Party::device(device));
  return share == expected->second.shares.end() ? nullptr : &share->second;
}

void CheckpointState::add(const std::string& device, const Weight& weight) {
  Share* share = share_of(device, weight.step);
  const auto type = types_.find(weight.name);
  if (share == nullptr || type == types_.end()) return;
  const std::pair key{weight.name, weight.place ? weight.place->offset : 0};
  Weight piece = weight;
  if (weight.is_held) {
    const auto begun = begun_.find(Party::device(device));
    if (begun == begun_.end() || !begun->second.contains(key)) return;
    piece = begun->second.at(key);
    if (piece.checksum != weight.checksum) return;
  }
  share->pieces.emplace(key, piece);
  const std::optional<Tensor> whole = share->arriving[piece.name].add(piece);
  if (whole && whole->type() == type->second) share->tensors.emplace(piece.name, *whole);
}

void CheckpointState::add(const std::string& device, const Snapshot& snapshot) {
  if (Share* share = share_of(device, snapshot.step)) share->announced = snapshot.tensors;
}

void CheckpointState::contribute(int64_t step, TensorMap tensors) {
  const int64_t count = std::ssize(tensors);
  expected_.at(step).shares[Party::orchestrator()] = {.tensors = std::move(tensors), .announced = count};
}

void CheckpointState::settle(int64_t done) {
  const auto is_whole = [](const auto& entry) { return entry.second.is_whole(); };
  for (auto latest = expected_.rbegin(); latest != expected_.rend(); ++latest) {
    const auto& [step, snapshot] = *latest;
    // A checkpoint must not be ahead of the log, so its step has to be reported first.
    if (snapshot.item >= done || !std::ranges::all_of(snapshot.shares, is_whole)) continue;
    newest_.step = step;
    for (const auto& [party, share] : snapshot.shares) {
      for (const auto& [name, value] : share.tensors) put(name, value);
    }
    if (step >= begun_step_) begun_.clear();
    expected_.erase(expected_.begin(), latest.base());
    return;
  }
}

void CheckpointState::abandon() {
  if (expected_.empty()) return;
  auto& [step, oldest] = *expected_.begin();
  for (auto& [party, share] : oldest.shares) {
    if (share.pieces.empty()) continue;
    if (step != begun_step_) begun_.clear();
    begun_step_ = step;
    for (auto& [key, piece] : share.pieces) begun_[party].insert_or_assign(key, std::move(piece));
  }
  expected_.clear();
}

BrokenUpload CheckpointState::broken_upload(const std::string& device) const {
  BrokenUpload upload{.step = begun_step_};
  if (const auto held = begun_.find(Party::device(device)); held != begun_.end()) {
    for (const auto& entry : held->second) upload.checksums.push_back(entry.second.checksum);
  }
  return upload;
}

bool CheckpointState::covers(int64_t step) const {
  return newest_.step >= step || (!expected_.empty() && expected_.rbegin()->first >= step);
}

bool CheckpointState::has_share(const std::string& device) const {
  if (expected_.empty()) return false;
  const std::map<Party, Share>& shares = expected_.begin()->second.shares;
  const auto share = shares.find(Party::device(device));
  return share != shares.end() && share->second.is_whole();
}

void CheckpointState::check_invariants() const {
  BATON_CHECK(expected_.empty() || expected_.begin()->first > newest_.step);
}

std::set<std::string> start_names(std::span<const StageProgram> stages, const OptimizerGroups& optimizers) {
  std::set<std::string> names;
  for (const StageProgram& stage : stages) {
    for (const Graph& graph : stage.graphs) {
      names.merge(state_names(graph));
      for (const Output& output : graph.outputs) {
        if (output.kind != OutputKind::gradient) continue;
        const Names slots = optimizers.of(output.name).state_names(output.name);
        names.insert(slots.begin(), slots.end());
      }
    }
  }
  return names;
}

}  // namespace baton
