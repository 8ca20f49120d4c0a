#include "baton/orchestrator/coordinator/modes/pipeline.h"

#include <algorithm>

#include "baton/orchestrator/planner/replicas.h"

namespace baton {

Pipeline::Pipeline(const ModeContext& context)
    : context_(context),
      run_(context.run),
      segment_(run_.placing->segment()),
      devices_(context.deployment->devices()),
      batches_(context),
      next_item_(run_.progress.done()),
      last_done_ms_(run_.outbox.now_ms()) {
  // The devices send their shares side by side, so the slowest decides.
  double upload_s = 0;
  for (const std::string& device : devices_) {
    const LinkSpeed link =
        run_.profiler.fleet().link(run_.experiment(), Party::orchestrator(), Party::device(device));
    const auto bytes = static_cast<double>(snapshot_bytes(*segment_.phase, *context.deployment, device));
    upload_s = std::max(upload_s, bytes / link.bytes_per_s);
  }
  run_.checkpoints.pacer().expect_upload(1000 * upload_s);
}

void Pipeline::complete(Ticket ticket) {
  if (batches_.complete(ticket)) return;
  const RunSchedule::Item item = run_.schedule.at(ticket.item);
  if (ticket.work.is_detailed) run_.outbox.report(ticket.work);
  // Only the first graph, which is that of a full batch, has a forecast to compare with.
  if (item.trains() && item.work().graph == 0) run_.placing->observe(ticket.work);
  if (run_.schedule.purpose() == RunSchedule::Purpose::prediction) {
    run_.outbox.report(Predicted{item.batch, std::move(ticket.results)});
  } else if (!item.trains()) {
    ticket.tally.answers = std::move(ticket.results);
  }
  run_.progress.add(ticket.item, ticket.tally);
}

void Pipeline::close_items() {
  const int64_t first = run_.progress.done();
  run_.close_items(context_.dispatcher.first_open_item(next_item_));
  const double now_ms = run_.outbox.now_ms();
  for (int64_t index = first; index < run_.progress.done(); ++index) {
    item_ms_ = now_ms - last_done_ms_;
    last_done_ms_ = now_ms;
    const RunSchedule::Item item = run_.schedule.at(index);
    if (item.trains()) run_.checkpoints.pacer().step_done(now_ms, item.order.step, item_ms_);
  }
}

WorkMode::Status Pipeline::advance(bool is_draining) {
  close_items();
  if (run_.apply_early_end() || run_.is_segment_done()) return Status::over;
  run_.faults.strike_through(run_.progress.step());
  run_.progress.start(run_.outbox.now_ms());
  const Status status = issue_orders(is_draining);

  const bool is_idle =
      run_.progress.done() == next_item_ && run_.state.expected_count() == 0 && !batches_.is_writing();
  if (!is_idle) return status;
  if (is_draining && (is_covered() || run_.has_trained(segment_))) return Status::over;
  // With nothing out on the devices, it waits for a batch, or early stopping or the privacy budget waits for
  // the disk.
  return Status::held_up;
}

int64_t Pipeline::orders_ahead() const {
  // Enough that agents never wait between orders, and so few that a hand-over comes soon.
  constexpr double kLongItemMs = 100;
  int64_t ahead = item_ms_ > kLongItemMs ? 2 : 4;
  for (const auto& [device, versions] : context_.deployment->versions)
    ahead = std::max<int64_t>(ahead, versions + 2);
  return ahead;
}

bool Pipeline::is_covered() const {
  if (next_item_ == 0 || !run_.trains() || run_.has_ended_early()) return true;
  return run_.state.covers(run_.schedule.at(next_item_ - 1).order.step);
}

bool Pipeline::wants_snapshot(const RunSchedule::Item& item, bool is_draining) const {
  const int64_t step = item.order.step;
  if (!run_.trains() || run_.state.covers(step) || run_.has_ended_early()) return false;
  const bool is_needed = is_draining || step == segment_.phase->last_step() ||
                         run_.early_stopping.awaits(step) || run_.state.has_begun(step) ||
                         run_.budget.ends_with(step);
  return is_needed || run_.checkpoints.is_due(step, item.trains(), run_.state.expected_count());
}

WorkMode::Status Pipeline::issue_orders(bool is_draining) {
  const int64_t end =
      std::min({segment_.end, run_.progress.done() + orders_ahead(), run_.early_stopping.barrier()});
  for (; next_item_ < end; ++next_item_) {
    // A drain needs only one more order, and that only for its snapshot.
    if (is_draining && is_covered()) break;
    RunSchedule::Item item = run_.schedule.at(next_item_);
    if (item.order.step > run_.faults.last_step_before_fault()) break;
    if (item.trains() && !run_.budget.admits(item.order.step)) break;
    if (!batches_.prepare(item)) return batches_.is_writing() ? Status::devices_work : Status::held_up;
    if (wants_snapshot(item, is_draining)) {
      if (run_.state.expected_count() >= size_t{kMostSnapshotsUnderWay}) break;
      item.order.snapshot = true;
      run_.state.expect(item.order.step, next_item_, devices_);
      run_.checkpoints.pacer().ordered(item.order.step);
    }
    work::Batch batch = batches_.pop(item);
    auto& run_batch = std::get<RunBatch>(item.order.work);
    run_batch.graph = batch.graph.value_or(run_batch.graph);
    run_batch.samples = std::move(batch.samples);
    if (item.draws_lot()) {
      run_batch.draw = run_.budget.draw_of(item.order.step);
      run_.budget.note_ordered(item.order.step);
    }
    context_.dispatcher.issue(item.order, {.item = next_item_, .tally = std::move(batch.tally)},
                              std::move(batch.tensors));
    // The following batch loads meanwhile, so that it can go out as soon as there is room.
    if (next_item_ + 1 < segment_.end) batches_.request(run_.schedule.at(next_item_ + 1));
  }
  return Status::devices_work;
}

void Pipeline::check_invariants() const {
  BATON_CHECK(segment_.first <= run_.progress.done() && run_.progress.done() <= next_item_);
  BATON_CHECK(next_item_ <= segment_.end && next_item_ <= run_.early_stopping.barrier());
  BATON_CHECK(run_.state.expected_count() <= size_t{kMostSnapshotsUnderWay});
}

}  // namespace baton
