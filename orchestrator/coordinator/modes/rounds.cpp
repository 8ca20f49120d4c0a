#include "baton/orchestrator/coordinator/modes/rounds.h"

#include <algorithm>

namespace baton {

Rounds::Rounds(const ModeContext& context, ClientPool& pool)
    : context_(context),
      run_(context.run),
      clients_(*run_.experiment().clients),
      pool_(pool),
      states_(context) {
  for (const StageProgram& stage : context.deployment->stages) {
    for (const Graph& graph : stage.graphs) {
      for (const Output& output : graph.outputs) {
        if (output.kind == OutputKind::result) results_.emplace(output.name, graph.type(output.tensor));
      }
    }
  }
}

void Rounds::take(work::Answer& answer) {
  if (round_) round_->take(answer);
}

std::optional<std::string> Rounds::objection(const TensorValue& result) const {
  if (states_.is_upload(result.name)) return states_.objection(result);
  const auto [first, last] = results_.equal_range(result.name);
  if (std::any_of(first, last, [&](const auto& known) { return known.second == result.value.type(); }))
    return std::nullopt;
  return fmt::format("it sent '{}', {}, which does not fit the model", result.name,
                     to_string(result.value.type()));
}

bool Rounds::go_on_without(const std::string& device, const std::string& why) {
  if (!run_.is_client(device)) return false;
  if (!round_) return true;
  if (!round_->can_spare(device)) return false;
  round_->drop(device, why);
  return true;
}

void Rounds::close_items() {
  if (!round_) return;
  run_.close_items(context_.dispatcher.first_open_item(round_->issued()));
  if (!round_->is_over()) return;
  if (const std::optional<RoundReport> report = round_->report()) {
    // Which clients were missing depends on the moment, so a replay would give other weights.
    if (!report->missing.empty()) run_.checkpoints.require(report->step);
    run_.outbox.report(*report);
  }
  round_.reset();
}

int64_t Rounds::count_able(const Names& clients) const {
  return std::ranges::count_if(clients, [&](const std::string& name) {
    const Client* client = clients_.find(name);
    return client != nullptr && client->samples[kTraining] > 0;
  });
}

std::optional<WorkMode::Status> Rounds::begin_round(bool is_draining) {
  if (is_draining) return Status::over;
  if (!run_.checkpoints.insist(run_.state.newest())) return Status::held_up;
  if (run_.progress.done() >= run_.early_stopping.barrier()) return Status::held_up;

  for (const std::string& client : pool_.take_newcomers()) {
    states_.restart(clients_.index_of(client));
    context_.dispatcher.restart_line(client);
  }
  const Names present = pool_.enlisted();
  for (const std::string& client : present) {
    if (run_.membership.members().at(client).is_leaving())
      run_.membership.let_leave(client, "its stages are handed over");
  }
  // The pool must first hear of those that have just left.
  if (run_.membership.has_changes()) return Status::held_up;
  if (count_able(present) < clients_.needed()) {
    const bool are_more_getting_ready = count_able(keys_of(run_.membership.members())) >= clients_.needed();
    return are_more_getting_ready ? Status::held_up : Status::over;
  }
  round_.emplace(context_, states_, present);
  return std::nullopt;
}

void Rounds::issue_orders() {
  while (const std::optional<std::string> late = round_->find_straggler()) {
    run_.outbox.note({.kind = EventKind::late, .device = *late, .step = run_.progress.step()});
    round_->drop(*late, "it missed the deadline");
  }
  // Where clients take turns, no step is reported before the round's end. So a scripted fault strikes once
  // the orders up to its step are done.
  while (true) {
    const bool is_held_by_fault = round_->issue(run_.faults.last_step_before_fault());
    if (!is_held_by_fault || !context_.dispatcher.is_idle()) return;
    run_.faults.strike_through(run_.faults.last_step_before_fault());
  }
}

WorkMode::Status Rounds::advance(bool is_draining) {
  while (true) {
    close_items();
    if (run_.apply_early_stopping() || run_.is_segment_done()) return Status::over;
    run_.faults.strike_through(run_.progress.step());
    run_.progress.start(run_.outbox.now_ms());
    if (!round_) {
      if (const std::optional<Status> obstacle = begin_round(is_draining)) return *obstacle;
    }
    issue_orders();
    if (!context_.dispatcher.is_idle()) return Status::devices_work;
    // A round that needs nothing more from any device would otherwise wait for the next event.
    close_items();
    if (round_) return Status::held_up;
  }
}

void Rounds::check_invariants() const {
  BATON_CHECK(round_ || context_.dispatcher.is_idle());
  if (round_) round_->check_invariants();
}

}  // namespace baton
