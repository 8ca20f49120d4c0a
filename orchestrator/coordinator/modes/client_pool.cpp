#include "baton/orchestrator/coordinator/modes/client_pool.h"

#include <algorithm>
#include <utility>

namespace baton {

ClientPool::ClientPool(RunState& run, const PlanMaker& plans, Names servers, const Names& first,
                       uint64_t link)
    : run_(run), plans_(plans), servers_(std::move(servers)) {
  for (const std::string& client : first) seats_[client] = {.link = link, .link_to_clients = link};
}

bool ClientPool::is_enlisted(const std::string& client) const {
  const auto seat = seats_.find(client);
  return seat != seats_.end() && seat->second.is_ready();
}

Names ClientPool::enlisted() const {
  Names clients;
  for (const auto& [client, seat] : seats_) {
    if (seat.is_ready()) clients.push_back(client);
  }
  return clients;
}

Names ClientPool::take_newcomers() { return std::exchange(newcomers_, {}); }

void ClientPool::add_peer(const std::string& device, const std::string& peer, uint64_t link, Seat& waiting) {
  waiting.unlinked.emplace(device, peer);
  run_.membership.send(device, AddPeer{peer_of(run_, device, peer, link)});
}

void ClientPool::invite(const std::string& client) {
  const uint64_t link = run_.outbox.new_link();
  Seat& seat = seats_[client] = {
      .link = link, .link_to_clients = link, .came_later = true, .moved_ms = run_.outbox.awake_ms()};
  for (const std::string& server : servers_) add_peer(server, client, link, seat);
  run_.membership.send(client, plans_.client_plan(client, link));
}

// A device takes a new peer only once it has its plan. So two clients are linked when the later has loaded.
void ClientPool::link_to_clients(const std::string& client) {
  Seat& seat = seats_.at(client);
  seat.link_to_clients = run_.outbox.new_link();
  for (const auto& [other, others_seat] : seats_) {
    // One that has just been lost still has its seat.
    if (other == client || !others_seat.is_loaded || !run_.membership.has(other)) continue;
    add_peer(other, client, seat.link_to_clients, seat);
    add_peer(client, other, seat.link_to_clients, seat);
  }
}

std::optional<uint64_t> ClientPool::link_between(const std::string& a, const std::string& b) const {
  if (has(a) && has(b)) return std::max(seats_.at(a).link_to_clients, seats_.at(b).link_to_clients);
  const std::string& client = has(a) ? a : b;
  if (!has(client) || std::ranges::count(servers_, has(a) ? b : a) == 0) return std::nullopt;
  return seats_.at(client).link;
}

void ClientPool::remove(const std::string& client) {
  seats_.erase(client);
  std::erase(newcomers_, client);
  const auto names_it = [&](const std::pair<std::string, std::string>& ends) {
    return ends.first == client || ends.second == client;
  };
  std::erase_if(complaints_, [&](const auto& entry) { return names_it(entry.second); });
  for (auto& [other, seat] : seats_) {
    if (std::erase_if(seat.unlinked, names_it) > 0) announce_if_ready(other);
  }
}

void ClientPool::announce_if_ready(const std::string& client) {
  const Seat& seat = seats_.at(client);
  if (!seat.came_later || !seat.is_ready()) return;
  newcomers_.push_back(client);
  run_.outbox.note({.kind = EventKind::enlisted, .device = client, .step = run_.progress.step()});
}

void ClientPool::note_loaded(const std::string& client) {
  Seat& seat = seats_.at(client);
  if (seat.is_loaded) return;
  seat.is_loaded = true;
  if (seat.came_later && run_.experiment().clients->share_means) link_to_clients(client);
  announce_if_ready(client);
}

void ClientPool::take(const std::string& device, const PeerAdded& added) {
  if (link_between(device, added.peer) != added.link) return;
  for (const std::string& end : {device, added.peer}) {
    if (has(end) && seats_.at(end).unlinked.erase({device, added.peer}) > 0) announce_if_ready(end);
  }
}

void ClientPool::note_movement(const std::string& client) {
  seats_.at(client).moved_ms = run_.outbox.awake_ms();
}

void ClientPool::tick() {
  for (const auto& [client, seat] : seats_) {
    // The generation's own watch covers the first clients, since it waits for them.
    if (!seat.came_later || seat.is_ready()) continue;
    if (run_.outbox.awake_ms() - seat.moved_ms > run_.recoveries.stall_ms())
      run_.membership.lose(client, "it made no progress in getting ready for a round");
  }
}

void ClientPool::take(const std::string& reporter, const LinkLost& lost) {
  if (link_between(reporter, lost.peer) != lost.link) return;
  if (!has(reporter)) {
    run_.membership.lose(lost.peer, fmt::format("its link to '{}' broke", reporter));
    return;
  }
  // If the peer has died, every client says this, and none is at fault. So a client is dropped only once
  // the peer has answered a Ping that was sent after the complaint.
  complaints_[++pings_] = {reporter, lost.peer};
  run_.membership.send(lost.peer, Ping{.number = pings_});
}

void ClientPool::take(const std::string& device, const Pong& pong) {
  const auto complaint = complaints_.find(pong.number);
  if (complaint == complaints_.end() || complaint->second.second != device) return;
  run_.membership.lose_with_link(complaints_.extract(complaint).mapped().first, device);
}

void ClientPool::check_invariants() const {
  for (const auto& [client, seat] : seats_)
    BATON_CHECK(run_.membership.has(client) && run_.is_client(client));
  for (const auto& [number, ends] : complaints_) BATON_CHECK(has(ends.first));
}

}  // namespace baton
