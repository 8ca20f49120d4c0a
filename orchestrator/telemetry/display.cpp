#include "baton/orchestrator/telemetry/display.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdio>

#include "baton/engine/base/overloaded.h"
#include "baton/engine/base/units.h"
#include "baton/orchestrator/planner/deployment.h"
#include "baton/orchestrator/telemetry/table.h"

namespace baton {
namespace {

/// A closed pipe must not end the run, so failures are ignored.
void write_out(const std::string& text) {
  std::fputs(text.c_str(), stdout);
  std::fflush(stdout);
}

winsize terminal_size() {
  winsize size{};
  return ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 && size.ws_row > 0
             ? size
             : winsize{24, 80, 0, 0};
}

bool can_redraw() {
  const char* kind = std::getenv("TERM");
  return isatty(STDOUT_FILENO) == 1 && (kind == nullptr || std::string_view(kind) != "dumb");
}

/// So that it takes one row. Bytes are never fewer than columns.
std::string fitted(std::string line, size_t columns) {
  std::ranges::replace_if(
      line, [](unsigned char c) { return std::iscntrl(c) != 0; }, ' ');
  while (columns > 0 && columns < line.size() && (line[columns] & 0xc0) == 0x80) --columns;
  return line.substr(0, columns);
}

std::string percent(const std::optional<double>& share) {
  return share ? fmt::format("{:.2f}%", 100 * *share) : "";
}

void compare(const std::vector<FinalModel>& models, const std::optional<EvaluationReport>& evaluation) {
  std::vector<Names> rows = {
      {"model", "role", "test accuracy", "agreement", "parameters", "file", "latency"}};
  for (const char* role : {"teacher", "trained", "alone", "taught"}) {
    for (const FinalModel& model : models) {
      if (model.role != role) continue;
      const Scores scores = evaluation && evaluation->models.contains(model.name)
                                ? evaluation->models.at(model.name)
                                : Scores{};
      rows.push_back({model.name, role, percent(scores.accuracy), percent(scores.agreement),
                      format_count(model.parameters), format_bytes(static_cast<double>(model.bytes)),
                      fmt::format("{:.3f} ms", model.latency_ms.value_or(0))});
    }
  }
  print_table("llrrrrr", rows);
}

}  // namespace

std::string describe(const Scores& scores, Source source) {
  std::string text =
      scores.accuracy ? fmt::format("{} accuracy {}, ", name_of(source), percent(scores.accuracy)) : "";
  if (scores.agreement) text += "agreement " + percent(scores.agreement) + ", ";
  text += fmt::format("{} loss {:.4f}", name_of(source), scores.loss);
  for (const auto& [key, value] : scores.others) {
    std::string name = key == "map" ? "mAP" : key;
    std::ranges::replace(name, '_', ' ');
    text += fmt::format(", {} {}", name,
                        key.ends_with("accuracy") ? percent(value) : fmt::format("{:.4g}", value));
  }
  return text;
}

void print_classes(const Scores& scores) {
  constexpr size_t kWidestMatrix = 20;
  const size_t shown = scores.confusion.size() > kWidestMatrix ? 0 : scores.confusion.size();
  std::vector<Names> rows = {scores.confusion.empty() ? Names{"class", "average precision"}
                                                      : Names{"class", "precision", "recall"}};
  for (size_t answer = 0; answer < shown; ++answer) rows[0].push_back(fmt::format("as {}", answer));
  for (size_t label = 0; label < scores.confusion.size(); ++label) {
    const std::string& name = scores.classes[label];
    rows.push_back({name == std::to_string(label) ? name : fmt::format("{} {}", label, name),
                    percent(scores.precision(label)), percent(scores.recall(label))});
    for (size_t answer = 0; answer < shown; ++answer)
      rows.back().push_back(std::to_string(scores.confusion[label][answer]));
  }
  for (const auto& [label, precision] : scores.average_precisions)
    rows.push_back({scores.classes.at(label), percent(precision)});
  if (rows.size() > 1) print_table("l" + std::string(rows[0].size() - 1, 'r'), rows);
}

Display::Display(const Program& program, std::function<Names()> panel)
    : program_(program), panel_(std::move(panel)), terminal_(can_redraw()) {}

std::string Display::erasure() {
  const size_t lines = std::exchange(shown_lines_, 0);
  if (lines == 0) return "";
  return (lines > 1 ? fmt::format("\x1b[{}A", lines - 1) : "") + "\r\x1b[J";
}

void Display::say(const std::string& line) { write_out(erasure() + line + "\n"); }

void Display::tell(double time_s, const RunEvent& event) {
  const std::string& kind = event.event;
  const int64_t step = event.step.value_or(0);
  if (kind == "joined" && (has_planned_ || !program_.experiment().device(event.device).is_local()))
    say(fmt::format("'{}' has joined", event.device));
  if (kind == "waiting")
    say(fmt::format("Waiting for '{}'{}", event.device,
                    event.detail.empty() ? "" : ", because " + event.detail));
  if (kind == "measuring" && program_.experiment().devices.size() > 1)
    say("Measuring the devices and their links");
  if (kind == "refused") say("Refused " + event.detail);
  if (kind == "resumed") say(fmt::format("Resuming after step {}", step));
  if (kind == "lost") say(fmt::format("Lost '{}' after step {}: {}", event.device, step, event.detail));
  if (kind == "left") say(fmt::format("'{}' has handed its stages over and left", event.device));
  if (kind == "late") say(fmt::format("'{}' has missed the deadline", event.device));
  if (kind == "turn" && std::exchange(last_turn_s_, time_s) + 1 < time_s)
    say(fmt::format("'{}' has had its turn", event.device));
  if (kind == "interrupted") say("Saving a checkpoint; interrupt again to stop without it");
  if (kind == "rebalancing") say(fmt::format("Moving stages after step {}: {}", step, event.detail));
  if (kind == "stalled") say("Stalled: " + event.detail);
  if (kind == "recovered") say(fmt::format("Recovered at step {}", step));
  if (kind == "checkpoint") checkpoints_fail_ = false;
  if (kind == "checkpoint_failed" && !std::exchange(checkpoints_fail_, true))
    say(fmt::format("warning: checkpoints are not being saved, and the last good one stays: {}",
                    event.detail));
}

void Display::record(double time_s, const Report& report, const RunStatus& status) {
  std::visit(
      Overloaded{
          [&](const RunEvent& event) { tell(time_s, event); },
          [&](const Planned& planned) {
            has_planned_ = true;
            const Planned last = std::exchange(planned_, planned);
            if (planned.phase != last.phase) say(fmt::format("Phase '{}'", planned.phase));
            if (planned.fills_cache && !last.fills_cache) say("Filling the cache of the teacher's outputs");
            if (planned.placement == last.placement) return;
            for (size_t i = 0; i < planned.placement.size(); ++i) {
              say(fmt::format("Stage {} on '{}': layers {}", i, planned.placement[i].device,
                              describe_stage(program_.experiment().objective.model, planned.placement, i)));
            }
            if (const Experiment& experiment = program_.experiment();
                experiment.placement.empty() && last.placement.empty() && !experiment.clients &&
                planned.forecast.devices.size() < experiment.devices.size())
              say("The other devices would not help, and wait as spares. 'baton plan' explains, and may "
                  "advise more micro-batches");
          },
          [&](const StepReport& step) {
            if (!std::isfinite(step.gradient_norm) && status.skipped_steps == 1) {
              say(fmt::format("Step {} is skipped, because its gradient is not finite", step.step));
            }
            if (time_s >= next_draw_s_) draw(time_s, status);
          },
          [&](const DeviceReport&) {
            if (terminal_ && status.recent_step_s() > 0 && time_s >= next_draw_s_) draw(time_s, status);
          },
          [&](const EvaluationReport& result) {
            say(fmt::format("Epoch {}/{}: {}", result.epoch, program_.epochs(),
                            (result.models.size() > 1 ? result.main + " has " : "") +
                                describe(result.models.at(result.main), result.source)));
          },
          [&](const RoundReport& round) {
            if (!round.missing.empty() &&
                std::exchange(missing_, keys_of(round.missing)) != keys_of(round.missing))
              say(fmt::format("Round {} went on without {}", round.round, quoted_list(missing_)));
            missing_ = keys_of(round.missing);
          },
          [&](const Verdict& verdict) {
            const Watch watch = program_.experiment().watch.value_or(Watch{});
            if (verdict.stopped_early)
              say(fmt::format("Stopping early: the validation {} has not gained in {} evaluation(s)",
                              watch.score, watch.patience));
            if (watch.keeps_best)
              say(fmt::format("Keeping the weights of step {}, with the best validation {}, {:.4g}",
                              verdict.best_step, watch.score, verdict.best_score));
          },
          [](const auto&) {},
      },
      report);
}

void Display::draw(double time_s, const RunStatus& status) {
  next_draw_s_ = time_s + (terminal_ ? 0.2 : 5);
  const int64_t steps = program_.experiment().steps();
  const int64_t step = status.last_step.step;
  const std::string figures =
      fmt::format(" {}/{}  loss {:.4f}  {} samples/s  {} left", step, steps, status.recent_loss(),
                  format_count(std::llround(status.recent_samples_per_s())),
                  format_clock(status.recent_step_s() * static_cast<double>(steps - step)));
  const winsize screen = terminal_size();
  const size_t columns = screen.ws_col - 1;
  const size_t width = std::clamp<size_t>(columns - std::min(columns, figures.size() + 2), 5, 20);
  const auto filled = static_cast<size_t>(static_cast<double>(width) * static_cast<double>(step) /
                                          static_cast<double>(steps));
  const std::string line = "[" + std::string(filled, '#') + std::string(width - filled, '.') + "]" + figures;
  if (!terminal_) return write_out(line + "\n");
  std::string text = erasure() + fitted(line, columns);
  shown_lines_ = 1;
  for (const std::string& row : panel_()) {
    if (shown_lines_ + 1 >= screen.ws_row) break;
    text += "\n" + fitted(row, columns);
    ++shown_lines_;
  }
  write_out(text);
}

void Display::finish(double time_s, const Outcome& outcome, const std::vector<FinalModel>& models,
                     const RunStatus& status) {
  if (outcome.status != Outcome::Status::finished) {
    say(fmt::format("{} after step {}", outcome.failure ? "Failed" : "Interrupted", status.last_step.step));

    return;
  }
  const auto speed = status.samples_per_s();
  say(fmt::format("Finished {} steps in {}{}", format_count(status.last_step.step), format_clock(time_s),
                  speed ? fmt::format(", at {} samples/s", format_count(std::llround(*speed))) : "") +
      (program_.experiment().is_emulated() ? " (emulated devices)" : ""));
  if (status.skipped_steps > 0)
    say(fmt::format("Steps skipped for a non-finite gradient: {}", status.skipped_steps));
  if (const std::string reason = status.inexact_reason(program_.experiment()); !reason.empty())
    say("Not exact: " + reason);
  if (const int64_t all = program_.experiment().test.samples();
      status.evaluation && status.evaluation->samples < all)
    say(fmt::format("A client was missing, so the scores are on {} of the {} test samples",
                    format_count(status.evaluation->samples), format_count(all)));
  if (models.size() > 1) return compare(models, status.evaluation);
  if (status.evaluation)
    say(fmt::format("{}: {}", models[0].name, describe(status.evaluation->models.at(models[0].name))));
}

}  // namespace baton
