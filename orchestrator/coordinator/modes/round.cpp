#include "baton/orchestrator/coordinator/modes/round.h"

#include <algorithm>

#include "baton/protocol/privacy/lots.h"

namespace baton {
namespace {

/// Nothing without differential privacy for whole clients.
std::optional<Secret> secret_of_round(const RunState& run, int64_t item, std::string_view purpose) {
  if (!run.experiment().dp || run.experiment().protects_samples()) return std::nullopt;
  const int64_t round = run.schedule.round_of(run.schedule.at(item).order.step);
  return run.options.privacy_secret.derive(fmt::format("{} of round {}", purpose, round));
}

}  // namespace

Round::Round(const ModeContext& context, ClientStates& states, Turns& turns)
    : context_(context),
      clients_(*context.run.experiment().clients),
      states_(states),
      turns_(turns),
      first_(context.run.progress.done()),
      end_(context.run.schedule.end_of_round(first_)),
      trains_(context.run.schedule.at(first_).trains()),
      sum_(context.run.outbox, states, secret_of_round(context.run, first_, "noise")) {
  const RunSchedule& schedule = context.run.schedule;
  const int64_t step = schedule.at(end_ - 1).order.step;
  context.run.progress.begin_round();
  report_ = {.round = schedule.round_of(step), .step = step};
  if (trains_ && clients_.are_in_lock_step()) lock_step_.emplace(context, states, turns, first_, end_);
  if (trains_ && clients_.sums_securely()) secure_.emplace(context, states, first_, end_);
  choose();
}

std::pair<std::vector<int>, int64_t> Round::candidates() const {
  std::vector<int> clients = context_.run.schedule.clients_in_order(first_);
  std::vector<int> drawn;
  if (secure_) {
    drawn = secure_candidates(context_.run.schedule, first_);
  } else if (const std::optional<Secret> secret = secret_of_round(context_.run, first_, "clients");
             secret && trains_) {
    std::ranges::copy(poisson_sample(std::ssize(clients_.members), clients_.fraction, *secret),
                      std::back_inserter(drawn));
  } else {
    // With a buffer, turns of earlier rounds still have their places.
    return {clients, clients_.chosen() - std::ssize(turns_.under_way()) - std::ssize(turns_.uploaded())};
  }
  // Nobody takes another's place.
  std::erase_if(clients, [&](int client) { return !std::ranges::binary_search(drawn, client); });
  return {clients, std::ssize(clients)};
}

// A client that is absent gives its place to the next in the seeded order.
void Round::choose() {
  const auto [wanted, places] = candidates();
  std::vector<int> chosen;
  int64_t rank = 0;
  for (const int client : wanted) {
    if (trains_ && std::ssize(chosen) >= places) break;
    if (trains_ && turns_.has(client)) continue;
    const bool was_chosen = rank++ < places;
    if (clients_.has_workers || std::ranges::binary_search(turns_.seats(), client)) {
      chosen.push_back(client);
    } else if (was_chosen) {
      report_.missing[clients_.members[client].name] = "it was not there";
    }
  }
  for (const Client& client : clients_.members) {
    if (!client.is_described) report_.missing[client.name] = "it has yet to come";
  }
  // Only splitfed_v2 takes its clients in a random order.
  if (clients_.scheme != Clients::Scheme::splitfed_v2) std::ranges::sort(chosen);
  for (const int client : chosen) {
    turns_.add({.first = first_,
                .end = end_,
                .round = report_.round,
                .trains = trains_,
                .start = clients_.diverge() ? states_.current() : nullptr,
                .next_item = first_,
                .upload = {.client = client}});
  }
  taking_part_ = std::ssize(turns_.under_way()) + (trains_ ? std::ssize(turns_.uploaded()) : 0);
}

bool Round::is_full() const { return clients_.buffer > 0 && std::ssize(report_.clients) >= clients_.buffer; }

void Round::inspect_uploads() {
  // The uploads that are being looked at are the first in their list.
  size_t place = 0;
  for (const Turn& turn : turns_.uploaded()) {
    if (place++ < inspections_.size()) continue;
    if (clients_.buffer > 0 && std::ssize(report_.clients) + std::ssize(inspections_) >= clients_.buffer)
      return;
    inspections_[context_.run.outbox.ask(work::Inspect{turn.upload.tensors})] = turn.client();
  }
}

void Round::accept(Turn& turn) {
  RunState& run = context_.run;
  const Client& client = clients_.members[turn.client()];
  report_.clients[client.name] = turn.work.samples;
  report_.bytes += states_.turn_bytes() + turn.work.bytes;
  if (turn.round < report_.round) report_.staleness[client.name] = report_.round - turn.round;
  for (const auto& [place, tally] : turn.work.tallies)
    run.progress.add(std::min(first_ + place, end_ - 1), tally, turn.client());
  if (clients_.take_turns()) run.outbox.note({.kind = EventKind::turn, .device = client.name});

  Contribution contribution = states_.end_turn(turn.upload);
  if (!states_.are_combined() || secure_) return;
  contribution.staleness = report_.round - turn.round;
  if (contribution.staleness > 0) contribution.stale_start = turn.start->tensors;
  if (clients_.correction.has_variates) {
    contribution.share = static_cast<double>(client.samples[kTraining]) /
                         static_cast<double>(run.experiment().objective.data.samples());
    const OptimizerGroups& optimizers = run.placing->segment().phase->training.optimizers;
    turn.work.rate_sums.resize(optimizers.groups.size());
    for (const auto& entry : contribution.weights)
      contribution.rate_sums[entry.first] = turn.work.rate_sums[optimizers.index_of(entry.first)];
  }
  sum_.add(turn.client(), std::move(contribution));
}

void Round::reject(const Turn& turn, const std::string& why) {
  const std::string& name = clients_.members[turn.client()].name;
  states_.distrust(turn.upload.seat);
  if (can_spare_one()) {
    note_drop(turn.client(), why);
    return;
  }
  // A worker is not at fault, and would only come to the same again.
  if (clients_.has_workers)
    throw error(Code::diverged, "round {} cannot do without client '{}', but {}", report_.round, name, why)
        .hint("lower the learning rate, or set train.clip_norm");
  has_failed_ = true;
  context_.run.membership.lose(name, why, Failure{Code::diverged, why});
}

void Round::take_inspection(int client, work::Answer& answer) {
  const auto turn = std::ranges::find(turns_.uploaded(), client, &Turn::client);
  const std::string& faulty = answer.get<work::Inspected>().not_finite;
  // Its weights would be those that it began with, and hold the others back in silence.
  const bool has_only_skipped = turn->work.sound_batches == 0 && turn->work.skipped_in_a_row > 0;
  if (!faulty.empty()) {
    reject(*turn,
           secure_ ? "its weights are not finite" : fmt::format("its upload of '{}' is not finite", faulty));
  } else if (has_only_skipped && (secure_ || can_spare_one())) {
    // In a secure sum it would count towards the threshold, and hide nothing of the others.
    reject(*turn, "none of its gradients was finite");
  } else if (secure_) {
    secure_->add(std::move(*turn));
  } else {
    accept(*turn);
  }
  turns_.uploaded().erase(turn);
}

void Round::take(work::Answer& answer) {
  if (const auto inspection = inspections_.extract(answer.id)) take_inspection(inspection.mapped(), answer);
  if (lock_step_) lock_step_->take(answer);
  if (secure_) secure_->take(answer);
  sum_.take(answer);
}

std::optional<int> Round::first_to_come() const {
  if (is_full()) return std::nullopt;
  std::optional<int> first;
  for (const std::list<Turn>* turns : {&turns_.under_way(), &turns_.uploaded()}) {
    for (const Turn& turn : *turns) first = std::min(first.value_or(INT32_MAX), turn.client());
  }
  // With a buffer the order of arrival decides anyway, so nothing has to wait.
  return first && clients_.buffer > 0 ? std::optional(INT32_MAX) : first;
}

bool Round::drop_from_sum(int client, const std::string& why) {
  if (!secure_) return true;
  // Its state may still be looked at, and would then join the sum.
  const auto waiting = std::ranges::find(turns_.uploaded(), client, &Turn::client);
  const bool is_waiting = waiting != turns_.uploaded().end();
  if (is_waiting || secure_->would_miss(client)) {
    if (!can_spare_one()) return false;
    note_drop(client, why);
  }
  if (is_waiting) {
    std::erase_if(inspections_, [&](const auto& entry) { return entry.second == client; });
    turns_.uploaded().erase(waiting);
    states_.distrust(client);
  }
  secure_->drop(client);
  return true;
}

bool Round::advance_secure_mean() {
  if (first_to_come()) return false;
  for (std::optional<int> late = secure_->find_late(); late; late = secure_->find_late()) {
    if (!drop_from_sum(*late, "it missed the deadline")) break;
    context_.run.outbox.note({.kind = EventKind::late,
                              .device = clients_.members[*late].name,
                              .step = context_.run.progress.step()});
  }
  secure_->advance();
  has_failed_ = secure_->has_failed();
  if (!secure_->is_done()) return false;
  for (auto& entry : secure_->turns()) accept(entry.second);
  report_.clipped_values = secure_->clipped_values();
  if (states_.are_combined()) sum_.add(0, secure_->mean());
  secure_.reset();
  return true;
}

bool Round::issue_in_lock_step(LockStep& lock_step, int64_t last_step) {
  if (const std::optional<int> faulty = lock_step.faulty(); faulty && can_spare_one()) {
    note_drop(*faulty, "its upload for a step is not finite");
    turns_.drop(*faulty);
  }
  return lock_step.issue(last_step);
}

bool Round::issue(int64_t last_step) {
  if (has_failed_) return false;
  const bool is_held = lock_step_ ? issue_in_lock_step(*lock_step_, last_step) : turns_.issue(last_step);
  if (is_closing_) return is_held;
  if (!trains_) {
    is_closing_ = turns_.under_way().empty();
    return is_held;
  }
  inspect_uploads();
  if (secure_ && !advance_secure_mean()) return is_held;
  sum_.advance(first_to_come());
  if (sum_.outcome()) begin_checkpoint(*sum_.outcome());
  return is_held;
}

void Round::begin_checkpoint(const RoundOutcome& outcome) {
  is_closing_ = true;
  // Servers' stages that are not averaged hold their state themselves.
  const Names servers = clients_.average_all() ? Names{} : context_.deployment->devices();
  context_.run.state.expect(report_.step, end_ - 1, servers);
  context_.run.state.contribute(report_.step, states_.end_round(outcome));
  if (!servers.empty())
    context_.dispatcher.issue({.step = report_.step, .work = UploadState{}, .snapshot = true},
                              {.item = end_ - 1});
}

int64_t Round::done() const {
  // With a buffer, the orders that are still open belong to later rounds.
  if (trains_ && clients_.buffer > 0) return is_closing_ ? end_ : first_;
  // The last item stays open until the round's checkpoint is ordered.
  int64_t issued = end_ - 1;
  if (is_closing_) {
    issued = end_;
  } else if (trains_ && clients_.take_turns()) {
    // A step is complete only after the last client, and takes its share of the round's time.
    issued = first_;
  } else if (lock_step_) {
    issued = std::min(issued, lock_step_->item());
  } else {
    for (const Turn& turn : turns_.under_way()) issued = std::min(issued, turn.next_item);
  }
  return context_.dispatcher.first_open_item(issued);
}

bool Round::is_over() const {
  const RunState& run = context_.run;
  const bool has_checkpoint = !trains_ || run.state.newest().step >= report_.step;
  return is_closing_ && run.progress.done() >= end_ && has_checkpoint;
}

bool Round::can_spare_one() const { return taking_part_ > clients_.needed(); }

void Round::note_drop(int client, const std::string& why) {
  report_.missing[clients_.members[client].name] = why;
  --taking_part_;
  if (lock_step_) lock_step_->forget_mean();
}

void Round::check_invariants() const {
  BATON_CHECK(first_ <= context_.run.progress.done() && context_.run.progress.done() <= end_);
  BATON_CHECK(inspections_.size() <= turns_.uploaded().size());
  for (const auto& entry : inspections_) BATON_CHECK(context_.run.outbox.is_pending(entry.first));
  for (const auto& entry : report_.missing) BATON_CHECK(!report_.clients.contains(entry.first));
  if (lock_step_) lock_step_->check_invariants();
  sum_.check_invariants();
}

}  // namespace baton
