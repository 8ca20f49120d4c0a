#include "baton/orchestrator/coordinator/checkpoint_policy.h"

#include <algorithm>

namespace baton {

bool CheckpointPolicy::is_due(int64_t step, bool trains, size_t expected) const {
  if (recovery_.checkpoint_every > 0) return step % recovery_.checkpoint_every == 0;
  // The pacer measures one checkpoint at a time.
  return trains && expected == 0 && !is_writing() && pacer_.is_due();
}

void CheckpointPolicy::write(const Checkpoint& checkpoint) {
  offered_step_ = checkpoint.step;
  writing_ = outbox_.ask(work::Store{checkpoint});
}

void CheckpointPolicy::offer(const Checkpoint& newest) {
  if (!is_writing() && newest.step > offered_step_) write(newest);
}

bool CheckpointPolicy::insist(const Checkpoint& newest) {
  if (saved_step_ >= required_step_) return true;
  offer(newest);
  if (is_writing() || !failures_) return false;
  if (outbox_.awake_ms() - failures_->since_ms > static_cast<double>(recovery_.wait_ms)) {
    throw failures_->last
        .within(
            "a round depended on which clients came when, which no replay could repeat, and its checkpoint "
            "is not saved")
        .hint("make room, and go on with --resume");
  }
  if (outbox_.awake_ms() >= failures_->retry_ms) write(newest);
  return false;
}

void CheckpointPolicy::note_failure(const Error& failure) {
  constexpr double kFirstPauseMs = 100;
  constexpr double kLongestPauseMs = 10'000;
  const double now_ms = outbox_.awake_ms();
  const double since_ms = failures_ ? failures_->since_ms : now_ms;
  const double pause_ms = failures_ ? std::min(2 * failures_->pause_ms, kLongestPauseMs) : kFirstPauseMs;
  failures_ = {.last = failure, .since_ms = since_ms, .pause_ms = pause_ms, .retry_ms = now_ms + pause_ms};
  outbox_.note({.kind = EventKind::checkpoint_failed, .step = offered_step_, .detail = failure.what()});
}

bool CheckpointPolicy::take(const work::Answer& answer) {
  if (writing_ != answer.id) return false;
  writing_.reset();
  pacer_.stored(outbox_.now_ms());
  if (const auto* failure = std::get_if<Error>(&answer.result)) {
    note_failure(*failure);
    return true;
  }
  failures_.reset();
  retained_step_ = saved_step_;
  saved_step_ = offered_step_;
  outbox_.note({.kind = EventKind::checkpoint, .step = saved_step_});
  return true;
}

void CheckpointPolicy::check_invariants() const {
  BATON_CHECK(retained_step_ <= saved_step_ && saved_step_ <= offered_step_);
  BATON_CHECK(!writing_ || outbox_.is_pending(*writing_));
  // A checkpoint that was offered is being written, is saved, or has failed.
  BATON_CHECK(writing_ || saved_step_ == offered_step_ || failures_);
}

}  // namespace baton
