#include "baton/orchestrator/coordinator/early_stopping.h"

#include <algorithm>
#include <cmath>

#include "baton/engine/base/checksum.h"
#include "baton/protocol/messages/state_key.h"

namespace baton {
namespace {

Names trained_weights(const Experiment& experiment) {
  Names names;
  for (const auto& [name, weight] : experiment.objective.model.weights) {
    if (weight.role == Role::parameter || weight.role == Role::statistic) names.push_back(name);
  }
  return names;
}

std::string best_key(const std::string& name) { return StateKey{name, StateKey::Kind::best}.text(); }

int64_t checksum_of_owned_data(const Experiment& experiment) {
  Checksum sum;
  for (const OwnedBlock& owned : experiment.owned) sum.add(std::to_string(owned.checksum));
  return static_cast<int64_t>(sum.value());
}

}  // namespace

EarlyStopping::EarlyStopping(const RunSchedule& schedule, CheckpointState& state)
    : schedule_(schedule), state_(state) {
  const std::optional<Watch>& watch = schedule.experiment().watch;
  if (!watch || schedule.purpose() != RunSchedule::Purpose::training) return;
  watch_ = &*watch;
  const Tensor* steps = state.find(kWatchedSteps);
  const int64_t first_unjudged = steps == nullptr ? 0 : steps->values<int64_t>()[0] + 1;
  awaited_step_ = schedule.next_evaluated_step(std::max(state.newest().step, first_unjudged));
}

void EarlyStopping::note(const EvaluationReport& report) {
  if (report.source != kValidation || !awaits(report.step)) return;
  const std::map<std::string, double> figures = report.models.at(report.main).figures();
  if (!figures.contains(watch_->score))
    throw error(Code::data, "the validation data has too few classes to give the watched score '{}'",
                watch_->score);
  score_ = report.samples > 0 ? static_cast<float>(figures.at(watch_->score)) : NAN;
}

EarlyStopping::Record EarlyStopping::record_with(int64_t step, float score) const {
  const Tensor* steps = state_.find(kWatchedSteps);
  const Tensor* scores = state_.find(kWatchedScores);
  // Once a site has come or has new data, the earlier scores say nothing of which weights are best.
  const Tensor* data = state_.find(kWatchedData);
  const bool has_new_data =
      data != nullptr && data->values<int64_t>()[0] != checksum_of_owned_data(schedule_.experiment());
  if (steps == nullptr || scores == nullptr || has_new_data)
    return {.best_step = step, .best_score = score, .gained_score = score};

  Record record{.best_step = steps->values<int64_t>()[1],
                .evaluations_since_gain = steps->values<int64_t>()[2] + 1,
                .best_score = scores->values<float>()[0],
                .gained_score = scores->values<float>()[1]};
  const auto beats = [&](float old, double margin) {
    if (std::isnan(score)) return false;
    const float gain = watch_->wants_high() ? score - old : old - score;
    return std::isnan(old) || gain > margin;
  };
  if (beats(record.best_score, 0)) {
    record.best_step = step;
    record.best_score = score;
  }
  if (beats(record.gained_score, watch_->min_delta)) {
    record.evaluations_since_gain = 0;
    record.gained_score = score;
  }
  return record;
}

void EarlyStopping::remember_best_weights() {
  for (const std::string& name : trained_weights(schedule_.experiment()))
    state_.put(best_key(name), *state_.find(name));
}

void EarlyStopping::restore_best_weights() {
  for (const std::string& name : trained_weights(schedule_.experiment())) {
    if (const Tensor* best = state_.find(best_key(name))) state_.put(name, *best);
  }
}

std::optional<Verdict> EarlyStopping::decide() {
  const int64_t step = state_.newest().step;
  if (!score_ || !awaits(step)) return std::nullopt;
  const Record record = record_with(step, *score_);
  score_.reset();
  state_.put(kWatchedSteps, Tensor::integers({3}, {step, record.best_step, record.evaluations_since_gain}));
  state_.put(kWatchedScores, Tensor::floats({2}, {record.best_score, record.gained_score}));
  if (const Experiment& experiment = schedule_.experiment();
      experiment.clients && experiment.clients->are_sites)
    state_.put(kWatchedData, Tensor::integers({}, {checksum_of_owned_data(experiment)}));
  if (watch_->keeps_best && record.best_step == step) remember_best_weights();

  const bool is_last_step = step == schedule_.experiment().steps();
  const bool is_out_of_patience = watch_->patience > 0 && record.evaluations_since_gain >= watch_->patience;
  if (!is_last_step && !is_out_of_patience) {
    awaited_step_ = schedule_.next_evaluated_step(step + 1);
    return std::nullopt;
  }
  awaited_step_.reset();
  if (watch_->keeps_best) restore_best_weights();
  return Verdict{
      .stopped_early = !is_last_step, .best_step = record.best_step, .best_score = record.best_score};
}

std::optional<Verdict> EarlyStopping::give_up() {
  awaited_step_.reset();
  const Tensor* steps = state_.find(kWatchedSteps);
  if (watch_ == nullptr || !watch_->keeps_best || steps == nullptr) return std::nullopt;
  const Verdict verdict{.best_step = steps->values<int64_t>()[1],
                        .best_score = state_.find(kWatchedScores)->values<float>()[0]};
  restore_best_weights();
  return verdict;
}

}  // namespace baton
