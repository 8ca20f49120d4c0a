#include "baton/orchestrator/coordinator/recoveries.h"

#include <algorithm>

namespace baton {

void Recoveries::note_loss() {
  if (!setback_) setback_ = Setback{.lost_ms = outbox_.now_ms(), .reported = progress_.reported()};
}

void Recoveries::note_plan(int64_t checkpoint_step) {
  if (!setback_) return;
  setback_->planned_ms = outbox_.now_ms();
  setback_->replayed_steps = progress_.step() - checkpoint_step;
}

void Recoveries::note_loaded() {
  if (setback_) setback_->loaded_ms = outbox_.now_ms();
}

void Recoveries::note_progress() {
  if (!setback_ || progress_.reported() <= setback_->reported) return;
  outbox_.note({.kind = EventKind::recovered,
                .step = progress_.step(),
                .figures = {{"planning_s", (setback_->planned_ms - setback_->lost_ms) / 1000},
                            {"transfer_s", (setback_->loaded_ms - setback_->planned_ms) / 1000},
                            {"replay_s", (outbox_.now_ms() - setback_->loaded_ms) / 1000},
                            {"replayed_steps", static_cast<double>(setback_->replayed_steps)}}});
  setback_.reset();
}

void Recoveries::note_finish() {
  if (setback_) outbox_.note({.kind = EventKind::recovered, .step = progress_.step()});
  setback_.reset();
}

void Recoveries::reconnect(const Names& devices, Membership& membership) {
  outbox_.note(
      {.kind = EventKind::stalled,
       .step = progress_.step(),
       .detail = fmt::format("nothing was computed or delivered for {:.0f} ms, so all agents connect again",
                             stall_ms_)});
  for (const std::string& device : devices) {
    membership.dismiss(device, Reconnect{});
    for (const std::string& peer : devices) {
      if (device < peer) membership.note_broken_link(device, peer);
    }
  }
  // A link that is only very slow must get through in the end, so the limit doubles, up to the progress
  // timeout.
  stall_ms_ =
      std::max(stall_ms_, std::min(2 * stall_ms_, static_cast<double>(recovery_.progress_timeout_ms)));
}

}  // namespace baton
