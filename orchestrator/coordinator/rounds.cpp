#include "baton/orchestrator/coordinator/rounds.h"

#include <algorithm>
#include "baton/engine/base/random.h"

namespace baton {

Rounds::Rounds(const Program& program, const Clients& clients, const Phase& phase,
               const Deployment& deployment, Dispatcher& dispatcher, Feeder& feeder, Vault& vault)
    : program_(program),
      clients_(clients),
      deployment_(deployment),
      dispatcher_(dispatcher),
      feeder_(feeder),
      vault_(vault),
      averager_(clients, phase.training.optimizers, deployment, vault) {
  const std::vector<Loss>& terms = phase.objective.losses;
  if (std::ranges::count(terms, false, &Loss::is_probe) == 1)
    only_term_ = &*std::ranges::find(terms, false, &Loss::is_probe);
}

void Rounds::begin(int64_t item, const Names& present) {
  state_ = State::turns;
  trains_ = program_.at(item).trains();
  first_ = next_ = item;
  end_ = program_.end_of_round(item);
  const int64_t step = program_.at(end_ - 1).order.step;
  report_ = {program_.round_of(step), step};
  gathering_ = false;
  turns_.clear();

  choose(present);
}

// Only those with a batch in the round count. One that is absent gives its place to the next in the seeded
// order.
void Rounds::choose(const Names& present) {
  int64_t ranked = 0;
  for (const int64_t index : RandomStream(program_.experiment().seed, "clients", report_.round)
                                 .permutation(std::ssize(clients_.members))) {
    const Client& client = clients_.members[index];
    bool has_work = false;
    for (int64_t item = first_; item < end_ && !has_work; ++item)
      has_work = program_.at(item, static_cast<int>(index)).has_value();
    if (!has_work) continue;
    const bool is_present = std::ranges::count(present, client.name) > 0;
    if (ranked++ < clients_.chosen() && !is_present) report_.missing[client.name] = "it was not there";
    if (is_present && (!trains_ || std::ssize(turns_) < clients_.chosen()))
      turns_.push_back({.client = static_cast<int>(index), .next = first_});
  }
  if (clients_.scheme != Clients::Scheme::splitfed_v2) std::ranges::sort(turns_, {}, &Turn::client);
}

void Rounds::send(Turn& turn, Order order, int64_t item, Feeder::Feed feed) {
  order.clients = {name_of(turn)};
  ++turn.open;
  dispatcher_.issue(std::move(order), {item, turn.client, std::move(feed.tally)}, std::move(feed.tensors));
}

void Rounds::start(double now_ms, Turn& turn) {
  turn.state = Turn::State::running;
  turn.since_ms = now_ms;
  if (auto loads = averager_.loads_for(turn.client, trains_); !loads.empty())
    send(turn, {.work = LoadState{}}, first_, {std::move(loads)});
}

bool Rounds::send_batch(Turn& turn, int64_t item) {
  const std::optional<Program::Item> own = program_.at(item, turn.client);
  if (!own) return false;
  Feeder::Feed feed = feeder_.feed(*own, deployment_.stages);
  turn.upload = {turn.client, feed.tally.samples, {}, static_cast<double>(feed.tally.samples)};
  turn.samples += feed.tally.samples;
  send(turn, own->order, item, std::move(feed));
  return true;
}

void Rounds::close(Turn& turn) {
  turn.state = Turn::State::uploading;
  if (trains_) send(turn, {.work = UploadState{averager_.turn_uploads()}}, end_ - 1);
}

bool Rounds::issue_alone(Turn& turn, int64_t last_step) {
  constexpr int kOrdersAhead = 3;
  for (; turn.next < end_ && turn.open < kOrdersAhead; ++turn.next) {
    if (trains_ && report_.step - (end_ - 1 - turn.next) > last_step) return true;
    send_batch(turn, turn.next);
  }
  if (turn.next == end_) close(turn);
  return false;
}

void Rounds::exchange() {
  std::vector<Upload> uploads;
  Order order = program_.at(next_).order;
  ApplyMean mean{*order.update()};
  mean.shares.resize(clients_.members.size());
  for (Turn& turn : turns_) {
    order.clients.push_back(name_of(turn));
    mean.shares[turn.client] = turn.upload.count;
    if (turn.upload.samples > 0) uploads.push_back(std::exchange(turn.upload, {}));
  }
  if (uploads.empty()) return;
  order.work = std::move(mean);
  const std::vector<TensorValue> means = averager_.step_mean(uploads);
  if (clients_.exchange) return dispatcher_.issue(order, {next_}, means);
  for (Turn& turn : turns_) send(turn, {.work = LoadState{}}, next_, {means});
}

bool Rounds::issue_in_lock_step(double now_ms, int64_t last_step) {
  while (next_ < end_) {
    if (gathering_) {
      if (std::ranges::any_of(turns_,
                              [](const Turn& turn) { return turn.upload.samples > 0 && turn.open > 0; }))
        return false;
      for (Turn& turn : turns_) turn.since_ms = turn.open == 0 ? now_ms : turn.since_ms;
      exchange();
      gathering_ = false;
      ++next_;
      continue;
    }
    const int64_t step = report_.step - (end_ - 1 - next_);
    if (step > last_step) return true;
    gathering_ = true;
    for (Turn& turn : turns_) {
      if (!send_batch(turn, next_)) continue;
      send(turn, {.work = UploadState{averager_.step_uploads(step)}}, next_);
      turn.since_ms = now_ms;
    }
  }
  for (Turn& turn : turns_) {
    if (turn.state != Turn::State::running) continue;
    turn.since_ms = now_ms;
    close(turn);
  }
  return false;
}

bool Rounds::issue(double now_ms, int64_t last_step) {
  if (state_ != State::turns) return false;
  bool is_held = false;
  for (Turn& turn : turns_) {
    if (turn.state == Turn::State::waiting) start(now_ms, turn);
    if (turn.state == Turn::State::running && !is_in_lock_step()) is_held |= issue_alone(turn, last_step);
    if (turn.state == Turn::State::uploading && turn.open == 0) turn.state = Turn::State::ended;
    if (turn.state != Turn::State::ended && clients_.take_turns()) break;
  }
  if (is_in_lock_step()) is_held = issue_in_lock_step(now_ms, last_step);
  if (std::ranges::all_of(turns_, [](const Turn& turn) { return turn.state == Turn::State::ended; }))
    end_turns();
  return is_held;
}

std::optional<std::string> Rounds::take(Ticket ticket) {
  const auto turn = std::ranges::find(turns_, ticket.client, &Turn::client);
  if (turn == turns_.end()) return std::nullopt;
  // A batch without a label has a gradient of zero, which must weigh next to nothing.
  constexpr double kLeastCount = 1e-30;
  if (only_term_ != nullptr && ticket.tally.samples > 0)
    turn->upload.count = std::max(kLeastCount, ticket.tally.count_of(*only_term_));
  if (!ticket.results.empty()) turn->upload.tensors = std::move(ticket.results);
  if (--turn->open > 0 || turn->state != Turn::State::uploading || !trains_) return std::nullopt;
  averager_.end_turn({turn->client, turn->samples,
                      turn->samples > 0 || clients_.exchange ? std::move(turn->upload.tensors)
                                                             : std::vector<TensorValue>{}});
  turn->upload = {};
  turn->state = Turn::State::ended;
  report_.clients[name_of(*turn)] = turn->samples;
  return clients_.take_turns() ? std::optional(name_of(*turn)) : std::nullopt;
}

void Rounds::end_turns() {
  state_ = State::checkpoint;
  if (!trains_) return;
  const Names others = clients_.average_all() ? Names{} : deployment_.devices();
  vault_.expect(report_.step, end_ - 1, others);
  vault_.contribute(report_.step, averager_.end_round());
  if (!others.empty())
    dispatcher_.issue({.step = report_.step, .work = UploadState{}, .snapshot = true}, {end_ - 1});
}

// Where clients take turns, a step is complete only after the last of them, and takes its share of the
// round's time.
int64_t Rounds::issued() const {
  if (state_ != State::turns) return end_;
  if (trains_ && clients_.take_turns()) return first_;
  int64_t item = is_in_lock_step() ? next_ : end_;
  for (const Turn& turn : turns_) item = is_in_lock_step() ? item : std::min(item, turn.next);
  return std::min(item, end_ - 1);
}

std::optional<RoundReport> Rounds::conclude(int64_t done) {
  if (state_ != State::checkpoint || done < end_ || (trains_ && vault_.newest().step < report_.step))
    return std::nullopt;
  state_ = State::idle;
  return trains_ ? std::optional(report_) : std::nullopt;
}

bool Rounds::can_spare(const std::string& device) const {
  const bool has_ended = std::ranges::none_of(
      turns_, [&](const Turn& turn) { return name_of(turn) == device && turn.state != Turn::State::ended; });
  return state_ != State::turns || has_ended || std::ssize(turns_) > clients_.needed();
}

std::vector<Ticket> Rounds::drop(const std::string& device, const std::string& why) {
  const auto index = static_cast<int>(clients_.find(device) - clients_.members.data());
  const auto turn = std::ranges::find(turns_, index, &Turn::client);
  if (state_ == State::turns && turn != turns_.end() && turn->state != Turn::State::ended) {
    turns_.erase(turn);
    averager_.distrust(index);
    report_.missing[device] = why;
  }
  return dispatcher_.abandon(index, device);
}

std::optional<std::string> Rounds::find_straggler(double now_ms) const {
  for (const Turn& turn : turns_) {
    if (clients_.deadline_ms > 0 && turn.open > 0 &&
        now_ms - turn.since_ms > static_cast<double>(clients_.deadline_ms) && can_spare(name_of(turn)))
      return name_of(turn);
  }
  return std::nullopt;
}

}  // namespace baton
