#include "baton/orchestrator/coordinator/dispatcher.h"

#include <algorithm>

namespace baton {

Dispatcher::Dispatcher(const Experiment& experiment, const Deployment& deployment) : deployment_(deployment) {
  for (const std::string& device : deployment.devices())
    copies_[device] = deployment.copies_on(experiment, device).count;
}

void Dispatcher::issue(Order order, Ticket ticket, std::vector<TensorValue> tensors) {
  const Names devices = deployment_.devices(order.clients);
  const int client = ticket.client;
  const bool is_async = !deployment_.versions.empty();
  const bool trains = order.update() != nullptr;
  steps_ += trains ? 1 : 0;
  order.sequence = next_++;
  order.profiles = profiles_ && trains;
  order.traces = traces_ || (trains && std::holds_alternative<RunBatch>(order.work) &&
                             std::exchange(traces_next_, false));
  ticket.work = {order.step, trains && std::holds_alternative<RunBatch>(order.work),
                 order.profiles || order.traces};
  order.settled_step = settled_step_;
  order.retained_step = retained_step_;
  open_[order.sequence] = {std::move(ticket), devices, {devices.begin(), devices.end()}};
  order.oldest_open = open_.begin()->first;
  for (const std::string& device : devices) {
    const bool is_client = std::ranges::count(order.clients, device) > 0;
    const auto is_here = [&](const TensorValue& tensor) {
      const PlacedStage& stage = deployment_.placement.at(tensor.stage);
      return stage.on_clients ? is_client : stage.device == device;
    };
    const int copies = is_client ? 1 : copies_.at(device);
    // An evaluation takes the version of the last step.
    order.copy = static_cast<int>((is_async ? steps_ : std::max(client, 0)) % copies);
    order.behind = is_async ? order.sequence - 1 : -1;
    order.after = std::exchange(last_.try_emplace({device, order.copy}, -1).first->second, order.sequence);
    for (int copy = 0; client < 0 && !(is_async && trains) && copy < copies; ++copy)
      last_[{device, copy}] = order.sequence;
    const int64_t here = std::ranges::count_if(tensors, is_here);
    if (auto* load = std::get_if<LoadState>(&order.work)) load->tensors = here;
    if (auto* mean = std::get_if<ApplyMean>(&order.work)) mean->tensors = here;
    outgoing_.emplace_back(device, order);
    for (TensorValue& tensor : tensors) {
      tensor.sequence = order.sequence;
      if (is_here(tensor)) outgoing_.emplace_back(device, tensor);
    }
  }
}

std::optional<Ticket> Dispatcher::take(const std::string& device, const OrderDone& done) {
  const auto found = open_.find(done.sequence);
  if (found == open_.end() || found->second.awaited.erase(device) == 0) return std::nullopt;
  found->second.ticket.tally.add({.sums = done.metrics, .gradient_norm = done.gradient_norm});
  found->second.ticket.work.devices[device] = {done.busy_s, done.seconds, done.spans};
  found->second.owed[device] += done.results;
  return close_if_done(done.sequence);
}

std::optional<Ticket> Dispatcher::take(const std::string& device, TensorValue result) {
  const int64_t sequence = result.sequence;
  const auto found = open_.find(sequence);
  if (found == open_.end() || !found->second.arrived.emplace(device, result.micro_batch, result.name).second)
    return std::nullopt;
  --found->second.owed[device];
  found->second.ticket.results.push_back(std::move(result));
  return close_if_done(sequence);
}

std::optional<Ticket> Dispatcher::close_if_done(int64_t sequence) {
  const Open& open = open_.at(sequence);
  if (!open.awaited.empty() ||
      std::ranges::any_of(open.owed, [](const auto& entry) { return entry.second > 0; }))
    return std::nullopt;
  return std::move(open_.extract(sequence).mapped().ticket);
}

std::vector<Ticket> Dispatcher::abandon(int client, const std::string& device) {
  std::map<std::string, Abandon> notices;
  Ints shared;
  for (auto& [sequence, open] : open_) {
    for (const std::string& to : open.ticket.client == client ? open.devices : Names{})
      notices[to].sequences.push_back(sequence);
    if (open.ticket.client < 0 && open.awaited.erase(device) > 0) {
      notices[device].sequences.push_back(sequence);
      shared.push_back(sequence);
    }
  }
  std::erase_if(open_, [&](const auto& entry) { return entry.second.ticket.client == client; });
  for (auto& [to, notice] : notices) outgoing_.emplace_back(to, std::move(notice));
  std::vector<Ticket> done;
  for (const int64_t sequence : shared) {
    if (auto ticket = close_if_done(sequence)) done.push_back(*std::move(ticket));
  }
  return done;
}

int64_t Dispatcher::first_open_item(int64_t otherwise) const {
  for (const auto& entry : open_) otherwise = std::min(otherwise, entry.second.ticket.item);
  return otherwise;
}

}  // namespace baton
