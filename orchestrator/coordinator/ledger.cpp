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
  found->second.gradient_norm = result.gradient_norm;
  while (!open_.empty() && open_.begin()->second.awaited.empty()) {
    if (auto report = close(now_ms, open_.begin()->second)) reports.push_back(*std::move(report));
    open_.erase(open_.begin());
    ++done_;
  }
  return reports;
}

double Ledger::weighted_loss(const Sums& sums, const Sums& counts, Sums& terms) const {
  double loss = 0;
  for (const Loss& term : program_.experiment().objective.losses) {
    loss += term.weight * (terms[term.name] = mean(sums, term.name, counts.at(term.name)));
  }
  return loss;
}

std::optional<Report> Ledger::close(double now_ms, const Open& order) {
  if (done_ < reported_) return std::nullopt;
  ++reported_;
  const Program::Item item = program_.at(done_);
  const double seconds = (now_ms - *std::exchange(last_done_ms_, now_ms)) / 1000;
  Sums terms;
  if (item.order.trains) {
    step_ = item.order.step;
    const double loss = weighted_loss(order.sums, order.counts, terms);
    non_finite_steps_ = std::isfinite(loss) && std::isfinite(order.gradient_norm) ? 0 : non_finite_steps_ + 1;
    return StepReport{step_, item.epoch,      order.samples,       loss,
                      terms, item.order.rate, order.gradient_norm, seconds};
  }
  add(test_sums_, order.sums);
  add(test_counts_, order.counts);
  if (!item.ends_evaluation) return std::nullopt;
  EvaluationReport report{item.order.step, item.epoch, weighted_loss(test_sums_, test_counts_, terms)};
  if (const Loss* term = program_.experiment().objective.classification()) {
    report.accuracy = mean(test_sums_, kCorrectMetric, test_counts_.at(term->name));
  }
  test_sums_.clear();
  test_counts_.clear();
  return report;
}

std::optional<Error> Ledger::divergence() const {
  // A run must not end as a success while its steps are being skipped. One alone may be a bad sample.
  const int64_t steps = program_.experiment().training.steps;
  if (non_finite_steps_ < (step_ == steps ? std::min<int64_t>(2, steps) : kMostNonFiniteSteps) || steps == 0)
    return std::nullopt;
  return error(Code::diverged,
               "the loss or its gradient stayed non-finite for {} steps in a row, from step {}",
               non_finite_steps_, step_ - non_finite_steps_ + 1)
      .hint(
          "lower the learning rate, set train.clip_norm, normalise the inputs, or look for NaN in the data");
}

}  // namespace baton
