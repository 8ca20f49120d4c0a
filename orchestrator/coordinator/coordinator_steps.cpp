// The coordinator within one generation: it hands out orders, and gathers their results and snapshots.
#include <algorithm>
#include "baton/orchestrator/coordinator/coordinator.h"

namespace baton {

void Coordinator::fill_cache() {
  constexpr int64_t kBlocksAhead = 4;
  const bool moves = std::exchange(members_changed_, false) && choose_placement() != deployment_.placement;
  if (cache_->is_full() || moves || interrupted_) return end_generation(false);
  for (; next_block_ < std::min(segment_->end, cache_->filled() + kBlocksAhead); ++next_block_) {
    const Program::Item item = Program::fill_item(*segment_, next_block_);
    send_order(item.order, feeder_->feed(item, deployment_.stages).tensors);
  }
}

void Coordinator::send_order(const Order& order, std::vector<TensorValue> tensors) {
  for (const std::string& device : working_) send(device, order);
  for (TensorValue& tensor : tensors) {
    const std::string& device = deployment_.placement[tensor.stage].device;
    send(device, std::move(tensor));
  }
}

void Coordinator::advance() {
  vault_.settle(ledger_.done());
  const int64_t step = vault_.newest().step;
  if (ledger_.done() == segment_->end && step == segment_->phase->last_step()) {
    return ledger_.done() == program_.size() ? close({.weights = vault_.newest().state})
                                             : end_generation(false);
  }
  if (std::exchange(members_changed_, false)) draining_ |= choose_placement() != deployment_.placement;
  draining_ |= interrupted_;
  script_faults();
  issue_orders();
  const bool all_saved = ledger_.issued() == 0 || step >= program_.at(ledger_.issued() - 1).order.step;
  if (draining_ && all_saved && ledger_.done() == ledger_.issued()) end_generation(false);
}

void Coordinator::record(const std::string& device, const OrderDone& done) {
  const int64_t before = ledger_.done();
  for (Report& result : ledger_.record(now_ms_, device, done)) effects_.emplace_back(std::move(result));
  for (int64_t sequence = before; sequence < ledger_.done(); ++sequence) {
    order_ms_ = now_ms_ - std::exchange(last_done_ms_, now_ms_);
    if (const Order order = program_.at(sequence).order; order.trains)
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
  if (vault_.covers(order.step)) return false;
  if (draining_ || order.step == segment_->phase->last_step()) return true;
  if (const int64_t every = experiment_.recovery.checkpoint_every; every > 0) return order.step % every == 0;
  return order.trains && vault_.expected() == 0 && !storing_ && pacer_.is_due();
}

void Coordinator::issue_orders() {
  // Enough that agents never wait between orders, and so few that a hand-over comes soon.
  constexpr double kLongOrderMs = 100;
  constexpr size_t kMostSnapshots = 2;
  const int64_t ahead = order_ms_ > kLongOrderMs ? 2 : 4;
  while (ledger_.issued() < std::min(segment_->end, ledger_.done() + ahead)) {
    if (draining_ && (ledger_.issued() == 0 || vault_.covers(program_.at(ledger_.issued() - 1).order.step)))
      return;
    Program::Item item = program_.at(ledger_.issued());
    Order& order = item.order;
    // A scripted fault strikes between its step and the next.
    if (next_fault_ < experiment_.faults.size() && order.step > experiment_.faults[next_fault_].step) return;
    order.settled_step = vault_.newest().step;
    order.retained_step = retained_step_;
    order.snapshot = wants_snapshot(order);
    if (order.snapshot) {
      if (vault_.expected() >= kMostSnapshots) return;
      vault_.expect(order.step, order.sequence, working_);
      pacer_.ordered(order.step);
    }
    Feeder::Feed feed = feeder_->feed(item, deployment_.stages, cache_ ? &*cache_ : nullptr);
    ledger_.issue(now_ms_, working_, std::move(feed.counts), feed.samples);
    send_order(order, std::move(feed.tensors));
  }
}

void Coordinator::script_faults() {
  for (; next_fault_ < experiment_.faults.size() && experiment_.faults[next_fault_].step <= ledger_.step();
       ++next_fault_) {
    effects_.emplace_back(experiment_.faults[next_fault_]);
  }
}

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
