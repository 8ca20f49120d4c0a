#include "baton/orchestrator/run/narrator.h"

#include <algorithm>
#include <cmath>

#include "baton/engine/base/overloaded.h"
#include "baton/engine/base/units.h"
#include "baton/engine/platform/child_process.h"
#include "baton/engine/platform/system.h"
#include "baton/orchestrator/monitor/result_tables.h"

namespace baton {
namespace {

/// Scores on other samples cannot be compared with those before.
std::string missing_note(const EvaluationReport& result) {
  if (result.missing_samples == 0)
    return result.missing_clients.empty()
               ? ""
               : fmt::format(" (without {})", quoted_list(result.missing_clients, 8));
  return fmt::format(" (on only {} of the {} samples, since a client was missing)",
                     format_count(result.samples), format_count(result.samples + result.missing_samples));
}

std::string moment_of(const EvaluationReport& result, const RunSchedule& schedule) {
  const Experiment& experiment = schedule.experiment();
  if (experiment.clients && experiment.clients->evaluate_every > 0)
    return fmt::format("Round {}/{}", result.round, schedule.round_of(experiment.steps()));
  if (std::ranges::any_of(experiment.phases,
                          [](const Phase& phase) { return phase.training.evaluate_every > 0; }))
    return fmt::format("Step {}/{}", result.step, experiment.steps());
  return fmt::format("Epoch {}/{}", result.epoch, schedule.epochs());
}

bool updates_per_layer(const Experiment& experiment) {
  return std::ranges::any_of(experiment.phases,
                             [](const Phase& phase) { return phase.training.updates_per_layer; });
}

std::string way_to_resume(const TrainingResult& result) {
  const auto is_supplied = [&](Source source) {
    return std::ranges::any_of(result.scheduled->experiment.data(source).fields, &Field::is_supplied);
  };
  if (result.scheduled) {
    const std::optional<Clients>& clients = result.scheduled->experiment.clients;
    const bool has_rule = clients && clients->aggregation.user_rule;
    if (has_rule || std::ranges::any_of(kSources, is_supplied))
      return fmt::format(", resume the run in {} from the program that supplies its {}",
                         result.folder.string(), has_rule ? "rule" : "data");
  }
  return fmt::format(": baton run {} --resume", shell_word(result.folder / "experiment.yaml"));
}

}  // namespace

Narrator::Narrator(Screen& screen) : screen_(screen), start_ms_(monotonic_ms()) {}

double Narrator::time_s() const { return (monotonic_ms() - start_ms_) / 1000; }

void Narrator::on_listening(const Invitation& invitation) {
  instructions_ = invitation.instructions;
  say(fmt::format("Watch it at http://{}/ (metrics at /metrics)", invitation.page->text()));
  for (const std::string& line : invitation_lines(invitation)) say(line);
}

void Narrator::on_training(const TrainingView& view) {
  training_.emplace(view);
  const Placement& written = experiment().placement;
  for (const Part& part : experiment().objective.parts) {
    if (part.model.parameter_count() == 0) continue;
    say(fmt::format("Training '{}', {} parameters, on {} samples", part.name,
                    format_count(part.model.parameter_count()),
                    format_count(experiment().objective.data.samples())));
  }
  for (const Device& device : experiment().devices) {
    const bool works = experiment().is_in_group(device.name) || has_stage(written, device.name);
    if (!written.empty() && !works)
      say(fmt::format("Device '{}' has no stage, so it is a spare", device.name));
  }
  if (experiment().is_emulated()) say("Some devices or links are emulated, and so are all times of this run");
}

void Narrator::show(const RunEvent& event) {
  const std::string& device = event.device;
  const int64_t step = event.step.value_or(0);
  const bool has_planned = !planned_.placement.empty();
  switch (event.kind) {
    case EventKind::joined:
      // That local agents come at the start is no news.
      if (has_planned || !training_ || !experiment().device(device).is_local())
        say(fmt::format("'{}' has joined", device));
      break;
    case EventKind::waiting:
      say(fmt::format("Waiting for '{}'{}", device, event.detail.empty() ? "" : ", because " + event.detail));
      // The first instructions have scrolled away by now.
      if (has_planned && instructions_.contains(device) && !event.detail.ends_with("approve"))
        say(instructions_.at(device));
      break;
    case EventKind::described:
      say(fmt::format("'{}' has described its data", device));
      break;
    case EventKind::measuring:
      if (experiment().devices.size() > 1) say("Measuring the devices and their links");
      break;
    case EventKind::refused:
      say("Refused " + event.detail);
      break;
    case EventKind::binding_failed:
      say(
          fmt::format("warning: the key of '{}' is not recorded, so after a restart another agent could take "
                      "its name: {}",
                      device, event.detail));
      break;
    case EventKind::clipped:
    case EventKind::charged:
    case EventKind::spent:
      say("warning: " + event.detail);
      break;
    case EventKind::cache:
      say(event.detail);
      break;
    case EventKind::resumed:
      say(fmt::format("Resuming after step {}", step));
      break;
    case EventKind::lost:
      say(fmt::format("Lost '{}' after step {}: {}", device, step, event.detail));
      break;
    case EventKind::left:
      say(fmt::format("'{}' has handed its stages over and left", device));
      break;
    case EventKind::late:
      say(fmt::format("'{}' has missed the deadline", device));
      break;
    case EventKind::turn:
      // Only long turns are announced.
      if (time_s() > last_turn_s_ + 1) say(fmt::format("'{}' has had its turn", device));
      last_turn_s_ = time_s();
      break;
    case EventKind::added:
      say(fmt::format("'{}' takes part after step {}, with {}", device, step, event.detail));
      break;
    case EventKind::refreshed:
      say(fmt::format("'{}' has refreshed its data after step {}, and now has {}", device, step,
                      event.detail));
      break;
    case EventKind::undelivered:
      say(fmt::format("'{}' has not got the final model: {}", device, event.detail));
      break;
    case EventKind::interrupted:
      say("Saving a checkpoint; interrupt again to stop without it");
      break;
    case EventKind::slow:
      say("Still waiting: " + event.detail);
      break;
    case EventKind::rebalancing:
      say(fmt::format("Moving stages after step {}: {}", step, event.detail));
      break;
    case EventKind::stalled:
      say("Stalled: " + event.detail);
      break;
    case EventKind::recovered:
      say(fmt::format("Recovered at step {}", step));
      break;
    case EventKind::checkpoint:
      checkpoints_fail_ = false;
      break;
    case EventKind::checkpoint_failed:
      if (!checkpoints_fail_)
        say("warning: checkpoints are not being saved, and the last good one stays: " + event.detail);
      checkpoints_fail_ = true;
      break;
    default:
      break;
  }
}

void Narrator::show(const Planned& planned) {
  const Planned last = planned_;
  planned_ = planned;
  if (planned.phase != last.phase) say(fmt::format("Phase '{}'", planned.phase));
  if (planned.fills_cache && !last.fills_cache) say("Filling the cache of the teacher's outputs");
  if (planned.placement == last.placement) return;
  for (size_t i = 0; i < planned.placement.size(); ++i) {
    say(fmt::format("Stage {} on {}: layers {}", i, quoted_list(planned.placement[i].devices()),
                    describe_stage(experiment().objective.model, planned.placement, i)));
  }
  const bool is_planners_first =
      experiment().placement.empty() && last.placement.empty() && !experiment().clients;
  if (is_planners_first && planned.forecast.devices.size() < experiment().devices.size())
    say("The other devices would not help, and wait as spares. 'baton plan' explains, and may advise more "
        "micro-batches");
}

void Narrator::show(const RoundReport& round) {
  const Names missing = keys_of(round.missing);
  if (!missing.empty() && missing != missing_)
    say(fmt::format("Round {} went on without {}{}", round.round, quoted_list(missing),
                    missing.size() == 1 ? ": " + round.missing.begin()->second : ""));
  missing_ = missing;
}

void Narrator::show(const Verdict& verdict) {
  const Watch& watch = *experiment().watch;
  if (verdict.stopped_early)
    say(fmt::format("Stopping early: the validation {} has not gained in {} evaluation(s)", watch.score,
                    watch.patience));
  if (watch.keeps_best)
    say(fmt::format("Keeping the weights of step {}, with the best validation {}, {:.4g}", verdict.best_step,
                    watch.score, verdict.best_score));
}

void Narrator::on_report(const Report& report) {
  if (training_) training_->status.take(report);
  std::visit(
      Overloaded{
          [&](const RunEvent& event) { show(event); },
          [&](const Planned& planned) { show(planned); },
          [&](const RoundReport& round) { show(round); },
          [&](const Verdict& verdict) { show(verdict); },
          [&](const StepReport& step) {
            if (!std::isfinite(step.gradient_norm) && training_->status.skipped_steps == 1)
              say(fmt::format("Step {} is skipped{}, because its gradient is not finite{}", step.step,
                              updates_per_layer(experiment()) ? " for some or all weights" : "",
                              step.cause.empty() ? "" : ": " + step.cause));
            show_progress(true);
          },
          [&](const DeviceReport&) {
            // Heartbeats keep the devices' lines fresh during a long step.
            if (training_ && training_->status.recent_step_s() > 0) show_progress(false);
          },
          [&](const EvaluationReport& result) {
            const std::string subject = result.models.size() > 1 ? result.main + " has " : "";
            say(fmt::format("{}: {}{}{}", moment_of(result, training_->schedule), subject,
                            describe(result.models.at(result.main), result.source), missing_note(result)));
          },
          [](const auto&) {},
      },
      report);
}

void Narrator::show_progress(bool has_stepped) {
  if (!screen_.wants_progress(has_stepped)) return;
  const RunStatus& status = training_->status;
  const int64_t steps = experiment().steps();
  const int64_t step = status.last_step.step;
  const std::optional<double>& epsilon = status.last_step.epsilon;
  const std::string state = epsilon ? fmt::format("epsilon {:.3g}", *epsilon)
                                    : fmt::format("smoothed loss {:.4f}", status.recent_loss());
  screen_.show(
      {.step = step,
       .steps = steps,
       .figures = fmt::format("{}/{}  {}  {} samples/s  {} left", step, steps, state,
                              format_count(std::llround(status.recent_samples_per_s())),
                              format_clock(status.recent_step_s() * static_cast<double>(steps - step))),
       .device_lines = training_->device_lines});
}

void Narrator::show_results(const TrainingResult& result) {
  const RunStatus& status = result.status;
  std::string line =
      fmt::format("Finished {} steps in {}", format_count(status.last_step.step), format_clock(time_s()));
  if (const std::optional<double> speed = status.samples_per_s())
    line += fmt::format(", at {} samples/s", format_count(std::llround(*speed)));
  say(experiment().is_emulated() ? line + " (emulated devices)" : line);
  if (const std::optional<DifferentialPrivacy>& dp = experiment().dp)
    say(fmt::format("Each {} has epsilon {:.4g} at delta {:g}, with a noise multiplier of {:g}",
                    dp->is_of_samples() ? "sample" : "client", status.spent_epsilon(*dp), dp->delta,
                    dp->noise_multiplier));
  if (status.skipped_steps > 0)
    say(fmt::format("Steps skipped for a non-finite gradient: {}", status.skipped_steps));
  if (const std::string reason = status.inexact_reason(experiment()); !reason.empty())
    say("Not exact: " + reason);
  for (const auto& [client, own] : status.clients) {
    if (own.skipped_batches > 0)
      say(fmt::format("Batches that '{}' skipped for a non-finite gradient: {}", client,
                      own.skipped_batches));
  }
  if (status.evaluation && status.evaluation->missing_samples > 0) {
    const int64_t all = status.evaluation->samples + status.evaluation->missing_samples;
    say(fmt::format("A client was missing, so the scores are on {} of the {} test samples",
                    format_count(status.evaluation->samples), format_count(all)));
  }
  if (status.evaluation && !status.evaluation->missing_clients.empty())
    say("The scores are without " + quoted_list(status.evaluation->missing_clients, 8));
  if (result.models.size() > 1) {
    for (const std::string& row : model_table(result.models, status.evaluation)) say(row);
  } else if (status.evaluation) {
    const std::string& name = result.models[0].name;
    say(fmt::format("{}: {}", name, describe(status.evaluation->models.at(name))));
  }
  if (!status.evaluation) return;
  for (const std::string& row : client_table(*status.evaluation)) say(row);
}

void Narrator::finish(const TrainingResult& result, bool wanted_profile) {
  if (result.was_finished) {
    say(fmt::format("The run in {} has already finished its {} steps", result.folder.string(),
                    result.status.last_step.step));
    return;
  }
  const Outcome& outcome = result.outcome;
  const bool is_finished = outcome.status == Outcome::Status::finished;
  if (is_finished) {
    show_results(result);
  } else {
    say(fmt::format("{} after step {}", outcome.failure ? "Failed" : "Interrupted",
                    result.status.last_step.step));
  }
  if (!result.trace_note.empty()) say(result.trace_note);
  if (!result.profile.empty()) {
    for (const std::string& line : profile_tables(result.profile)) say(line);
  } else if (wanted_profile && !outcome.failure) {
    say(fmt::format("A profile needs more than {} steps", kWarmUpSteps));
  }

  const bool would_fail_again = outcome.failure && outcome.failure->code() == Code::diverged;
  if (is_finished && !experiment().has_common_model()) {
    say(fmt::format("Results are in {}; each client has its own weights, and report.html shows the run",
                    result.folder.string()));
  } else if (is_finished) {
    say(fmt::format("Results are in {}; the weights are {}.safetensors, and report.html shows the run",
                    result.folder.string(), experiment().phases.back().students[0]));
  } else if (outcome.saved_step > 0 && !would_fail_again) {
    say(fmt::format("Step {} is saved. To go on{}", outcome.saved_step, way_to_resume(result)));
  }
}

Names invitation_lines(const Invitation& invitation) {
  Names lines;
  if (!invitation.address.is_loopback()) {
    lines.push_back(fmt::format("The token sends agents to {}; --advertise names another address",
                                invitation.address.text()));
  }
  // More would scroll out of sight. The live page has them all.
  constexpr size_t kMostCodes = 3;
  for (const auto& [device, instruction] : invitation.instructions) {
    const auto link = invitation.links.find(device);
    const bool has_link = link != invitation.links.end();
    lines.push_back(has_link ? fmt::format("To join as '{}', open {}", device, link->second.url)
                             : instruction);
    if (has_link && invitation.links.size() <= kMostCodes)
      std::ranges::move(drawn_code(link->second.code), std::back_inserter(lines));
  }
  lines.insert(lines.end(), invitation.remarks.begin(), invitation.remarks.end());
  if (!invitation.advice.empty()) lines.push_back(invitation.advice);
  return lines;
}

std::optional<std::string> waiting_line(const Report& report) {
  const auto* event = std::get_if<RunEvent>(&report);
  if (event == nullptr) return std::nullopt;
  switch (event->kind) {
    case EventKind::waiting:
      return fmt::format("Waiting for '{}'", event->device);
    case EventKind::measuring:
      return "Measuring the devices and their links";
    case EventKind::refused:
      return "Refused " + event->detail;
    case EventKind::lost:
      return fmt::format("Lost '{}': {}", event->device, event->detail);
    case EventKind::slow:
      return "Still waiting: " + event->detail;
    default:
      return std::nullopt;
  }
}

}  // namespace baton
