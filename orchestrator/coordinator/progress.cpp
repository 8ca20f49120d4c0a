#include "baton/orchestrator/coordinator/progress.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "baton/engine/samples/lengths.h"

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

std::string in_words(const NonFinite& cause, const Model& model) {
  if (!cause.tensor.empty()) return fmt::format("'{}' holds such values", cause.tensor);
  if (cause.position < 0 || cause.position >= std::ssize(model.operations)) return "";
  return fmt::format("the first such value came from the {} in {}{}", cause.primitive,
                     cause.is_backward ? "the loss or the gradient at " : "",
                     model.operations[cause.position].label);
}

}  // namespace

double Tally::count_of(const Loss& term) const {
  return value_of(counts, term.name) + value_of(sums, count_metric(term));
}

void Tally::add(const Tally& other) {
  for (const auto& [name, value] : other.sums) sums[name] += value;
  for (const auto& [name, value] : other.counts) counts[name] += value;
  for (const auto& [name, checksum] : other.checksums) {
    TensorChecksum& sum = checksums[name];
    sum = {sum.device.empty() ? checksum.device : std::min(sum.device, checksum.device),
           sum.value + checksum.value};
  }
  samples += other.samples;
  keep_earlier(non_finite, other.non_finite);
  answers.insert(answers.end(), other.answers.begin(), other.answers.end());
  if (std::isnan(other.gradient_norm) || other.gradient_norm > gradient_norm)
    gradient_norm = other.gradient_norm;
}

void Progress::rewind(int64_t step) {
  open_.clear();
  done_ = schedule_.sequence_after(step);
  // An evaluation changes no state, so one that is reported need not run again.
  if (step > 0 && reported_ >= schedule_.sequence_after_evaluation(step))
    done_ = schedule_.sequence_after_evaluation(step);
  done_ = std::max(done_, skipped_to_);
  reported_ = std::max(reported_, done_);
}

void Progress::take_as_reported(int64_t step, bool is_evaluated) {
  const int64_t start = std::exchange(step_, step);
  reported_ = is_evaluated ? schedule_.sequence_after_evaluation(step) : schedule_.sequence_after(step);
  rewind(start);
}

void Progress::add(int64_t item, const Tally& tally, std::optional<int> client) {
  OpenItem& open = open_[item];
  if (!client) return open.tally.add(tally);
  const Clients& clients = *schedule_.experiment().clients;
  // A client whose gradient is averaged first takes no norm of its own.
  const auto is_finite = [](const auto& entry) { return std::isfinite(entry.second); };
  const bool is_sound =
      clients.exchange ? std::ranges::all_of(tally.sums, is_finite) : std::isfinite(tally.gradient_norm);
  (is_sound && schedule_.at(item).trains() ? open.tally : open.apart[*client]).add(tally);
  if (!is_sound) sound_clients_.erase(*client);
  if (is_sound && tally.samples > 0 && !clients.are_in_lock_step()) sound_clients_.insert(*client);
}

void Progress::skip_to(int64_t item) {
  skipped_to_ = item;
  evaluated_.reset();
  rewind(step_);
}

std::vector<Report> Progress::close(double now_ms, int64_t end) {
  double seconds = 0;
  if (end > reported_) {
    // Items that end together share the time.
    seconds = (now_ms - last_done_ms_.value_or(now_ms)) / 1000 / static_cast<double>(end - reported_);
    last_done_ms_ = now_ms;
  }
  std::vector<Report> reports;
  for (; done_ < end; ++done_) {
    OpenItem open = std::move(open_[done_]);
    open_.erase(done_);
    const bool is_replayed = done_ < reported_;
    if (is_replayed) continue;
    ++reported_;
    const RunSchedule::Item item = schedule_.at(done_);
    if (item.trains()) {
      reports.emplace_back(close_step(item, std::move(open), seconds));
    } else if (std::optional<EvaluationReport> report = close_evaluation(item, open)) {
      reports.emplace_back(*std::move(report));
    }
  }
  return reports;
}

