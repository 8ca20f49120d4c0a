#include "baton/orchestrator/coordinator/modes/secure_mean.h"

#include <algorithm>

namespace baton {
namespace {

SumStep first_step_of_round(RunState& run, int64_t item) {
  return {.attempt = run.outbox.new_attempt(),
          .first_step = run.schedule.at(item).order.step,
          .threshold = run.experiment().clients->secure_threshold};
}

}  // namespace

std::vector<int> secure_candidates(const RunSchedule& schedule, int64_t item) {
  std::vector<int> clients = schedule.clients_in_order(item);
  clients.resize(std::min<size_t>(clients.size(), schedule.experiment().clients->chosen()));
  std::ranges::sort(clients);
  return clients;
}

SecureMean::SecureMean(const ModeContext& context, ClientStates& states, int64_t first, int64_t end)
    : context_(context),
      clients_(*context.run.experiment().clients),
      states_(states),
      first_item_(first),
      last_item_(end - 1),
      attempt_(first_step_of_round(context.run, first), context.run.commitments_at(first)) {
  for (const int client : secure_candidates(context.run.schedule, first))
    all_samples_ += static_cast<double>(context.run.schedule.samples_of_turn(first, client));
}

void SecureMean::add(Turn turn) { turns_.emplace(turn.client(), std::move(turn)); }

double SecureMean::weight_of(int client) const {
  if (clients_.aggregation.privacy) return 1 / static_cast<double>(clients_.members.size());
  return static_cast<double>(turns_.at(client).work.samples) / all_samples_;
}

void SecureMean::ask(const std::vector<int>& clients) {
  state_ = State::asking;
  awaited_ = {clients.begin(), clients.end()};
  since_ms_ = context_.run.outbox.awake_ms();
  for (const int client : clients) {
    SumStep step = attempt_.step_for(client);
    step.weight = weight_of(client);
    if (clients_.aggregation.privacy) step.clip_norm = clients_.aggregation.privacy->clip;
    context_.dispatcher.issue({.work = std::move(step), .clients = {clients_.seats[client]}},
                              {.item = last_item_, .client = client});
  }
}

void SecureMean::advance() {
  if (state_ == State::asking && awaited_.empty()) end_step();
  if (state_ != State::training) return;
  std::vector<int> clients;
  for (const auto& entry : turns_) clients.push_back(entry.first);
  ask(clients);
}

void SecureMean::end_step() {
  if (attempt_.kind() == SumStep::Kind::reveal) {
    std::optional<SumTranscript> transcript = attempt_.transcript();
    state_ = transcript ? State::unmasking : State::failed;
    if (transcript) unmask(*std::move(transcript));
    return;
  }
  const std::vector<int> answered = attempt_.answered();
  std::vector<int> reachable;
  std::ranges::set_difference(answered, gone_, std::back_inserter(reachable));
  // Asking too few would only commit more of them to survivors that cannot be unmasked.
  if (!context_.run.commitments_at(first_item_).allow(answered, reachable)) {
    state_ = State::failed;
    return;
  }
  attempt_.next_step();
  ask(reachable);
}

void SecureMean::unmask(SumTranscript transcript) {
  MaskedRound round = states_.masked_round();
  round.transcript = std::move(transcript);
  for (auto& [client, changes] : changes_) {
    round.changes.push_back(std::move(changes));
    round.weight += weight_of(client);
  }
  unmasking_ = context_.run.outbox.ask(work::Unmask{std::move(round)});
}

bool SecureMean::take_answer(int client, Ticket& ticket) {
  std::string answer;
  TensorMap changes;
  for (const TensorValue& result : ticket.results) {
    const StateKey key = StateKey::parse(result.name);
    if (key.kind == StateKey::Kind::masked) changes[key.name] = result.value;
    if (result.name == kSumAnswer && result.value.memory() == nullptr)
      answer.assign(reinterpret_cast<const char*>(result.value.data()), result.value.bytes().size());
  }
  if (attempt_.kind() == SumStep::Kind::masked) {
    const MaskedRound round = states_.masked_round();
    if (keys_of(changes) != keys_of(round.parameters) || answer.size() != hidden_bytes_for(round.statistics))
      return false;
    changes_[client] = std::move(changes);
  }
  return attempt_.take(client, std::move(answer));
}

bool SecureMean::complete(Ticket& ticket) {
  if (state_ == State::averaging_on_servers && !ticket.client) {
    for (TensorValue& result : ticket.results) mean_.weights[result.name] = std::move(result.value);
    if (keys_of(mean_.weights) != keys_of(states_.current()->tensors))
      throw error(Code::protocol, "a server's mean of the clients' weights does not fit the model");
    state_ = State::done;
    return true;
  }
  if (!ticket.client || !awaited_.contains(*ticket.client)) return false;
  if (take_answer(*ticket.client, ticket)) {
    awaited_.erase(*ticket.client);
  } else {
    const Failure failure{Code::protocol, "its part in a secure sum is malformed"};
    context_.run.membership.lose(clients_.seats[*ticket.client], failure.message, failure);
  }
  return true;
}

void SecureMean::take(work::Answer& answer) {
  if (unmasking_ != answer.id) return;
  mean_ = std::move(answer.get<UnmaskedMean>());
  state_ = State::done;
  if (!clients_.average_all() || context_.deployment->devices().empty()) return;
  // Only now, since the servers would give their mean for any clients at all.
  state_ = State::averaging_on_servers;
  UploadMean upload{std::vector<double>(clients_.members.size())};
  for (const auto& [client, turn] : turns_) upload.shares[client] = static_cast<double>(turn.work.samples);
  context_.dispatcher.issue({.work = std::move(upload)}, {.item = last_item_});
}

void SecureMean::drop(int client) {
  if (!turns_.contains(client)) return;
  if (awaited_.erase(client) > 0) context_.dispatcher.abandon(client, clients_.seats[client]);
  if (!would_miss(client)) {
    gone_.insert(client);
    return;
  }
  turns_.erase(client);
  attempt_.forget(client);
  states_.distrust(client);
}

std::optional<int> SecureMean::find_late() const {
  const bool is_overdue = clients_.deadline_ms > 0 && context_.run.outbox.awake_ms() - since_ms_ >
                                                          static_cast<double>(clients_.deadline_ms);
  if (!is_overdue || awaited_.empty() || is_replay()) return std::nullopt;
  const bool has_spare = std::ssize(attempt_.answered()) + std::ssize(awaited_) > clients_.secure_threshold;
  return has_spare ? std::optional(*awaited_.begin()) : std::nullopt;
}

Contribution SecureMean::mean() const {
  Contribution contribution{.weights = mean_.weights, .clients = std::ssize(turns_)};
  for (const auto& entry : turns_) contribution.samples += entry.second.work.samples;
  return contribution;
}

}  // namespace baton
