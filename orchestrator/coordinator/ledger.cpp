#include "baton/orchestrator/coordinator/ledger.h"

#include <cmath>

namespace baton {
namespace {

constexpr int64_t kMostNonFiniteSteps = 20;

void add(Sums& total, const Sums& part) {
  for (const auto& [name, value] : part) total[name] += value;
}

double mean(const Sums& sums, std::string_view name, double count) {
  const auto found = sums.find(std::string(name));
  return count > 0 && found != sums.end() ? found->second / count : 0;
}

}  // namespace

void Ledger::rewind(int64_t step) {
  open_.clear();
  done_ = program_.sequence_after(step);
  // An evaluation changes no state, so one that is reported need not run again.
  if (step > 0 && reported_ >= program_.sequence_after_evaluation(step))
    done_ = program_.sequence_after_evaluation(step);
  reported_ = std::max(reported_, done_);
}

void Ledger::issue(double now_ms, const Names& devices, Sums counts, int64_t samples) {
  if (!last_done_ms_) last_done_ms_ = now_ms;
  const int64_t sequence = issued();
  open_[sequence] = {{devices.begin(), devices.end()}, std::move(counts), samples};
}

std::vector<Report> Ledger::record(double now_ms, const std::string& device, const OrderDone& result) {
  std::vector<Report> reports;
  const auto found = open_.find(result.sequence);
  if (found == open_.end() || found->second.awaited.erase(device) == 0) return reports;
  add(found->second.sums, result.metrics);
  for (const Loss& term : program_.segment_at(result.sequence).phase->objective.losses) {
    const auto count = result.metrics.find(count_metric(term));
    found->second.counts[term.name] += count == result.metrics.end() ? 0 : count->second;
  }
  // A device that updates nothing does not learn the norm.
  if (result.gradient_norm != 0) found->second.gradient_norm = result.gradient_norm;
  while (!open_.empty() && open_.begin()->second.awaited.empty()) {
    if (auto report = close(now_ms, open_.begin()->second)) reports.push_back(*std::move(report));
    open_.erase(open_.begin());
    ++done_;
  }
  return reports;
}

Scores Ledger::score(const Objective& objective, const std::string& model) const {
  Scores scores;
  std::optional<double> supervised;
  for (const Loss& term : objective.losses) {
    if (term.prediction.model != model) continue;
    const double count = test_counts_.at(term.name);
    const double value = term.weight * mean(test_sums_, term.name, count);
    if (term.is_supervised()) supervised = supervised.value_or(0) + value;
    scores.loss += value;
    std::optional<double>& share = term.is_supervised() ? scores.accuracy : scores.agreement;
    if (term.classes > 0 && !share) share = mean(test_sums_, correct_metric(term), count);
  }
  if (objective.parts.size() > 1) scores.loss = supervised.value_or(scores.loss);
  return scores;
}

std::optional<Report> Ledger::close(double now_ms, const Open& order) {
  if (done_ < reported_) return std::nullopt;
  ++reported_;
  const Program::Item item = program_.at(done_);
  const double seconds = (now_ms - *std::exchange(last_done_ms_, now_ms)) / 1000;
  const Objective& objective = item.phase->objective;
  if (item.order.trains) {
    step_ = item.order.step;
    const size_t main = objective.find_part(item.phase->students[0]) - objective.parts.data();
    StepReport report{
        step_,   item.epoch,      order.samples, 0, {}, item.order.rates[main], order.gradient_norm,
        seconds, item.phase->name};
    for (const Loss& term : objective.losses) {
      if (term.is_probe) continue;
      const double value = report.terms[term.name] = mean(order.sums, term.name, order.counts.at(term.name));
      const Part* part = objective.find_part(term.prediction.model);
      if (part == nullptr || part->control_of.empty()) report.loss += item.weight_of(term) * value;
    }
    non_finite_steps_ =
        std::isfinite(report.loss) && std::isfinite(order.gradient_norm) ? 0 : non_finite_steps_ + 1;
    return report;
  }
  add(test_sums_, order.sums);
  add(test_counts_, order.counts);
  if (!item.ends_evaluation) return std::nullopt;
  EvaluationReport report{item.order.step, item.epoch, {}, item.phase->students.at(0)};
  for (const Loss& term : objective.losses) {
    if (!term.prediction.is_field)
      report.models[term.prediction.model] = score(objective, term.prediction.model);
  }
  test_sums_.clear();
  test_counts_.clear();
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