StepReport Progress::close_step(const RunSchedule::Item& item, OpenItem open, double seconds) {
  Tally& tally = open.tally;
  Names skipped_by;
  const bool has_sound_batch = tally.samples > 0;
  for (const auto& [client, skipped] : open.apart) {
    if (has_sound_batch) {
      skipped_by.push_back(schedule_.experiment().clients->members[client].name);
    } else {
      tally.add(skipped);
    }
  }
  const Objective& objective = item.phase->objective;
  step_ = item.order.step;
  const size_t first_student = objective.find_part(item.phase->students[0]) - objective.parts.data();
  StepReport report{
      .step = step_,
      .epoch = item.epoch,
      .samples = tally.samples,
      .rate = item.phase->training.optimizers.highest_rate(first_student, item.order.update()->rates),
      .gradient_norm = tally.gradient_norm,
      .seconds = seconds,
      .phase = item.phase->name,
      .checksums = tally.checksums,
      .tokens = convert_element<int64_t>(value_of(tally.sums, kTokensMetric)),
      .skipped_by = std::move(skipped_by)};
  const std::optional<DifferentialPrivacy>& dp = schedule_.experiment().dp;
  // A client's own gradient has no noise.
  if (dp && !dp->is_of_samples() && std::isfinite(report.gradient_norm)) report.gradient_norm = 0;
  // No client of the round had a batch for this step.
  if (tally.samples == 0) return report;
  for (const Loss& term : objective.losses) {
    if (dp || term.is_probe || item.skips(term)) continue;
    const double value = report.terms[term.name] = mean(tally, term.name, term);
    // A control is trained only for comparison, so its terms are no part of the run's loss.
    const Part* part = objective.find_part(term.prediction.model);
    if (part == nullptr || part->control_of.empty()) report.loss += item.weight_of(term) * value;
  }
  const bool is_finite = std::isfinite(report.loss) && std::isfinite(tally.gradient_norm);
  non_finite_steps_ = is_finite || !sound_clients_.empty() ? 0 : non_finite_steps_ + 1;
  if (!is_finite && tally.non_finite) report.cause = in_words(*tally.non_finite, objective.model);
  if (non_finite_steps_ == 1 || first_cause_.empty()) first_cause_ = report.cause;
  return report;
}

void Progress::Evaluated::add(Tally more) {
  std::ranges::stable_sort(more.answers, {}, &TensorValue::micro_batch);
  for (const TensorValue& answer : more.answers) scorer.add(answer.name, answer.value);
  more.answers.clear();
  tally.add(more);
}

std::map<std::string, Scores> Progress::Evaluated::scores() const {
  return scorer.finish(
      [&](const std::string& metric, const Loss& term) { return mean(tally, metric, term); });
}

void Progress::add_parts_of_clients(const Objective& objective, EvaluationReport& report) {
  const Experiment& experiment = schedule_.experiment();
  report.round = schedule_.round_of(report.step);
  for (int index = 0; index < std::ssize(experiment.clients->members); ++index) {
    const Client& client = experiment.clients->members[index];
    Evaluated own(objective);
    for (const Tally& batch : batches_of_clients_[index]) own.add(batch);
    // An owner's counts come with its last batch, so a part of its evaluation gives no scores.
    const bool is_whole = client.is_described && own.tally.samples == client.samples.at(report.source);
    if (!is_whole && !experiment.owned.empty()) {
      report.missing_clients.push_back(client.name);
      continue;
    }
    for (const Tally& batch : batches_of_clients_[index]) evaluated_->add(batch);
    if (own.tally.samples > 0)
      report.clients[client.name] = {own.tally.samples, own.scores()[report.main].figures()};
  }
  batches_of_clients_.clear();
}

std::optional<EvaluationReport> Progress::close_evaluation(const RunSchedule::Item& item,
                                                           const OpenItem& open) {
  const Objective& objective = item.phase->objective;
  if (!evaluated_) evaluated_.emplace(objective);
  evaluated_->add(open.tally);
  for (const auto& [client, tally] : open.apart) batches_of_clients_[client].push_back(tally);
  if (!item.ends_evaluation) return std::nullopt;

  // After an early stop, the closing test belongs to the last step that was trained.
  const RunSchedule::Item last = skipped_to_ > 0 ? schedule_.at(schedule_.sequence_after(step_) - 1) : item;
  const Experiment& experiment = schedule_.experiment();
  EvaluationReport report{.step = last.order.step,
                          .epoch = last.epoch,
                          .main = item.phase->students.at(0),
                          .source = item.work().source};
  if (experiment.clients) add_parts_of_clients(objective, report);
  report.models = evaluated_->scores();
  report.samples = evaluated_->tally.samples;
  report.missing_samples = experiment.data(report.source).samples() - report.samples;
  evaluated_.reset();
  return report;
}

void Progress::check_invariants() const {
  BATON_CHECK(done_ <= reported_ && reported_ <= schedule_.size());
  BATON_CHECK(open_.empty() || open_.begin()->first >= done_);
}

std::optional<Error> Progress::divergence() const {
  // A run must not end as a success while its steps are being skipped. One alone may be a bad sample.
  const int64_t steps = schedule_.experiment().steps();
  const int64_t too_many = step_ == steps ? std::min<int64_t>(2, steps) : kMostNonFiniteSteps;
  if (steps == 0 || non_finite_steps_ < too_many) return std::nullopt;
  return error(Code::diverged,
               "the loss or its gradient stayed non-finite for {} steps in a row, from step {}{}",
               non_finite_steps_, step_ - non_finite_steps_ + 1,
               first_cause_.empty() ? "" : ", where " + first_cause_)
      .hint(
          "lower the learning rate, set train.clip_norm, normalise the inputs, or look for NaN in the data");
}

}  // namespace baton
