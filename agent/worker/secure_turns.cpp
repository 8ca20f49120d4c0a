#include "baton/agent/worker/secure_turns.h"

#include <algorithm>
#include <cmath>

#include "baton/engine/formats/file.h"
#include "baton/protocol/privacy/masked_weights.h"

namespace baton {
namespace {

TurnWeights weights_in(const StageCopy& copy) {
  TurnWeights weights;
  for (const int index : copy.stage_indices()) {
    const Stage& stage = copy.stage(index);
    for (const std::string& name : stage.updated_names())
      (stage.trains(name) ? weights.parameters : weights.statistics)[name] = stage.state().at(name);
  }
  return weights;
}

bool has_only_finite(const TensorMap& state) {
  return std::ranges::all_of(state, [](const auto& entry) {
    if (entry.second.dtype() != DType::f32) return true;
    const Tensor on_host = entry.second.moved_to(nullptr);
    int faults = 0;
    for (const float value : on_host.values<float>()) faults |= std::isfinite(value) ? 0 : 1;
    return faults == 0;
  });
}

void add_result(TaskDone& done, const Order& order, const std::string& name, Tensor value,
                bool is_state = false) {
  done.results.push_back(
      {.sequence = order.sequence, .name = name, .value = std::move(value), .is_state = is_state});
}

}  // namespace

SecureTurns::SecureTurns(const DeviceLimits& limits, const LoadJob& job)
    : limits_(limits),
      run_(job.run),
      member_(limits, job.plan.start.lineage),
      states_(folder_of_run(limits.shares, job.plan.start.lineage) / "turns",
              limits.privacy_secret.derive("turns")) {}

void SecureTurns::adopt(const Plan& plan) {
  is_client_ = std::holds_alternative<ClientRole>(plan.role);
  first_parameters_.clear();
  states_.forget_held();
}

TaskDone SecureTurns::run(RestoreJob job, LoadedStages& stages) {
  states_.resolve(job);
  TaskDone done = stages.run(job);
  if (!is_client_) return done;
  first_parameters_ = weights_in(stages.copy(job.copy)).parameters;
  for (auto& entry : first_parameters_) entry.second = limits_.spool.copy(entry.second);
  return done;
}

TaskDone SecureTurns::keep(const Order& order, StageCopy& copy) {
  const TensorMap all = copy.changing_state();
  TensorMap own;
  for (const std::string& kept : std::get<KeepState>(order.work).names) {
    if (const auto found = all.find(StateKey::parse(kept).name); found != all.end()) own.insert(*found);
  }
  TaskDone done;
  add_result(done, order, kTurnCheck, Tensor::floats({}, {has_only_finite(all) ? 0 : NAN}));
  if (own.empty()) return done;
  const Tensor number = Tensor::integers({}, {states_.keep(order, own)});
  for (const auto& entry : own)
    add_result(done, order, StateKey{entry.first, StateKey::Kind::kept}.text(), number);
  return done;
}

TaskDone SecureTurns::answer(const Order& order, StageCopy& copy) const {
  const auto& step = std::get<SumStep>(order.work);
  TaskDone done;
  const std::string bytes = member_.answer(step, [&](const Masks& masks) {
    TurnWeights weights = weights_in(copy);
    weights.first_parameters = first_parameters_;
    MaskedWeights masked = mask_weights(weights, step, masks, limits_.spool);
    for (const auto& [name, words] : masked.changes)
      add_result(done, order, StateKey{name, StateKey::Kind::masked}.text(), words, true);
    return std::move(masked.hidden);
  });
  add_result(done, order, kSumAnswer, tensor_of_bytes(bytes));
  return done;
}

TaskDone SecureTurns::average(const Order& order, LoadedStages& stages) const {
  TaskDone done;
  for (const auto& [name, mean] : stages.mean_weights(std::get<UploadMean>(order.work).shares))
    add_result(done, order, name, mean, true);
  return done;
}

TaskDone SecureTurns::run(const UploadJob& job, LoadedStages& stages) {
  const Order& order = job.order;
  if (std::holds_alternative<KeepState>(order.work)) return keep(order, stages.copy(order.copy));
  if (is_client_ && std::holds_alternative<SumStep>(order.work))
    return answer(order, stages.copy(order.copy));
  if (!is_client_ && std::holds_alternative<UploadMean>(order.work)) return average(order, stages);
  // The stages that all clients share go into the checkpoint as a snapshot.
  const auto* upload = std::get_if<UploadState>(&order.work);
  if (!is_client_ && upload != nullptr && upload->names.empty()) return {};
  throw error(Code::protocol,
              "it is asked for a client's own weights, though its plan has secure aggregation");
}

}  // namespace baton
