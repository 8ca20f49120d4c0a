// The coordinator within one generation: it hands out orders, and gathers their results and snapshots.
#include <algorithm>
#include "baton/orchestrator/coordinator/coordinator.h"

namespace baton {

void Coordinator::go_on() {
  try {
    if (state_ == State::running) segment_->fills_cache ? fill_cache() : advance();
    // A round that needs nothing more from any device would otherwise wait for the next event.
    if (state_ == State::running && rounds_ && dispatcher_->is_idle()) advance();
  } catch (const Error& failure) {
    // A data file can break while the run reads it.
    close({Outcome::Status::failed, failure});
  }
}

bool Coordinator::is_loaded(const Program::Item& item) {
  if (feeder_ && feeder_->prepare(item)) return true;
  moved_ms_ = now_ms_;
  return false;
}

bool Coordinator::has_trained(const Segment& segment) const {
  return judge_.is_over() ||
         (!judge_.is_watching(segment) && program_.is_trained(segment, vault_.newest().step));
}

void Coordinator::consult_judge() {
  store_newest();
  const std::optional<Verdict> verdict =
      offered_step_ < vault_.newest().step ? std::nullopt : judge_.decide();
  if (!verdict) return;
  effects_.emplace_back(*verdict);
  next_fault_ = experiment_.faults.size();
  ledger_.skip_to(program_.closing_test());
  // The closing test starts from the weights that the judge has chosen.
  if (state_ == State::running) end_generation(false);
}

void Coordinator::fill_cache() {
  constexpr int64_t kBlocksAhead = 4;
  const bool moves = std::exchange(members_changed_, false) && must_move();
  if (cache_->is_full() || moves || interrupted_) return end_generation(false);
  for (; next_ < std::min(segment_->end, cache_->filled() + kBlocksAhead); ++next_) {
    const Program::Item item = Program::fill_item(*segment_, next_);
    if (!is_loaded(item)) return;
    dispatcher_->issue(item.order, {next_}, feeder_->feed(item, deployment_.stages).tensors);
  }
}

void Coordinator::flush_orders() {
  if (!dispatcher_) return;
  for (auto& [device, message] : dispatcher_->take_outgoing()) {
    if (is_working(device)) send(device, std::move(message));
  }
}

void Coordinator::take(std::optional<Ticket> ticket) {
  if (!ticket) return;
  if (segment_->fills_cache && cache_) {
    for (TensorValue& result : ticket->results) {
      result.sequence = ticket->item;
      cache_->add(result);
    }
    return;
  }
  if (program_.purpose() != Program::Purpose::prediction && !ticket->results.empty() &&
      !program_.at(ticket->item).trains())
    ticket->tally.answers = std::exchange(ticket->results, {});
  ledger_.add(ticket->item, ticket->tally);
  if (ticket->work.is_detailed) effects_.emplace_back(ticket->work);
  if (!rounds_) {
    const Program::Item item = program_.at(ticket->item);
    if (item.trains() && item.work().graph == 0 && balancer_.observe(now_ms_, ticket->work, surveyor_))
      consider_moving();
    if (!ticket->results.empty())
      effects_.emplace_back(Predicted{program_.at(ticket->item).batch, std::move(ticket->results)});
  } else if (const auto client = rounds_->take(*std::move(ticket))) {
    report({.event = "turn", .device = *client});
  }
}

void Coordinator::drop_client(Rounds& rounds, const std::string& device, const std::string& why) {
  for (Ticket& ticket : rounds.drop(device, why)) take(std::move(ticket));
}

void Coordinator::advance() {
  close_items(rounds_ ? std::max(ledger_.done(), rounds_->issued()) : next_);
  if (state_ != State::running) return;
  vault_.settle(ledger_.done());
  if (auto round = rounds_ ? rounds_->conclude(ledger_.done()) : std::nullopt) {
    awaits_disk_ = !round->missing.empty();
    effects_.emplace_back(*std::move(round));
  }
  consult_judge();
  if (state_ != State::running) return;
  const int64_t step = vault_.newest().step;
  if (ledger_.done() == segment_->end && has_trained(*segment_)) {
    return ledger_.done() == program_.size() ? close({.weights = vault_.newest().state})
                                             : end_generation(false);
  }
  if (std::exchange(members_changed_, false)) draining_ |= must_move();
  draining_ |= interrupted_;
  script_faults(ledger_.step());
  ledger_.start(now_ms_);
  dispatcher_->note_checkpoints(step, retained_step_);
  constexpr double kTraceIntervalMs = 2000;
  if (now_ms_ > traced_ms_ + kTraceIntervalMs) {
    traced_ms_ = now_ms_;
    dispatcher_->trace_next_step();
  }
  if (rounds_) return advance_rounds(*rounds_);
  issue_orders();
  const bool all_saved = next_ == 0 || has_trained(*segment_) || step >= program_.at(next_ - 1).order.step;
  if (draining_ && all_saved && ledger_.done() == next_) end_generation(false);
}

void Coordinator::advance_rounds(Rounds& rounds) {
  if (rounds.is_idle()) {
    if (awaits_disk_ && (storing_ || offered_step_ < vault_.newest().step)) return;
    if (draining_) return end_generation(false);
    if (ledger_.done() >= judge_.barrier()) return;
    rounds.begin(ledger_.done(), working_);
  }
  while (const auto late = rounds.find_straggler(now_ms_)) {
    report({.event = "late", .device = *late, .step = ledger_.step()});
    drop_client(rounds, *late, "it missed the deadline");
  }
  while (rounds.issue(now_ms_, last_step_before_fault()) && dispatcher_->is_idle())
    script_faults(last_step_before_fault());
}

void Coordinator::close_items(int64_t issued) {
  const int64_t before = ledger_.done();
  for (Report& result : ledger_.close(now_ms_, dispatcher_->first_open_item(issued))) {
    if (const auto* evaluation = std::get_if<EvaluationReport>(&result)) judge_.note(*evaluation);
    effects_.emplace_back(std::move(result));
  }
  for (int64_t sequence = before; sequence < ledger_.done(); ++sequence) {
    order_ms_ = now_ms_ - std::exchange(last_done_ms_, now_ms_);
    if (const Order order = program_.at(sequence).order; order.update() != nullptr)
      pacer_.step_done(now_ms_, order.step, order_ms_);
  }
  if (setback_ && ledger_.reported() > setback_->reported) {
    const Setback past = *std::exchange(setback_, std::nullopt);
    report({.event = "recovered",
            .step = ledger_.step(),
            .figures = {{"planning_s", (past.planned_ms - past.lost_ms) / 1000},
                        {"transfer_s", (past.loaded_ms - past.planned_ms) / 1000},
                        {"replay_s", (now_ms_ - past.loaded_ms) / 1000},
                        {"replayed_steps", static_cast<double>(past.replayed_steps)}}});
  }
  if (auto failure = ledger_.divergence()) close({Outcome::Status::failed, std::move(failure)});
}

bool Coordinator::wants_snapshot(const Order& order) const {
  if (program_.purpose() != Program::Purpose::training || vault_.covers(order.step) || judge_.is_over())
    return false;
  if (draining_ || order.step == segment_->phase->last_step() || order.step == judge_.awaited_step())
    return true;
  if (const int64_t every = experiment_.recovery.checkpoint_every; every > 0) return order.step % every == 0;
  return order.update() != nullptr && vault_.expected() == 0 && !storing_ && pacer_.is_due();
}

void Coordinator::issue_orders() {
  // Enough that agents never wait between orders, and so few that a hand-over comes soon.
  constexpr double kLongOrderMs = 100;
  int64_t ahead = order_ms_ > kLongOrderMs ? 2 : 4;
  for (const auto& entry : deployment_.versions) ahead = std::max<int64_t>(ahead, entry.second + 2);
  // A device's memory is planned for one.
  const size_t most_snapshots = std::ranges::any_of(deployment_.forecast.devices,
                                                    [&](const auto& entry) {
                                                      const Member* member = roster_.find(entry.first);
                                                      return member != nullptr && member->memory_bytes > 0 &&
                                                             member->memory_bytes < 2 * entry.second.bytes;
                                                    })
                                    ? 1
                                    : 2;
  for (; next_ < std::min({segment_->end, ledger_.done() + ahead, judge_.barrier()}); ++next_) {
    if (draining_ && (next_ == 0 || judge_.is_over() || vault_.covers(program_.at(next_ - 1).order.step)))
      return;
    Program::Item item = program_.at(next_);
    Order& order = item.order;
    if (order.step > last_step_before_fault() || !is_loaded(item)) return;
    order.snapshot = wants_snapshot(order);
    if (order.snapshot) {
      if (vault_.expected() >= most_snapshots) return;
      vault_.expect(order.step, next_, working_);
      pacer_.ordered(order.step);
    }
    Feeder::Feed feed = feeder_->feed(item, deployment_.stages, cache_ ? &*cache_ : nullptr);
    dispatcher_->issue(order, {next_, -1, std::move(feed.tally)}, std::move(feed.tensors));
  }
}

// A scripted fault strikes between its step and the next.
int64_t Coordinator::last_step_before_fault() const {
  return next_fault_ < experiment_.faults.size() ? experiment_.faults[next_fault_].step : INT64_MAX;
}

void Coordinator::script_faults(int64_t step) {
  while (last_step_before_fault() <= step) {
    const Fault& fault = experiment_.faults[next_fault_++];
    fault.action == Fault::Action::slow ? emulate(fault.device)
                                        : static_cast<void>(effects_.emplace_back(fault));
  }
}

void Coordinator::report_crossings() { effects_.emplace_back(std::exchange(crossed_, {})); }

// A disk that is slower than the checkpoints come gets only the newest.
void Coordinator::store_newest() {
  if (storing_ || vault_.newest().step <= offered_step_) return;
  storing_ = true;
  offered_step_ = vault_.newest().step;
  effects_.emplace_back(Store{vault_.newest()});
}

void Coordinator::stored(const Stored& result) {
  storing_ = false;
  pacer_.stored(now_ms_);
  if (result.failure)
    return report({.event = "checkpoint_failed", .step = offered_step_, .detail = result.failure->what()});
  retained_step_ = std::exchange(saved_step_, offered_step_);
  report({.event = "checkpoint", .step = saved_step_});
}

}  // namespace baton
