#include "baton/orchestrator/coordinator/modes/rounds.h"

#include <algorithm>

namespace baton {

Rounds::Rounds(const ModeContext& context, ClientPool& pool)
    : context_(context),
      run_(context.run),
      clients_(*run_.experiment().clients),
      pool_(pool),
      states_(context),
      turns_(context, states_) {
  const std::map<std::string, AnswerCounts> counted = counted_results(*run_.placing->segment().phase);
  for (const StageProgram& stage : context.deployment->stages) {
    for (const Graph& graph : stage.graphs) {
      for (const Output& output : graph.outputs) {
        if (output.kind != OutputKind::result) continue;
        const auto counts = counted.find(output.name);
        results_.emplace(output.name,
                         counts == counted.end() ? graph.type(output.tensor) : counts->second.type());
      }
    }
  }
}

void Rounds::complete(Ticket ticket) {
  if (!round_ || !round_->complete(ticket)) turns_.complete(std::move(ticket));
}

void Rounds::take(work::Answer& answer) {
  if (!turns_.take(answer) && round_) round_->take(answer);
}

std::optional<std::string> Rounds::objection(const TensorValue& result) const {
  if (states_.is_upload(result.name)) return states_.objection(result);
  const auto [first, last] = results_.equal_range(result.name);
  if (std::any_of(first, last, [&](const auto& known) { return known.second == result.value.type(); }))
    return std::nullopt;
  return fmt::format("it sent '{}', {}, which does not fit the model", result.name,
                     to_string(result.value.type()));
}

void Rounds::drop(int client, const std::string& why) {
  if (round_) round_->note_drop(client, why);
  turns_.drop(client);
}

bool Rounds::go_on_without(const std::string& device, const std::string& why) {
  if (!run_.is_client(device) || (round_ && round_->has_failed())) return false;
  std::vector<int> seats = turns_.seats();
  std::erase(seats, clients_.seat_of(device));
  turns_.set_seats(seats);
  const std::vector<int> clients = turns_.clients_on(device);
  // No client is missing because a worker is. The others repeat the round, and so give the same weights.
  if (clients_.has_workers) return clients.empty() && !seats.empty();
  if (clients.empty()) return !round_ || round_->drop_from_sum(clients_.seat_of(device).value(), why);
  if (!can_spare_one()) return false;
  drop(clients[0], why);
  return true;
}

void Rounds::close_items() {
  if (!round_) return;
  run_.close_items(round_->done());
  if (!round_->is_over()) return;
  if (const std::optional<RoundReport> report = round_->report()) {
    // Which clients were missing, or came first, depends on the moment, so a replay would give other weights.
    // A private round must reach the clients only once, and the replay of a secure one needs them all again.
    if (!report->missing.empty() || clients_.buffer > 0 || run_.experiment().dp || clients_.sums_securely())
      run_.checkpoints.require(report->step);
    run_.outbox.report(*report);
    if (report->clipped_values > 0)
      run_.outbox.note(
          {.kind = EventKind::clipped,
           .step = report->step,
           .detail = fmt::format("in round {}, secure aggregation has clipped {} change(s) of a value to {}",
                                 report->round, report->clipped_values, kLargestChange),
           .figures = {{"values", static_cast<double>(report->clipped_values)}}});
  }
  round_.reset();
}

void Rounds::await(const Names& clients, const std::string& why) {
  if (!waiting_) waiting_.emplace(run_.outbox.awake_ms(), Absences(run_.membership, run_.outbox));
  auto& [since_ms, absences] = *waiting_;
  if (clients.empty()) throw error(Code::data, "the run cannot go on, since {}", why);
  for (const std::string& client : run_.membership.missing(clients)) {
    if (absences.report(client, why)) run_.faults.revive(client);
  }
  const int64_t wait_ms = run_.experiment().recovery.wait_ms;
  if (run_.outbox.awake_ms() - since_ms > static_cast<double>(wait_ms))
    throw error(Code::lost, "{} did not return within {} ms, and {}", quoted_list(clients, 8), wait_ms, why);
}

std::optional<std::vector<int>> Rounds::seats_for_secure_sum(const std::vector<int>& seats) {
  const std::vector<int> candidates = secure_candidates(run_.schedule, run_.progress.done());
  std::vector<int> present;
  std::ranges::set_intersection(candidates, seats, std::back_inserter(present));
  const Commitments& commitments = run_.commitments_at(run_.progress.done());
  const bool are_too_few = std::ssize(present) < std::min(clients_.needed(), std::ssize(candidates)) ||
                           std::ssize(present) < clients_.secure_threshold;
  if (std::optional<std::vector<int>> chosen = commitments.choose(present); chosen && !are_too_few) {
    waiting_.reset();
    return chosen;
  }
  const std::vector<int> committed = commitments.lacking(present);
  if (!are_too_few && !std::ranges::includes(candidates, committed))
    throw error(Code::data,
                "the clients have begun to unmask the next round with one that is no longer chosen for it")
        .hint("resume with the clients and the fraction that the run had");
  Names lacking;
  for (int client = 0; client < std::ssize(clients_.members); ++client) {
    const bool is_wanted = std::ranges::binary_search(are_too_few ? candidates : committed, client) ||
                           (are_too_few && !clients_.members[client].is_described);
    if (is_wanted && !std::ranges::binary_search(present, client))
      lacking.push_back(clients_.members[client].name);
  }
  await(lacking, are_too_few
                     ? fmt::format("a secure sum needs {} of the round's clients", clients_.needed())
                     : "the others have begun to unmask this round with it, and refuse to do so without it");
  return std::nullopt;
}

std::optional<WorkMode::Status> Rounds::begin_round(bool is_draining) {
  if (is_draining) return Status::over;
  if (!run_.checkpoints.insist(run_.state.newest())) return Status::held_up;
  if (run_.progress.done() >= run_.early_stopping.barrier()) return Status::held_up;
  // An evaluation replaces the clients' weights, so turns that have outlived their round must end first.
  // After the last step nothing would take their uploads.
  if (!run_.schedule.at(run_.progress.done()).trains()) {
    const bool is_last = run_.state.newest().step == run_.placing->segment().phase->last_step();
    while (is_last && !turns_.under_way().empty()) turns_.drop(turns_.under_way().back().client());
    if (!turns_.under_way().empty()) return Status::held_up;
  }

  for (const std::string& device : pool_.take_newcomers()) {
    states_.restart(clients_.seat_of(device).value());
    context_.dispatcher.restart_line(device);
  }
  const Names present = pool_.enlisted();
  std::vector<int> seats;
  for (const std::string& device : present) {
    seats.push_back(clients_.seat_of(device).value());
    if (run_.membership.members().at(device).is_leaving())
      run_.membership.let_leave(device, "its stages are handed over");
  }
  // The pool must first hear of those that have just left.
  if (run_.membership.has_changes()) return Status::held_up;
  if (clients_.count_able(present) < clients_.needed()) {
    const bool are_more_getting_ready =
        clients_.count_able(keys_of(run_.membership.members())) >= clients_.needed();
    return are_more_getting_ready ? Status::held_up : Status::over;
  }
  std::ranges::sort(seats);
  if (clients_.sums_securely() && run_.schedule.at(run_.progress.done()).trains()) {
    std::optional<std::vector<int>> chosen = seats_for_secure_sum(seats);
    if (!chosen) return Status::held_up;
    seats = *std::move(chosen);
  }
  if (const RunSchedule::Item first = run_.schedule.at(run_.progress.done()); first.draws_lot()) {
    if (!run_.budget.admits(first.order.step)) return Status::held_up;
    run_.budget.note_ordered(first.order.step);
  }
  turns_.set_seats(std::move(seats));
  round_.emplace(context_, states_, turns_);
  return std::nullopt;
}

bool Rounds::drop_one_hopeless() {
  // Half as many as end a run, so that one client's bad data does not end it for all.
  constexpr int64_t kMostSkipped = 10;
  for (const Turn& turn : turns_.under_way()) {
    const double taken_ms = run_.outbox.awake_ms() - turn.since_ms;
    const bool is_late = clients_.deadline_ms > 0 && (!round_ || round_->has_deadline()) &&
                         turn.open_orders > 0 && taken_ms > static_cast<double>(clients_.deadline_ms);
    // Between two rounds there is no report that could say why it was dropped.
    if (!is_late && (turn.work.skipped_in_a_row < kMostSkipped || !round_)) continue;
    if (!can_spare_one()) return false;
    if (is_late)
      run_.outbox.note({.kind = EventKind::late,
                        .device = clients_.members[turn.client()].name,
                        .step = run_.progress.step()});
    drop(turn.client(), is_late ? "it missed the deadline"
                                : fmt::format("{} of its gradients in a row were not finite", kMostSkipped));
    return true;
  }
  return false;
}

void Rounds::issue_orders() {
  turns_.note_time();
  for (bool has_dropped = true; has_dropped;) has_dropped = drop_one_hopeless();
  // Where clients take turns, no step is reported before the round's end. So a scripted fault strikes once
  // the orders up to its step are done.
  while (true) {
    const int64_t last_step = run_.faults.last_step_before_fault();
    const bool is_held_by_fault = round_ ? round_->issue(last_step) : turns_.issue(last_step);
    if (!is_held_by_fault || !context_.dispatcher.is_idle()) return;
    run_.faults.strike_through(last_step);
  }
}

WorkMode::Status Rounds::advance(bool is_draining) {
  while (true) {
    if (round_ && round_->has_failed()) return Status::over;
    close_items();
    if (run_.apply_early_end() || run_.is_segment_done()) return Status::over;
    run_.faults.strike_through(run_.progress.step());
    run_.progress.start(run_.outbox.now_ms());
    const std::optional<Status> obstacle = round_ ? std::nullopt : begin_round(is_draining);
    if (obstacle == Status::over) return Status::over;
    issue_orders();
    // A round that needs nothing more from any device would otherwise wait for the next event.
    close_items();
    if (round_ && round_->has_failed()) return Status::over;
    if (round_ || obstacle) return context_.dispatcher.is_idle() ? Status::held_up : Status::devices_work;
  }
}

void Rounds::check_invariants() const {
  BATON_CHECK(round_ || !turns_.under_way().empty() || context_.dispatcher.is_idle());
  BATON_CHECK(round_ || clients_.buffer > 0 || (turns_.under_way().empty() && turns_.uploaded().empty()));
  turns_.check_invariants();
  if (round_) round_->check_invariants();
}

}  // namespace baton
