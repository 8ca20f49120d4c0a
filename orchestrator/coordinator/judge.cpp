#include "baton/orchestrator/coordinator/judge.h"

#include <cmath>

namespace baton {

Judge::Judge(const Program& program, Vault& vault) : program_(program), vault_(vault) {
  const std::optional<Watch>& watch = program.experiment().watch;
  if (!watch || program.purpose() != Program::Purpose::training) return;
  watch_ = &*watch;
  const Tensor* steps = vault.find(kWatchedSteps);
  awaited_step_ = program.next_evaluated_step(
      std::max(vault.newest().step, steps == nullptr ? 0 : steps->values<int64_t>()[0] + 1));
}

void Judge::note(const EvaluationReport& report) {
  if (report.source == kValidation && report.step == awaited_step())
    score_ = static_cast<float>(report.models.at(report.main).figures().at(watch_->score));
}

std::optional<Verdict> Judge::decide() {
  const int64_t step = vault_.newest().step;
  if (!score_ || step != awaited_step_) return std::nullopt;
  const float score = *score_;
  score_.reset();
  // The last step judged, the best one, and the evaluations since a gain. The best score, and that of the
  // last gain.
  Tensor steps = Tensor::integers({3}, {step, step, 0});
  Tensor scores = Tensor::floats({2}, {score, score});
  if (vault_.find(kWatchedSteps) != nullptr && vault_.find(kWatchedScores) != nullptr) {
    const auto old_steps = vault_.find(kWatchedSteps)->values<int64_t>();
    const auto old_scores = vault_.find(kWatchedScores)->values<float>();
    const auto beats = [&](float old, double by) {
      return !std::isnan(score) &&
             (std::isnan(old) || (watch_->wants_high() ? score - old : old - score) > by);
    };
    const bool is_best = beats(old_scores[0], 0);
    const bool gains = beats(old_scores[1], watch_->min_delta);
    steps = Tensor::integers({3}, {step, is_best ? step : old_steps[1], gains ? 0 : old_steps[2] + 1});
    scores = Tensor::floats({2}, {is_best ? score : old_scores[0], gains ? score : old_scores[1]});
  }
  vault_.put(kWatchedSteps, steps);
  vault_.put(kWatchedScores, scores);
  const int64_t best_step = steps.values<int64_t>()[1];
  const bool is_last = step == program_.experiment().steps();
  is_over_ = is_last || (watch_->patience > 0 && steps.values<int64_t>()[2] >= watch_->patience);
  for (const auto& [name, weight] : program_.experiment().objective.model.weights) {
    if (!watch_->keeps_best || (weight.role != Role::parameter && weight.role != Role::statistic)) continue;
    if (best_step == step) vault_.put(StateKey{name, StateKey::Kind::best}.text(), *vault_.find(name));
    if (const Tensor* best = vault_.find(StateKey{name, StateKey::Kind::best}.text());
        is_over_ && best != nullptr)
      vault_.put(name, *best);
  }
  awaited_step_ = program_.next_evaluated_step(step + 1);
  return is_over_ ? std::optional(Verdict{!is_last, best_step, scores.at(0)}) : std::nullopt;
}

}  // namespace baton
