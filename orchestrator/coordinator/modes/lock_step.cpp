#include "baton/orchestrator/coordinator/modes/lock_step.h"

#include <algorithm>

namespace baton {
namespace {

int64_t bytes_of(const std::vector<TensorValue>& tensors) {
  size_t bytes = 0;
  for (const TensorValue& tensor : tensors) bytes += tensor.value.type().bytes();
  return static_cast<int64_t>(bytes);
}

}  // namespace

void LockStep::move_on() {
  ++item_;
  are_batches_out_ = false;
}

bool LockStep::send_batches() {
  bool are_all_loaded = true;
  for (const Turn& turn : turns_.under_way()) are_all_loaded &= turns_.is_loaded(turn, item_);
  if (!are_all_loaded) return false;
  for (Turn& turn : turns_.under_way()) {
    if (!turns_.send_batch(turn, item_)) continue;
    turns_.send(turn, {.work = UploadState{states_.step_uploads(step())}}, item_);
    turn.since_ms = context_.run.outbox.awake_ms();
  }
  are_batches_out_ = true;
  return true;
}

bool LockStep::average_uploads() {
  const auto is_uploading = [](const Turn& turn) { return turn.upload.samples > 0 && turn.open_orders > 0; };
  if (averaging_ || std::ranges::any_of(turns_.under_way(), is_uploading)) return false;
  const Names asked = states_.step_uploads(step());
  std::vector<Upload> uploads;
  std::vector<int> clients;
  double samples = 0;
  for (const Turn& turn : turns_.under_way()) {
    clients.push_back(turn.client());
    samples += static_cast<double>(turn.upload.samples);
    if (turn.upload.samples == 0) continue;
    if (!turns_.check_upload(turn, asked)) return false;
    uploads.push_back(turn.upload);
  }
  if (uploads.empty()) {
    // Every client that had a batch for this item has been dropped.
    move_on();
    return true;
  }
  // A step counts by its samples. Otherwise a small client's samples, which always share their step, would
  // count less than those of a large one.
  step_weight_ = samples / context_.run.schedule.mean_step_samples(item_, clients).value_or(samples);
  averaging_ = context_.run.outbox.ask(states_.step_average(uploads, step_weight_));
  return false;
}

void LockStep::send_means(const TensorMap& means) {
  const RunSchedule::Item scheduled = context_.run.schedule.at(item_);
  ApplyMean apply{.update = *scheduled.order.update(),
                  .shares = std::vector<double>(clients_.members.size()),
                  .factor = step_weight_};
  const std::vector<TensorValue> tensors = states_.addressed(means);
  Names seats;
  for (Turn& turn : turns_.under_way()) {
    // A worker may have several of the clients, and makes one update for them all.
    const std::string& seat = clients_.seats[turn.upload.seat];
    if (!clients_.has_workers || std::ranges::count(seats, seat) == 0) seats.push_back(seat);
    apply.shares[turn.client()] = turn.upload.count;
    turn.work.bytes += bytes_of(turn.upload.tensors) + bytes_of(tensors);
    turn.upload = {.client = turn.client(), .seat = turn.upload.seat};
    if (turn.open_orders == 0) turn.since_ms = context_.run.outbox.awake_ms();
  }
  if (clients_.exchange) {
    context_.dispatcher.issue({.step = scheduled.order.step, .work = std::move(apply), .clients = seats},
                              {.item = item_}, tensors);
  } else {
    // Each client has updated by itself, and now one chunk of its weights becomes the mean.
    for (Turn& turn : turns_.under_way())
      turns_.send(turn, {.work = LoadState{}}, item_, {.tensors = tensors});
  }
  move_on();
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
    const bool has_moved = are_batches_out_ ? average_uploads() : send_batches();
    if (!has_moved) return false;
  }
  for (Turn& turn : turns_.under_way()) {
    if (turn.state != Turn::State::running) continue;
    turn.since_ms = context_.run.outbox.awake_ms();
    turns_.close(turn);
  }
  return false;
}

std::optional<int> LockStep::take(work::Answer& answer, bool can_spare_one) {
  if (averaging_ != answer.id) return std::nullopt;
  averaging_.reset();
  if (const auto* bad = std::get_if<work::BadUpload>(&answer.result)) {
    // The step is averaged again once the client has been dropped.
    context_.run.membership.lose(bad->device, bad->why, Failure{Code::protocol, bad->why});
    return std::nullopt;
  }
  const work::Averaged& averaged = answer.get<work::Averaged>();
  const auto is_sound = [&](const Turn& turn) {
    return turn.upload.samples > 0 && !averaged.not_finite.contains(turn.client());
  };
  if (!averaged.not_finite.empty() && can_spare_one && std::ranges::any_of(turns_.under_way(), is_sound))
    return *averaged.not_finite.begin();
  send_means(averaged.means);
  return std::nullopt;
}

void LockStep::check_invariants() const {
  BATON_CHECK(!averaging_ || context_.run.outbox.is_pending(*averaging_));
}

}  // namespace baton
