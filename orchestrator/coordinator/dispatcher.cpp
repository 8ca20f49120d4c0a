#include "baton/orchestrator/coordinator/dispatcher.h"

#include <algorithm>

namespace baton {

Dispatcher::Dispatcher(RunState& run, const Deployment& deployment) : run_(run), deployment_(deployment) {
  for (const std::string& device : deployment.devices())
    copies_[device] = deployment.copies_on(run.experiment(), device).count;
}

void Dispatcher::ask_for_timings(Order& order, bool is_training_step) {
  // The live page shows the timeline of one recent step.
  constexpr double kTraceIntervalMs = 2000;
  const bool is_sampled = is_training_step && run_.outbox.now_ms() > traced_ms_ + kTraceIntervalMs;
  if (is_sampled) traced_ms_ = run_.outbox.now_ms();
  order.traces = run_.options.traces || is_sampled;
  order.profiles = run_.options.profiles && order.update() != nullptr;
}

void Dispatcher::put_in_line(Order& order, const std::string& device, const Ticket& ticket) {
  const auto known = copies_.find(device);
  const int copies = known == copies_.end() ? 1 : known->second;
  const bool is_async = !deployment_.versions.empty();
  if (is_async) {
    // The versions take the steps in turn, and an evaluation takes that of the last step.
    order.copy = static_cast<int>(updates_ % copies);
    order.behind = order.sequence - 1;
  } else {
    order.copy = ticket.copy % copies;
  }
  const auto last = last_in_line_.find({device, order.copy});
  order.after = last == last_in_line_.end() ? -1 : last->second;

  const bool has_own_line = ticket.client || (is_async && order.update() != nullptr);
  if (has_own_line) {
    last_in_line_[{device, order.copy}] = order.sequence;
    return;
  }
  for (int copy = 0; copy < copies; ++copy) last_in_line_[{device, copy}] = order.sequence;
}

void Dispatcher::send(Order order, const std::string& device, const std::vector<TensorValue>& tensors) {
  const bool is_client = !copies_.contains(device);
  const auto is_for_device = [&](const TensorValue& tensor) {
    const PlacedStage& stage = deployment_.placement.at(tensor.stage);
    if (stage.others.empty()) return stage.on_clients ? is_client : stage.device == device;
    const auto* batch = std::get_if<RunBatch>(&order.work);
    if (batch == nullptr) return stage.runs_on(device);
    const Graph& graph = deployment_.stages[tensor.stage].graphs.at(batch->graph);
    return std::ranges::count(deployment_.replicas[tensor.stage].takers_of(graph.lanes, tensor.micro_batch),
                              device) > 0;
  };
  std::vector<TensorValue> own;
  std::ranges::copy_if(tensors, std::back_inserter(own), is_for_device);
  const int64_t count = std::ssize(own);
  if (auto* load = std::get_if<LoadState>(&order.work)) load->tensors = count;
  if (auto* apply = std::get_if<ApplyMean>(&order.work)) apply->tensors = count;
  run_.membership.send(device, std::move(order));
  for (TensorValue& tensor : own) run_.membership.send(device, std::move(tensor));
}

int64_t Dispatcher::issue(Order order, Ticket ticket, std::vector<TensorValue> tensors) {
  const bool is_training_step = order.update() != nullptr && std::holds_alternative<RunBatch>(order.work);
  if (order.update() != nullptr) ++updates_;
  ticket.sequence = order.sequence = next_sequence_++;
  // These tell the agents which of their copies and kept shares they can forget.
  order.settled_step = run_.state.newest().step;
  order.retained_step = run_.checkpoints.retained_step();
  ask_for_timings(order, is_training_step);
  for (TensorValue& tensor : tensors) tensor.sequence = order.sequence;

  const bool is_for_clients_alone =
      std::holds_alternative<SumStep>(order.work) || std::holds_alternative<ShareMean>(order.work);
  const Names devices = is_for_clients_alone ? order.clients : deployment_.devices(order.clients);
  ticket.work = {
      .step = order.step, .trains = is_training_step, .is_detailed = order.profiles || order.traces};
  open_[order.sequence] = {
      .ticket = std::move(ticket), .devices = devices, .awaited = {devices.begin(), devices.end()}};
  order.oldest_open = open_.begin()->first;
  for (const std::string& device : devices) {
    put_in_line(order, device, open_.at(order.sequence).ticket);
    send(order, device, tensors);
  }
  return order.sequence;
}

std::optional<Ticket> Dispatcher::take(const std::string& device, const OrderDone& done) {
  const auto found = open_.find(done.sequence);
  if (found == open_.end() || !found->second.awaited.contains(device)) return std::nullopt;
  Open& open = found->second;
  open.awaited.erase(device);
  Tally tally{.sums = done.metrics, .gradient_norm = done.gradient_norm, .non_finite = done.non_finite};
  for (const auto& [name, sum] : done.checksums)
    tally.checksums[name] = {device, convert_element<uint64_t>(sum)};
  open.ticket.tally.add(tally);
  open.ticket.work.devices[device] = {.busy_s = done.busy_s,
                                      .seconds = done.seconds,
                                      .spans = done.spans,
                                      .operations = done.operations,
                                      .bytes = done.bytes};
  open.owed[device] += done.results;
  return close_if_done(done.sequence);
}

std::optional<Ticket> Dispatcher::take(const std::string& device, TensorValue result) {
  const int64_t sequence = result.sequence;
  const auto found = open_.find(sequence);
  if (found == open_.end()) return std::nullopt;
  Open& open = found->second;
  if (std::ranges::count(open.devices, device) == 0) return std::nullopt;
  const bool is_new = open.arrived.emplace(device, result.micro_batch, result.name).second;
  if (!is_new) return std::nullopt;
  --open.owed[device];
  open.ticket.results.push_back(std::move(result));
  return close_if_done(sequence);
}

std::optional<Ticket> Dispatcher::close_if_done(int64_t sequence) {
  const Open& open = open_.at(sequence);
  // An OrderDone is small, and overtakes the results that it announces.
  const bool lacks_results =
      std::ranges::any_of(open.owed, [](const auto& entry) { return entry.second > 0; });
  if (!open.awaited.empty() || lacks_results) return std::nullopt;
  return std::move(open_.extract(sequence).mapped().ticket);
}

std::vector<Ticket> Dispatcher::abandon(int client, const std::string& device) {
  std::map<std::string, Abandon> notices;
  Ints shared;
  for (auto& [sequence, open] : open_) {
    if (open.ticket.client == client) {
      for (const std::string& receiver : open.devices) notices[receiver].sequences.push_back(sequence);
    } else if (!open.ticket.client && open.awaited.contains(device)) {
      open.awaited.erase(device);
      notices[device].sequences.push_back(sequence);
      shared.push_back(sequence);
    }
  }
  std::erase_if(open_, [&](const auto& entry) { return entry.second.ticket.client == client; });
  for (auto& [receiver, notice] : notices) run_.membership.send(receiver, std::move(notice));

  std::vector<Ticket> completed;
  for (const int64_t sequence : shared) {
    if (std::optional<Ticket> ticket = close_if_done(sequence)) completed.push_back(*std::move(ticket));
  }
  return completed;
}

void Dispatcher::abandon(int64_t sequence) {
  const auto given_up = open_.extract(sequence);
  if (given_up.empty()) return;
  for (const std::string& device : given_up.mapped().awaited)
    run_.membership.send(device, Abandon{{sequence}});
}

int64_t Dispatcher::first_open_item(int64_t otherwise) const {
  int64_t first = otherwise;
  for (const auto& [sequence, open] : open_) first = std::min(first, open.ticket.item);
  return first;
}

void Dispatcher::check_invariants() const {
  for (const auto& [sequence, open] : open_) {
    // An order that waits for a device which is gone would never end.
    for (const std::string& device : open.awaited) BATON_CHECK(run_.membership.has(device));
  }
}

}  // namespace baton
