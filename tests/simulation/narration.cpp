#include "simulation/narration.h"

#include <fmt/ranges.h>

#include "baton/engine/base/overloaded.h"

namespace baton::test {
namespace {

// Each of these gives an empty line for what is left out.

std::string line_for(const Envelope& envelope) {
  return std::visit(
      Overloaded{
          [&](const Plan& plan) {
            if (plan.stages.empty()) return fmt::format("Plan {} as a spare", envelope.generation);
            return fmt::format("Plan {} from step {}", envelope.generation, plan.start.step);
          },
          [](const Probe& probe) { return std::string(probe.kernels.nodes.empty() ? "" : "Probe"); },
          [](const Describe&) { return std::string("Describe"); },
          [](const AddPeer& add) { return "AddPeer " + add.peer.name; },
          [](const SiteFile& file) { return "SiteFile " + file.name; },
          [](const Ping&) { return std::string("Ping"); },
          [](const Abandon&) { return std::string("Abandon"); },
          [](const Reconnect&) { return std::string("Reconnect"); },
          [](const Stop& stop) { return "Stop: " + stop.why; },
          [](const Failure& failure) { return "Failure: " + failure.message; },
          [](const auto&) { return std::string(); },
      },
      envelope.message);
}

std::string line_for(const RunEvent& event) {
  std::string line(to_string(event.kind));
  if (!event.device.empty()) line += " " + event.device;
  if (event.step) line += fmt::format(" at step {}", *event.step);
  if (event.figures.contains("replayed_steps"))
    line += fmt::format(", {} replayed", event.figures.at("replayed_steps"));
  return event.detail.empty() ? line : line + ": " + event.detail;
}

std::string line_for(const Report& report) {
  return std::visit(
      Overloaded{
          [](const RunEvent& event) { return line_for(event); },
          [](const Planned& planned) {
            Names devices;
            for (const PlacedStage& stage : planned.placement)
              devices.push_back(fmt::format("{}", fmt::join(stage.devices(), "+")));
            return fmt::format("planned {}{}{}", fmt::join(devices, " | "),
                               planned.phase.empty() ? "" : " for " + planned.phase,
                               planned.fills_cache ? " to fill the cache" : "");
          },
          [](const StepReport& step) { return fmt::format("step {}", step.step); },
          [](const EvaluationReport& result) {
            return fmt::format("{} of step {}", name_of(result.source), result.step);
          },
          [](const RoundReport& round) {
            std::string line =
                fmt::format("round {} with {}", round.round, fmt::join(keys_of(round.clients), ", "));
            for (const auto& [client, why] : round.missing)
              line += fmt::format("; without {}: {}", client, why);
            return line;
          },
          [](const Verdict& verdict) {
            return fmt::format("{}, with the best at step {}",
                               verdict.stopped_early ? "stopped early" : "judged", verdict.best_step);
          },
          [](const auto&) { return std::string(); },
      },
      report);
}

std::string line_for(const work::Task& task) {
  const bool is_routine =
      std::holds_alternative<work::LoadBatch>(task) || std::holds_alternative<work::Hash>(task) ||
      std::holds_alternative<work::Inspect>(task) || std::holds_alternative<work::Bind>(task);
  return is_routine ? "" : fmt::format("... {}", work::activity_of(task));
}

std::string line_for(const Outcome& outcome) {
  if (outcome.failure)
    return fmt::format("FAILED, with step {} saved: {}", outcome.saved_step, outcome.failure->what());
  return fmt::format("{}, with step {} saved",
                     outcome.status == Outcome::Status::finished ? "FINISHED" : "INTERRUPTED",
                     outcome.saved_step);
}

}  // namespace

Names narrate(const Effects& effects) {
  Names lines;
  std::string last_message;
  for (const Effect& effect : effects) {
    if (const auto* send = std::get_if<effect::Send>(&effect)) {
      const std::string message = line_for(send->envelope);
      if (message.empty()) continue;
      if (message == last_message) {
        lines.back().insert(lines.back().find(" <- "), ", " + send->key);
      } else {
        lines.push_back(send->key + " <- " + message);
      }
      last_message = message;
      continue;
    }
    const std::string line =
        std::visit(Overloaded{[](const Report& report) { return line_for(report); },
                              [](const work::Request& request) { return line_for(request.task); },
                              [](const Outcome& outcome) { return line_for(outcome); },
                              [](const effect::Launch& launch) { return "launch " + launch.device; },
                              [](const auto&) { return std::string(); }},
                   effect);
    if (line.empty()) continue;
    lines.push_back(line);
    last_message.clear();
  }
  return lines;
}

}  // namespace baton::test
