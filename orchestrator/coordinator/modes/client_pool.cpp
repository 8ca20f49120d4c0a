#include "baton/orchestrator/coordinator/modes/client_pool.h"

#include <algorithm>
#include <utility>

namespace baton {

ClientPool::ClientPool(RunState& run, const PlanMaker& plans, Names servers, const Names& first,
                       uint64_t link)
    : run_(run), plans_(plans), servers_(std::move(servers)) {
  for (const std::string& client : first) seats_[client] = {.link = link};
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

void ClientPool::invite(const std::string& client) {
  const uint64_t link = run_.outbox.new_link();
  seats_[client] = {.link = link,
                    .came_later = true,
                    .unlinked = {servers_.begin(), servers_.end()},
                    .moved_ms = run_.outbox.awake_ms()};
  for (const std::string& server : servers_)
    run_.membership.send(server, AddPeer{peer_of(run_, server, client, link)});
  run_.membership.send(client, plans_.client_plan(client, link));
}

void ClientPool::remove(const std::string& client) {
  seats_.erase(client);
  std::erase(newcomers_, client);
  std::erase_if(complaints_, [&](const auto& entry) { return entry.second == client; });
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
  announce_if_ready(client);
}

void ClientPool::take(const std::string& server, const PeerAdded& added) {
  const auto seat = seats_.find(added.peer);
  if (seat == seats_.end() || seat->second.link != added.link) return;
  if (seat->second.unlinked.erase(server) > 0) announce_if_ready(added.peer);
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
  const bool is_from_client = has(reporter);
  const std::string& client = is_from_client ? reporter : lost.peer;
  const std::string& server = is_from_client ? lost.peer : reporter;
  const bool is_current_link =
      has(client) && seats_.at(client).link == lost.link && std::ranges::count(servers_, server) > 0;
  if (!is_current_link) return;
  if (!is_from_client) {
    run_.membership.lose(client, fmt::format("its link to '{}' broke", server));
    return;
  }
  // If the server has died, every client says this, and none is at fault. So a client is dropped only once
  // the server has answered a Ping that was sent after the complaint.
  complaints_[++pings_] = client;
  run_.membership.send(server, Ping{.number = pings_});
}

void ClientPool::take(const std::string& server, const Pong& pong) {
  const auto complaint = complaints_.extract(pong.number);
  if (!complaint.empty()) run_.membership.lose_with_link(complaint.mapped(), server);
}

void ClientPool::check_invariants() const {
  for (const auto& [client, seat] : seats_)
    BATON_CHECK(run_.membership.has(client) && run_.is_client(client));
  for (const auto& [number, client] : complaints_) BATON_CHECK(has(client));
}

}  // namespace baton
