#include "baton/orchestrator/coordinator/ledger.h"

#include <algorithm>
#include <cmath>

namespace baton {
namespace {

constexpr int64_t kMostNonFiniteSteps = 20;

double value_of(const Sums& sums, const std::string& name) {
  const auto found = sums.find(name);
  return found == sums.end() ? 0 : found->second;
}

/// The metric of this name, divided by the term's count.
double mean(const Tally& tally, const std::string& name, const Loss& term) {
  const double count = tally.count_of(term);
  return count > 0 ? value_of(tally.sums, name) / count : 0;
}

}  // namespace

double Tally::count_of(const Loss& term) const {
  return value_of(counts, term.name) + value_of(sums, count_metric(term));
}

void Tally::add(const Tally& other) {
  for (const auto& [name, value] : other.sums) sums[name] += value;
  for (const auto& [name, value] : other.counts) counts[name] += value;
  samples += other.samples;
  answers.insert(answers.end(), other.answers.begin(), other.answers.end());
  if (std::isnan(other.gradient_norm) || other.gradient_norm > gradient_norm)
    gradient_norm = other.gradient_norm;
}

void Ledger::rewind(int64_t step) {
  open_.clear();
  done_ = program_.sequence_after(step);
  // An evaluation changes no state, so one that is reported need not run again.
  if (step > 0 && reported_ >= program_.sequence_after_evaluation(step))
    done_ = program_.sequence_after_evaluation(step);
  done_ = std::max(done_, skipped_to_);
  reported_ = std::max(reported_, done_);
}

void Ledger::skip_to(int64_t item) {
  skipped_to_ = item;
  rewind(step_);
}

std::vector<Report> Ledger::close(double now_ms, int64_t end) {
  std::vector<Report> reports;
  // Items that end together share the time.
  const double seconds = end > reported_ ? (now_ms - std::exchange(last_done_ms_, now_ms).value_or(now_ms)) /
                                               1000 / static_cast<double>(end - reported_)
                                         : 0;
  for (; done_ < end; open_.erase(done_++)) {
    if (done_ < reported_) continue;
    ++reported_;
    const Program::Item item = program_.at(done_);
    if (item.trains()) {
      reports.emplace_back(close_step(item, open_[done_], seconds));
      continue;
    }
    if (auto report = close_evaluation(item, open_[done_])) reports.emplace_back(*std::move(report));
  }
  return reports;
}

StepReport Ledger::close_step(const Program::Item& item, const Tally& tally, double seconds) {
  const Objective& objective = item.phase->objective;
  step_ = item.order.step;
  const size_t main = objective.find_part(item.phase->students[0]) - objective.parts.data();
  StepReport report{
      step_,   item.epoch,      tally.samples, 0, {}, item.order.update()->rates[main], tally.gradient_norm,
      seconds, item.phase->name};
  if (tally.samples == 0) return report;
  for (const Loss& term : objective.losses) {
    if (term.is_probe) continue;
    const double value = report.terms[term.name] = mean(tally, term.name, term);
    const Part* part = objective.find_part(term.prediction.model);
    if (part == nullptr || part->control_of.empty()) report.loss += item.weight_of(term) * value;
  }
  non_finite_steps_ =
      std::isfinite(report.loss) && std::isfinite(tally.gradient_norm) ? 0 : non_finite_steps_ + 1;
  return report;
}

std::optional<EvaluationReport> Ledger::close_evaluation(const Program::Item& item, Tally tally) {
  if (!scorer_) scorer_.emplace(item.phase->objective);
  std::ranges::stable_sort(tally.answers, {}, &TensorValue::micro_batch);
  for (const TensorValue& result : std::exchange(tally.answers, {})) scorer_->add(result.name, result.value);
  test_.add(tally);
  if (!item.ends_evaluation) return std::nullopt;
  const Tally test = std::exchange(test_, {});
  const Program::Item last = skipped_to_ > 0 ? program_.at(program_.sequence_after(step_) - 1) : item;
  EvaluationReport report{
      last.order.step,
      last.epoch,
      scorer_->finish([&](const std::string& metric, const Loss& term) { return mean(test, metric, term); }),
      item.phase->students.at(0),
      test.samples,
      item.work().source};
  scorer_.reset();
  return report;
}

std::optional<Error> Ledger::divergence() const {
  // A run must not end as a success while its steps are being skipped. One alone may be a bad sample.
  const int64_t steps = program_.experiment().steps();
  if (non_finite_steps_ < (step_ == steps ? std::min<int64_t>(2, steps) : kMostNonFiniteSteps) || steps == 0)
    return std::nullopt;
  return error(Code::diverged,
               "the loss or its gradient stayed non-finite for {} steps in a row, from step {}",
               non_finite_steps_, step_ - non_finite_steps_ + 1)
      .hint(
          "lower the learning rate, set train.clip_norm, normalise the inputs, or look for NaN in the data");
}

}  // namespace baton
