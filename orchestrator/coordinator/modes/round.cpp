#include "baton/orchestrator/coordinator/modes/round.h"

#include <algorithm>

namespace baton {
namespace {

/// The term that is trained on, if there is only one.
const Loss* only_term(const Phase& phase) {
  const std::vector<Loss>& terms = phase.objective.losses;
  if (std::ranges::count(terms, false, &Loss::is_probe) != 1) return nullptr;
  return &*std::ranges::find(terms, false, &Loss::is_probe);
}

}  // namespace

Round::Round(const ModeContext& context, ClientStates& states, const Names& present)
    : context_(context),
      clients_(*context.run.experiment().clients),
      states_(states),
      batches_(context),
      first_(context.run.progress.done()),
      end_(context.run.schedule.end_of_round(first_)),
      trains_(context.run.schedule.at(first_).trains()),
      last_issue_ms_(context.run.outbox.awake_ms()) {
  const RunSchedule& schedule = context.run.schedule;
  const int64_t step = schedule.at(end_ - 1).order.step;
  report_ = {.round = schedule.round_of(step), .step = step};
  if (trains_ && clients_.scheme == Clients::Scheme::data_parallel) lock_step_ = LockStep{.item = first_};
  choose(present);
}

// A client that is absent gives its place to the next in the seeded order.
void Round::choose(const Names& present) {
  const int64_t places = clients_.chosen();
  int64_t rank = 0;
  for (const int client : context_.run.schedule.clients_in_order(first_)) {
    const std::string& name = clients_.members[client].name;
    const bool was_chosen = rank++ < places;
    if (!std::ranges::binary_search(present, name)) {
      if (was_chosen) report_.missing[name] = "it was not there";
    } else if (!trains_ || std::ssize(turns_) < places) {
      turns_.push_back({.client = client, .next_item = first_});
    }
  }
  // Only splitfed_v2 takes its clients in a random order.
  if (clients_.scheme != Clients::Scheme::splitfed_v2) std::ranges::sort(turns_, {}, &Turn::client);
}

void Round::send(Turn& turn, Order order, int64_t item, work::Batch batch) {
  order.clients = {name_of(turn)};
  ++turn.open_orders;
  context_.dispatcher.issue(std::move(order),
                            {.item = item, .client = turn.client, .tally = std::move(batch.tally)},
                            std::move(batch.tensors));
}

void Round::start(Turn& turn) {
  turn.state = Turn::State::running;
  turn.since_ms = context_.run.outbox.awake_ms();
  std::vector<TensorValue> loads = states_.loads_for(turn.client, trains_);
  if (!loads.empty()) send(turn, {.work = LoadState{}}, first_, {.tensors = std::move(loads)});
}

bool Round::is_loaded(const Turn& turn, int64_t item) {
  const std::optional<RunSchedule::Item> own = context_.run.schedule.at(item, turn.client);
  return !own || batches_.request(*own);
}

bool Round::send_batch(Turn& turn, int64_t item) {
  const std::optional<RunSchedule::Item> own = context_.run.schedule.at(item, turn.client);
  // The following batch loads while this one runs.
  if (item + 1 < end_) is_loaded(turn, item + 1);
  if (!own) return false;
  work::Batch batch = batches_.pop(*own);
  const int64_t samples = batch.tally.samples;
  turn.upload = {.client = turn.client, .samples = samples, .count = static_cast<double>(samples)};
  turn.samples += samples;
  send(turn, own->order, item, std::move(batch));
  return true;
}

void Round::close(Turn& turn) {
  turn.state = Turn::State::uploading;
  if (trains_) send(turn, {.work = UploadState{states_.turn_uploads()}}, end_ - 1);
}

bool Round::issue_alone(Turn& turn, int64_t last_step) {
  constexpr int kOrdersAhead = 3;
  for (; turn.next_item < end_ && turn.open_orders < kOrdersAhead; ++turn.next_item) {
    if (trains_ && step_of(turn.next_item) > last_step) return true;
    if (!is_loaded(turn, turn.next_item)) return false;
    send_batch(turn, turn.next_item);
  }
  if (turn.next_item == end_) close(turn);
  return false;
}

bool Round::send_lock_step_batches() {
  const int64_t item = lock_step_->item;
  bool are_all_loaded = true;
  for (const Turn& turn : turns_) are_all_loaded &= is_loaded(turn, item);
  if (!are_all_loaded) return false;
  for (Turn& turn : turns_) {
    if (!send_batch(turn, item)) continue;
    send(turn, {.work = UploadState{states_.step_uploads(step_of(item))}}, item);
    turn.since_ms = context_.run.outbox.awake_ms();
  }
  lock_step_->are_batches_out = true;
  return true;
}

bool Round::average_lock_step_uploads() {
  const auto is_uploading = [](const Turn& turn) { return turn.upload.samples > 0 && turn.open_orders > 0; };
  if (averaging_ || std::ranges::any_of(turns_, is_uploading)) return false;
  const Names asked = states_.step_uploads(step_of(lock_step_->item));
  std::vector<Upload> uploads;
  std::vector<int> clients;
  double samples = 0;
  for (const Turn& turn : turns_) {
    clients.push_back(turn.client);
    samples += static_cast<double>(turn.upload.samples);
    if (turn.upload.samples == 0) continue;
    if (!check_upload(turn, asked)) return false;
    uploads.push_back(turn.upload);
  }
  if (uploads.empty()) {
    // Every client that had a batch for this item has been dropped.
    lock_step_ = LockStep{.item = lock_step_->item + 1};
    return true;
  }
  // A step counts by its samples. Otherwise a small client's samples, which always
  // share their step, would count less than those of a large one.
  lock_step_->step_weight =
      samples / context_.run.schedule.mean_step_samples(lock_step_->item, clients).value_or(samples);
  averaging_ = context_.run.outbox.ask(states_.step_average(uploads, lock_step_->step_weight));
  return false;
}

void Round::send_means(const TensorMap& means) {
  const int64_t item = lock_step_->item;
  const RunSchedule::Item scheduled = context_.run.schedule.at(item);
  ApplyMean apply{.update = *scheduled.order.update(),
                  .shares = std::vector<double>(clients_.members.size()),
                  .factor = lock_step_->step_weight};
  Names names;
  for (Turn& turn : turns_) {
    names.push_back(name_of(turn));
    apply.shares[turn.client] = turn.upload.count;
    turn.upload = {};
    if (turn.open_orders == 0) turn.since_ms = context_.run.outbox.awake_ms();
  }
  const std::vector<TensorValue> tensors = states_.addressed(means);
  if (clients_.exchange) {
    context_.dispatcher.issue({.step = scheduled.order.step, .work = std::move(apply), .clients = names},
                              {.item = item}, tensors);
  } else {
    // Each client has updated by itself, and now one chunk of its weights becomes the mean.
    for (Turn& turn : turns_) send(turn, {.work = LoadState{}}, item, {.tensors = tensors});
  }
  lock_step_ = LockStep{.item = item + 1};
}

bool Round::issue_in_lock_step(int64_t last_step) {
  while (lock_step_->item < end_) {
    if (step_of(lock_step_->item) > last_step) return true;
    const bool has_moved =
        lock_step_->are_batches_out ? average_lock_step_uploads() : send_lock_step_batches();
    if (!has_moved) return false;
  }
  for (Turn& turn : turns_) {
    if (turn.state != Turn::State::running) continue;
    turn.since_ms = context_.run.outbox.awake_ms();
    close(turn);
  }
  return false;
}

bool Round::issue(int64_t last_step) {
  if (part_ != Part::turns) return false;
  const double passed_ms = context_.run.outbox.awake_ms() - last_issue_ms_;
  last_issue_ms_ += passed_ms;
  bool is_held = false;
  for (Turn& turn : turns_) {
    // A client without orders waits for the orchestrator, which must not count towards its deadline.
    if (turn.open_orders == 0) turn.since_ms += passed_ms;
    if (turn.state == Turn::State::waiting) start(turn);
    if (turn.state == Turn::State::running && !lock_step_) is_held |= issue_alone(turn, last_step);
    if (turn.state == Turn::State::uploading && turn.open_orders == 0 && !trains_)
      turn.state = Turn::State::ended;
    if (turn.state != Turn::State::ended && clients_.take_turns()) break;
  }
  if (lock_step_) is_held = issue_in_lock_step(last_step);
  if (std::ranges::all_of(turns_, [](const Turn& turn) { return turn.state == Turn::State::ended; }))
    end_turns();
  return is_held;
}

bool Round::check_upload(const Turn& turn, const Names& asked) {
  const auto missing = states_.find_missing(turn.upload.tensors, asked);
  if (!missing) return true;
  const Failure failure{Code::protocol, fmt::format("its upload lacks '{}'", missing->first)};
  const PlacedStage& stage = context_.deployment->placement[missing->second];
  if (!stage.on_clients) throw context_.run.failure_of(stage.device, failure);
  context_.run.membership.lose(name_of(turn), failure.message, failure);
  return false;
}

void Round::end_turn(Turn& turn) {
  if (!check_upload(turn, states_.turn_uploads())) return;
  states_.end_turn(
      {.client = turn.client, .samples = turn.samples, .tensors = std::move(turn.upload.tensors)});
  turn.upload = {};
  turn.state = Turn::State::ended;
  report_.clients[name_of(turn)] = turn.samples;
  if (clients_.take_turns()) context_.run.outbox.note({.kind = EventKind::turn, .device = name_of(turn)});
}

void Round::complete(Ticket ticket) {
  RunState& run = context_.run;
  if (ticket.work.is_detailed) run.outbox.report(ticket.work);
  if (!trains_) ticket.tally.answers = std::move(ticket.results);
  run.progress.add(ticket.item, ticket.tally);

  const auto turn =
      std::ranges::find_if(turns_, [&](const Turn& known) { return ticket.client == known.client; });
  if (turn == turns_.end()) return;
  --turn->open_orders;
  if (!trains_) return;
  // With one loss term, a client's gradient is weighted by what that term counts. With several, it is
  // weighted by the client's number of samples. A batch without a label has a gradient of zero, which must
  // weigh next to nothing.
  constexpr double kLeastCount = 1e-30;
  const Loss* term = only_term(*run.placing->segment().phase);
  if (term != nullptr && ticket.tally.samples > 0)
    turn->upload.count = std::max(kLeastCount, ticket.tally.count_of(*term));
  if (!ticket.results.empty()) turn->upload.tensors = std::move(ticket.results);
  if (turn->state == Turn::State::uploading && turn->open_orders == 0) end_turn(*turn);
}

void Round::end_turns() {
  if (!trains_) {
    part_ = Part::checkpoint;
    return;
  }
  work::Average average = states_.round_average();
  if (average.entries.empty()) {
    begin_checkpoint({});
    return;
  }
  part_ = Part::averaging;
  averaging_ = context_.run.outbox.ask(std::move(average));
}

void Round::begin_checkpoint(TensorMap means) {
  part_ = Part::checkpoint;
  // Servers' stages that are not averaged hold their state themselves.
  const Names servers = clients_.average_all() ? Names{} : context_.deployment->devices();
  context_.run.state.expect(report_.step, end_ - 1, servers);
  context_.run.state.contribute(report_.step, states_.end_round(std::move(means)));
  if (!servers.empty())
    context_.dispatcher.issue({.step = report_.step, .work = UploadState{}, .snapshot = true},
                              {.item = end_ - 1});
}

void Round::take(work::Answer& answer) {
  if (batches_.take(answer) || averaging_ != answer.id) return;
  averaging_.reset();
  if (const auto* bad = std::get_if<work::BadUpload>(&answer.result)) {
    // The step is averaged again once the client has been dropped. A turn's upload is checked as it comes.
    const Failure failure{Code::protocol, bad->why};
    if (part_ != Part::turns) throw context_.run.failure_of(bad->client, failure);
    context_.run.membership.lose(bad->client, bad->why, failure);
    return;
  }
  TensorMap& means = answer.get<work::Averaged>().means;
  if (part_ == Part::turns) {
    send_means(means);
  } else {
    begin_checkpoint(std::move(means));
  }
}

int64_t Round::issued() const {
  if (part_ == Part::checkpoint) return end_;
  // Where clients take turns, a step is complete only after the last of them, and takes its share of the
  // round's time.
  if (trains_ && clients_.take_turns()) return first_;
  // The last item stays open until the round's checkpoint is ordered.
  if (lock_step_) return std::min(lock_step_->item, end_ - 1);
  int64_t item = end_ - 1;
  for (const Turn& turn : turns_) item = std::min(item, turn.next_item);
  return item;
}

bool Round::is_over() const {
  const RunState& run = context_.run;
  const bool has_checkpoint = !trains_ || run.state.newest().step >= report_.step;
  return part_ == Part::checkpoint && run.progress.done() >= end_ && has_checkpoint;
}

bool Round::needs(const std::string& client) const {
  return std::ranges::any_of(
      turns_, [&](const Turn& turn) { return turn.state != Turn::State::ended && name_of(turn) == client; });
}

bool Round::can_spare(const std::string& client) const {
  return !needs(client) || std::ssize(turns_) > clients_.needed();
}

void Round::drop(const std::string& client, const std::string& why) {
  const int index = clients_.index_of(client);
  if (needs(client)) {
    std::erase_if(turns_, [&](const Turn& turn) { return turn.client == index; });
    states_.distrust(index);
    report_.missing[client] = why;
    // A step's mean that is under way has this client's gradient in it.
    averaging_.reset();
  }
  for (Ticket& ticket : context_.dispatcher.abandon(index, client)) complete(std::move(ticket));
}

std::optional<std::string> Round::find_straggler() const {
  if (clients_.deadline_ms == 0) return std::nullopt;
  for (const Turn& turn : turns_) {
    const double taken_ms = context_.run.outbox.awake_ms() - turn.since_ms;
    const bool is_late = turn.open_orders > 0 && taken_ms > static_cast<double>(clients_.deadline_ms);
    if (is_late && can_spare(name_of(turn))) return name_of(turn);
  }
  return std::nullopt;
}

void Round::check_invariants() const {
  BATON_CHECK(first_ <= context_.run.progress.done() && context_.run.progress.done() <= issued());
  BATON_CHECK(part_ != Part::averaging || averaging_);
  BATON_CHECK(!averaging_ || context_.run.outbox.is_pending(*averaging_));
  for (const Turn& turn : turns_) {
    BATON_CHECK(turn.open_orders >= 0 && !report_.missing.contains(name_of(turn)));
    BATON_CHECK(turn.state == Turn::State::ended ||
                (part_ == Part::turns && context_.run.membership.has(name_of(turn))));
  }
}

}  // namespace baton
