#include "baton/orchestrator/coordinator/modes/round_sum.h"

namespace baton {

void RoundSum::advance(std::optional<int> first_to_come) {
  if (asked_ || outcome_) return;
  work::Aggregate task{.aggregation = aggregation_, .finishes = !first_to_come};
  while (!waiting_.empty() && (task.finishes || waiting_.begin()->first < first_to_come))
    task.contributions.push_back(std::move(waiting_.extract(waiting_.begin()).mapped()));
  if (task.contributions.empty() && !(task.finishes && (aggregation_ || secret_))) {
    // Where nothing is combined, the round ends without any slow work.
    if (task.finishes) outcome_.emplace();
    return;
  }
  if (!aggregation_) task.start = states_.round_start();
  task.start.secret = secret_.value_or(Secret{});
  asked_ = outbox_.ask(std::move(task));
}

void RoundSum::take(work::Answer& answer) {
  if (asked_ != answer.id) return;
  asked_.reset();
  auto& aggregated = answer.get<work::Aggregated>();
  aggregation_ = std::move(aggregated.aggregation);
  outcome_ = std::move(aggregated.outcome);
}

}  // namespace baton
