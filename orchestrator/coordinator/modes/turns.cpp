#include "baton/orchestrator/coordinator/modes/turns.h"

#include <algorithm>
#include <cmath>

namespace baton {
namespace {

/// The term that is trained on, if there is only one.
const Loss* only_term(const Phase& phase) {
  const std::vector<Loss>& terms = phase.objective.losses;
  if (std::ranges::count(terms, false, &Loss::is_probe) != 1) return nullptr;
  return &*std::ranges::find(terms, false, &Loss::is_probe);
}

/// With one loss term, a client's gradient is weighted by what that term counts. With several, it is weighted
/// by the client's number of samples.
double weight_of(const Phase& phase, const Tally& batch) {
  // A batch without a label has a gradient of zero, which must weigh next to nothing.
  constexpr double kLeastCount = 1e-30;
  const Loss* term = only_term(phase);
  return term == nullptr ? static_cast<double>(batch.samples) : std::max(kLeastCount, batch.count_of(*term));
}

}  // namespace

Turns::Turns(const ModeContext& context, ClientStates& states)
    : context_(context),
      clients_(*context.run.experiment().clients),
      states_(states),
      batches_(context),
      cut_bytes_(context.deployment->bytes_across_clients(context.run.experiment().codecs)),
      noted_ms_(context.run.outbox.awake_ms()) {}

bool Turns::has(int client) const {
  const auto is_its = [&](const Turn& turn) { return turn.client() == client; };
  return std::ranges::any_of(under_way_, is_its) || std::ranges::any_of(uploaded_, is_its);
}

std::vector<int> Turns::clients_on(const std::string& device) const {
  const std::optional<int> seat = clients_.seat_of(device);
  std::vector<int> clients;
  for (const Turn& turn : under_way_) {
    const bool is_waiting = turn.state == Turn::State::waiting;
    if (is_waiting ? !clients_.has_workers && turn.client() == seat : turn.upload.seat == seat)
      clients.push_back(turn.client());
  }
  return clients;
}

void Turns::send(Turn& turn, Order order, int64_t item, work::Batch batch) {
  order.clients = {clients_.seats[turn.upload.seat]};
  ++turn.open_orders;
  const Update* update = order.update();
  Ticket ticket{.item = item,
                .client = turn.client(),
                .copy = clients_.are_in_lock_step() ? turn.client() : turn.upload.seat,
                .rates = update == nullptr ? std::vector<double>() : update->rates,
                .tally = std::move(batch.tally)};
  context_.dispatcher.issue(std::move(order), std::move(ticket), std::move(batch.tensors));
}

void Turns::start(Turn& turn, int seat) {
  turn.state = Turn::State::running;
  turn.upload.seat = seat;
  turn.since_ms = context_.run.outbox.awake_ms();
  if (!turn.start) turn.start = states_.current();
  ClientStates::Loads loads = states_.loads_for(seat, turn.client(), *turn.start, turn.trains);
  // A LoadState also tells the agents where the turn begins, which FedProx and secure aggregation must know.
  const bool marks_start = turn.trains && (clients_.correction.is_on() || clients_.sums_securely());
  if (marks_start || !loads.tensors.empty() || !loads.cleared.empty())
    send(turn, {.work = LoadState{.cleared = std::move(loads.cleared)}}, turn.first,
         {.tensors = std::move(loads.tensors)});
}

bool Turns::is_loaded(const Turn& turn, int64_t item, int64_t part) {
  const std::optional<RunSchedule::Item> own = context_.run.schedule.at(item, turn.client(), part);
  return !own || batches_.request(*own);
}

bool Turns::send_batch(Turn& turn, int64_t item, int64_t part) {
  std::optional<RunSchedule::Item> own = context_.run.schedule.at(item, turn.client(), part);
  // The following batch loads while this one runs.
  if (part == 0 && item + 1 < turn.end) is_loaded(turn, item + 1);
  if (!own) return false;
  work::Batch batch = batches_.pop(*own);
  turn.upload.samples = batch.tally.samples;
  turn.upload.count = weight_of(*context_.run.placing->segment().phase, batch.tally);
  turn.work.samples += batch.tally.samples;
  turn.work.bytes += cut_bytes_.at(own->work().graph);
  if (own->draws_lot())
    std::get<RunBatch>(own->order.work).draw = context_.run.budget.draw_of(own->order.step, own->part);
  send(turn, own->order, item, std::move(batch));
  return true;
}

void Turns::close(Turn& turn) {
  turn.state = Turn::State::uploading;
  if (!turn.trains) return;
  Order order{.step = context_.run.schedule.at(turn.end - 1).order.step,
              .work = UploadState{states_.turn_uploads()}};
  if (clients_.sums_securely()) order.work = KeepState{states_.turn_uploads()};
  send(turn, std::move(order), turn.end - 1);
}

bool Turns::send_batches(Turn& turn, int64_t last_step) {
  constexpr int kOrdersAhead = 3;
  while (turn.next_item < turn.end && turn.open_orders < kOrdersAhead) {
    if (turn.trains && context_.run.schedule.at(turn.next_item).order.step > last_step) return true;
    if (!is_loaded(turn, turn.next_item, turn.next_part)) return false;
    const bool has_sent = send_batch(turn, turn.next_item, turn.next_part);
    if (has_sent && context_.run.schedule.at(turn.next_item, turn.client(), turn.next_part + 1)) {
      ++turn.next_part;
    } else {
      turn.next_part = 0;
      ++turn.next_item;
    }
  }
  if (turn.next_item == turn.end) close(turn);
  return false;
}

// A worker gets its next turn as soon as all orders of the last are out, so that it never waits between them.
std::optional<int> Turns::free_seat(const Turn& turn) const {
  if (!clients_.has_workers) return turn.client();
  constexpr int kFull = 2;
  std::map<int, int> loads;
  for (const int seat : seats_) loads[seat] = 0;
  for (const Turn& other : under_way_) {
    if (other.state == Turn::State::waiting) break;
    loads[other.upload.seat] += other.state == Turn::State::running ? kFull : 1;
  }
  const auto least = std::ranges::min_element(loads, {}, [](const auto& entry) { return entry.second; });
  return least != loads.end() && least->second < kFull ? std::optional(least->first) : std::nullopt;
}

void Turns::note_time() {
  const double passed_ms = context_.run.outbox.awake_ms() - noted_ms_;
  noted_ms_ += passed_ms;
  if (clients_.deadline_ms == 0) return;
  for (Turn& turn : under_way_) {
    if (turn.open_orders == 0) turn.since_ms += passed_ms;
  }
}

bool Turns::issue(int64_t last_step) {
  bool is_held = false;
  for (auto turn = under_way_.begin(); turn != under_way_.end();) {
    if (turn->state == Turn::State::waiting) {
      // One that takes over from the last client must wait until the round has taken that upload.
      const std::optional<int> seat =
          clients_.take_turns() && !uploaded_.empty() ? std::nullopt : free_seat(*turn);
      if (!seat) break;
      start(*turn, *seat);
    }
    if (turn->state == Turn::State::running) is_held |= send_batches(*turn, last_step);
    const bool has_evaluated =
        !turn->trains && turn->state == Turn::State::uploading && turn->open_orders == 0;
    if (!has_evaluated && clients_.take_turns()) break;
    turn = has_evaluated ? under_way_.erase(turn) : std::next(turn);
  }
  return is_held;
}

bool Turns::check_upload(const Turn& turn, const Names& asked) {
  const auto missing = states_.find_missing(turn.upload.tensors, asked);
  if (!missing) return true;
  const Failure failure{Code::protocol, fmt::format("its upload lacks '{}'", missing->first)};
  const PlacedStage& stage = context_.deployment->placement[missing->second];
  if (!stage.on_clients) throw context_.run.failure_of(stage.device, failure);
  context_.run.membership.lose(clients_.seats[turn.upload.seat], failure.message, failure);
  return false;
}

void Turns::note_batch(Turn& turn, const Ticket& ticket) {
  // An owner has only now said what it has counted.
  turn.upload.count = weight_of(*context_.run.placing->segment().phase, ticket.tally);
  Turn::Work& work = turn.work;
  if (!std::isfinite(ticket.tally.gradient_norm)) {
    ++work.skipped_in_a_row;
    return;
  }
  work.skipped_in_a_row = 0;
  ++work.sound_batches;
  work.rate_sums.resize(ticket.rates.size());
  std::ranges::transform(work.rate_sums, ticket.rates, work.rate_sums.begin(), std::plus{});
}

void Turns::complete(Ticket ticket) {
  RunState& run = context_.run;
  if (ticket.work.is_detailed) run.outbox.report(ticket.work);
  const auto turn =
      std::ranges::find_if(under_way_, [&](const Turn& known) { return ticket.client == known.client(); });
  if (turn == under_way_.end()) {
    run.progress.add(ticket.item, ticket.tally);
    return;
  }
  --turn->open_orders;
  if (!turn->trains) ticket.tally.answers = std::move(ticket.results);
  if (turn->trains && clients_.buffer > 0) {
    turn->work.tallies.emplace_back(ticket.item - turn->first, ticket.tally);
  } else {
    run.progress.add(ticket.item, ticket.tally, turn->client());
  }
  if (!turn->trains) return;
  if (ticket.tally.samples > 0) note_batch(*turn, ticket);
  if (!ticket.results.empty()) turn->upload.tensors = std::move(ticket.results);
  const bool is_whole = turn->state == Turn::State::uploading && turn->open_orders == 0;
  if (!is_whole || !check_upload(*turn, states_.turn_uploads())) return;
  turn->upload.samples = turn->work.samples;
  uploaded_.splice(uploaded_.end(), under_way_, turn);
}

void Turns::drop(int client) {
  const auto turn = std::ranges::find(under_way_, client, &Turn::client);
  const int seat = turn->upload.seat;
  const bool has_started = turn->state != Turn::State::waiting;
  under_way_.erase(turn);
  batches_.forget(client);
  if (!has_started) return;
  states_.distrust(seat);
  for (Ticket& ticket : context_.dispatcher.abandon(client, clients_.seats[seat]))
    complete(std::move(ticket));
}

void Turns::check_invariants() const {
  for (const Turn& turn : under_way_) {
    BATON_CHECK(turn.open_orders >= 0 && turn.first <= turn.next_item && turn.next_item <= turn.end);
    const bool has_seat = turn.state != Turn::State::waiting;
    if (has_seat || !clients_.has_workers)
      BATON_CHECK(context_.run.membership.has(clients_.seats[has_seat ? turn.upload.seat : turn.client()]));
  }
  for (const Turn& turn : uploaded_) BATON_CHECK(turn.trains && turn.open_orders == 0);
}

}  // namespace baton
