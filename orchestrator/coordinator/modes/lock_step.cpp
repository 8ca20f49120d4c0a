#include "baton/orchestrator/coordinator/modes/lock_step.h"

#include <algorithm>

namespace baton {

void LockStep::move_on() {
  ++item_;
  are_batches_out_ = false;
  mean_.reset();
}

bool LockStep::send_batches() {
  bool are_all_loaded = true;
  for (const Turn& turn : turns_.under_way()) are_all_loaded &= turns_.is_loaded(turn, item_);
  if (!are_all_loaded) return false;
  for (Turn& turn : turns_.under_way()) {
    if (!turns_.send_batch(turn, item_)) continue;
    if (!clients_.share_means) turns_.send(turn, {.work = UploadState{states_.step_uploads(step())}}, item_);
    turn.since_ms = context_.run.outbox.awake_ms();
  }
  are_batches_out_ = true;
  return true;
}

bool LockStep::average() {
  const auto is_computing = [](const Turn& turn) { return turn.upload.samples > 0 && turn.open_orders > 0; };
  const bool have_computed = std::ranges::none_of(turns_.under_way(), is_computing);
  // Only an owner knows what its batch counts for. Other clients can be told at once, which saves a round
  // trip.
  const bool needs_nothing_of_them = clients_.share_means && context_.run.experiment().owned.empty();
  if (!mean_) return (have_computed || needs_nothing_of_them) && begin_mean();
  const std::optional<StepMean::Outcome>& outcome = mean_->outcome();
  if (!outcome || !have_computed) return false;
  apply_mean(*outcome, mean_->factor());
  move_on();
  return true;
}

bool LockStep::begin_mean() {
  const Names asked = clients_.share_means ? Names{} : states_.step_uploads(step());
  std::vector<int> clients;
  double samples = 0;
  for (const Turn& turn : turns_.under_way()) {
    clients.push_back(turn.client());
    samples += static_cast<double>(turn.upload.samples);
    if (turn.upload.samples > 0 && !turns_.check_upload(turn, asked)) return false;
  }
  if (samples == 0) {
    // Every client that had a batch for this item has been dropped.
    move_on();
    return true;
  }
  // A step counts by its samples. Otherwise a small client's samples, which always share their step, would
  // count less than those of a large one.
  const double factor = samples / context_.run.schedule.mean_step_samples(item_, clients).value_or(samples);
  mean_.emplace(context_, states_, turns_.under_way(), item_, factor);
  return false;
}

void LockStep::apply_mean(const StepMean::Outcome& outcome, double factor) {
  const RunSchedule::Item scheduled = context_.run.schedule.at(item_);
  ApplyMean apply{.update = *scheduled.order.update(),
                  .shares = std::vector<double>(clients_.members.size()),
                  .factor = factor};
  // Only the round's sum of these is reported.
  turns_.under_way().front().work.bytes += outcome.bytes;
  Names seats;
  for (Turn& turn : turns_.under_way()) {
    // A worker may have several of the clients, and makes one update for them all.
    const std::string& seat = clients_.seats[turn.upload.seat];
    if (!clients_.has_workers || std::ranges::count(seats, seat) == 0) seats.push_back(seat);
    apply.shares[turn.client()] = turn.upload.count;
    turn.upload = {.client = turn.client(), .seat = turn.upload.seat};
    if (turn.open_orders == 0) turn.since_ms = context_.run.outbox.awake_ms();
  }
  if (clients_.exchange) {
    context_.dispatcher.issue({.step = scheduled.order.step, .work = std::move(apply), .clients = seats},
                              {.item = item_}, outcome.tensors);
  } else {
    // Each client has updated by itself, and now one chunk of its weights becomes the mean.
    for (Turn& turn : turns_.under_way())
      turns_.send(turn, {.work = LoadState{}}, item_, {.tensors = outcome.tensors});
  }
}

bool LockStep::issue(int64_t last_step) {
  size_t place = 0;
  for (Turn& turn : turns_.under_way()) {
    if (turn.state != Turn::State::waiting) break;
    turns_.start(turn,
                 clients_.has_workers ? turns_.seats().at(place++ % turns_.seats().size()) : turn.client());
  }
  while (item_ < end_) {
    if (step() > last_step) return true;
    const bool has_moved = are_batches_out_ ? average() : send_batches();
    if (!has_moved) return false;
  }
  for (Turn& turn : turns_.under_way()) {
    if (turn.state != Turn::State::running) continue;
    turn.since_ms = context_.run.outbox.awake_ms();
    turns_.close(turn);
  }
  return false;
}

std::optional<int> LockStep::faulty() const {
  if (!mean_ || !mean_->outcome() || mean_->outcome()->not_finite.empty()) return std::nullopt;
  const std::set<int>& not_finite = mean_->outcome()->not_finite;
  const auto is_sound = [&](const Turn& turn) {
    return turn.upload.samples > 0 && !not_finite.contains(turn.client());
  };
  if (std::ranges::none_of(turns_.under_way(), is_sound)) return std::nullopt;
  return *not_finite.begin();
}

void LockStep::take(work::Answer& answer) {
  if (mean_) mean_->take(answer);
}

void LockStep::forget_mean() {
  if (mean_) mean_->give_up();
  mean_.reset();
}

void LockStep::check_invariants() const {
  if (mean_) mean_->check_invariants();
}

}  // namespace baton
