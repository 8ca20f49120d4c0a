#include "baton/agent/core/round_trips.h"

namespace baton {

void RoundTrips::follow(const std::vector<Peer>& peers) {
  parties_ = {Party::orchestrator()};
  for (const Peer& peer : peers) follow_too(peer);
  seconds_.clear();
  sent_ms_ = -INFINITY;
  best_ms_ = INFINITY;
}

void RoundTrips::follow_too(const Peer& peer) {
  parties_.insert(Party::device(peer.name));
  seconds_.erase(Party::device(peer.name));
}

std::set<Party> RoundTrips::due(double now_ms) {
  constexpr double kIntervalMs = 2000;
  if (now_ms < sent_ms_ + kIntervalMs) return {};
  sent_ms_ = now_ms;
  --number_;
  return parties_;
}

bool RoundTrips::take(double now_ms, const Party& from, const Pong& pong) {
  // Clocks drift, so an old best must give way.
  constexpr double kAgeing = 1.1;
  if (pong.number != number_) return pong.number < 0;
  const double took_ms = now_ms - sent_ms_;
  seconds_[from] = took_ms / 1000;
  if (!from.is_orchestrator()) return true;
  best_ms_ *= kAgeing;
  if (took_ms < best_ms_) {
    best_ms_ = took_ms;
    // As in NTP: the answer is taken to have left halfway through the round trip.
    offset_ms_ = pong.time_ms - (sent_ms_ + (took_ms / 2));
  }
  return true;
}

}  // namespace baton
