#include "baton/orchestrator/records/run_status.h"

#include <cmath>
#include <set>

#include <fmt/ranges.h>
#include <algorithm>
#include "baton/engine/base/overloaded.h"
#include "baton/orchestrator/experiment/resume.h"

namespace baton {
namespace {

constexpr size_t kRecentSteps = 50;

}  // namespace

std::string platform_of(const DeviceReport& device) {
  return device.ready.backend + " on " + device.ready.processor;
}

void RunStatus::take_event(const RunEvent& event) {
  if (event.kind == EventKind::recovered) ++recoveries;
  if (event.kind == EventKind::spent) {
    is_budget_spent = true;
    last_step.step = event.step.value_or(0);
  }
  if (event.kind == EventKind::clipped && event.figures.contains("values"))
    clipped_values += convert_element<int64_t>(event.figures.at("values"));
  if (event.kind == EventKind::delivered || event.kind == EventKind::undelivered)
    clients[event.device].has_final_model = event.kind == EventKind::delivered;
  if (event.kind == EventKind::added || event.kind == EventKind::refreshed) {
    changes_of_sites_.push_back(fmt::format(
        "'{}' {} after step {}", event.device,
        event.kind == EventKind::added ? "was added" : "refreshed its data", event.step.value_or(0)));
  }
}

void RunStatus::take(const Report& report) {
  std::visit(Overloaded{
                 [&](const StepReport& step) {
                   last_step = step;
                   if (!std::isfinite(step.gradient_norm)) ++skipped_steps;
                   for (const std::string& client : step.skipped_by) ++clients[client].skipped_batches;
                   if (step.samples > 0) recent_.push_back(step);
                   if (recent_.size() > kRecentSteps) recent_.pop_front();
                   if (++seen_steps_ <= kWarmUpSteps) return;
                   ++timed_steps_;
                   timed_samples_ += static_cast<double>(step.samples);
                   timed_tokens_ += static_cast<double>(step.tokens);
                   timed_seconds_ += step.seconds;
                 },
                 [&](const EvaluationReport& result) {
                   if (result.source == kTest) {
                     evaluation = result;
                   } else {
                     validation = result;
                   }
                 },
                 [&](const Verdict& end) { verdict = end; },
                 [&](const RoundReport& round) {
                   rounds = round.round;
                   round_bytes += round.bytes;
                   for (const auto& entry : round.clients) ++clients[entry.first].rounds;
                   if (round.missing.empty()) return;
                   if (incomplete_rounds == 0) first_incomplete_ = round;
                   ++incomplete_rounds;
                 },
                 [](const Crossed&) {},
                 [](const Predicted&) {},
                 [](const Generated&) {},
                 [](const WorkReport&) {},
                 [&](const Planned& planned) {
                   placement = planned.placement;
                   if (!planned.fills_cache) predicted_step_s = planned.forecast.step_s;
                 },
                 [&](const DeviceReport& device) {
                   DeviceReport& known = devices[device.device];
                   known = {.device = device.device, .ready = known.ready, .usage = device.usage};
                   // A device that has just returned, or is now a spare, is still reported with what it last
                   // worked on.
                   if (device.ready.backend.empty()) return;
                   known.ready = device.ready;
                   platforms.insert(device.ready.arithmetic);
                 },
                 [&](const RunEvent& event) { take_event(event); },
             },
             report);
}

std::optional<double> RunStatus::samples_per_s() const {
  return timed_seconds_ > 0 ? std::optional(timed_samples_ / timed_seconds_) : std::nullopt;
}

std::optional<double> RunStatus::tokens_per_s() const {
  return timed_seconds_ > 0 && timed_tokens_ > 0 ? std::optional(timed_tokens_ / timed_seconds_)
                                                 : std::nullopt;
}

std::optional<double> RunStatus::step_s() const {
  return timed_steps_ > 0 ? std::optional(timed_seconds_ / static_cast<double>(timed_steps_)) : std::nullopt;
}

double RunStatus::recent_mean(double StepReport::*member) const {
  double sum = 0;
  for (const StepReport& step : recent_) sum += step.*member;
  return recent_.empty() ? 0 : sum / static_cast<double>(recent_.size());
}

double RunStatus::recent_loss() const { return recent_mean(&StepReport::loss); }
double RunStatus::recent_step_s() const { return recent_mean(&StepReport::seconds); }

double RunStatus::recent_samples_per_s() const {
  double samples = 0;
  for (const StepReport& step : recent_) samples += static_cast<double>(step.samples);
  const double seconds = recent_step_s() * static_cast<double>(recent_.size());
  return seconds > 0 ? samples / seconds : 0;
}

double RunStatus::spent_epsilon(const DifferentialPrivacy& dp) const {
  return surcharge ? surcharge->epsilon : dp.epsilon_after(last_step.step);
}

std::string RunStatus::inexact_reason(const Experiment& experiment) const {
  Names reasons;
  if (surcharge && surcharge->steps > 0)
    reasons.push_back(fmt::format("{} private {}(s) were drawn afresh", surcharge->steps,
                                  experiment.clients ? "round" : "step"));
  if (platforms.size() > 1)
    reasons.push_back(
        "stages ran with different back ends or versions of the arithmetic, which round differently: " +
        quoted_list({platforms.begin(), platforms.end()}));
  if (std::ranges::any_of(platforms,
                          [](const std::string& platform) { return platform.starts_with("cuda"); }))
    reasons.emplace_back("a GPU orders its sums by where the model is cut");
  if (platforms.contains(kUnknownArithmetic))
    reasons.emplace_back("a browser has given other bits than the common ones in its check");
  if (incomplete_rounds > 0)
    reasons.push_back(fmt::format("{} round(s) went on without a client, first round {} without {}",
                                  incomplete_rounds, first_incomplete_.round,
                                  quoted_list(keys_of(first_incomplete_.missing))));
  reasons.insert(reasons.end(), changes_of_sites_.begin(), changes_of_sites_.end());
  const std::optional<Clients>& group = experiment.clients;
  if (group && (group->chunks > 0 || (group->exchange && !group->exchange->is_lossless())))
    reasons.push_back(
        fmt::format("the exchange {} is lossy", group->exchange ? group->exchange->name() : "partial"));
  if (group && group->buffer > 0)
    reasons.emplace_back("a buffer takes the uploads in the order in which they come");
  if (std::ranges::any_of(experiment.objective.model.operations,
                          [](const Operation& operation) { return operation.noise > 0; }))
    reasons.emplace_back("noise comes from a device's own secret");
  for (const auto& [what, codec] : {std::pair{"activations", experiment.codecs.activations},
                                    {"gradients", experiment.codecs.gradients}}) {
    if (!codec.is_lossless())
      reasons.push_back(fmt::format("{} cross the links as {}, which is lossy", what, codec.name()));
  }
  if (std::ranges::any_of(experiment.phases, [](const Phase& phase) { return phase.training.is_async; }))
    reasons.emplace_back("the pipeline is asynchronous");
  const auto has_corrected_loss = [&](const Phase& phase) {
    return std::ranges::any_of(phase.objective.losses,
                               [&](const Loss& loss) { return is_corrected_midway(experiment, loss); });
  };
  if (std::ranges::any_of(experiment.phases, has_corrected_loss))
    reasons.emplace_back("release 0.1 began it, with a loss that has since been corrected");
  if (experiment.agreement.is_of_first_release)
    reasons.emplace_back("release 0.1 began it, and the arithmetic has changed since");
  return fmt::format("{}", fmt::join(reasons, "; "));
}

}  // namespace baton
