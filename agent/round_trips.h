// Follows the round trip to each party, and how far the orchestrator's clock is from this one. Pure logic.
#pragma once

#include <cmath>
#include <set>
#include "baton/protocol/measuring_messages.h"

namespace baton {

class RoundTrips {
 public:
  void follow(const std::vector<Peer>& peers);
  /// Follows one more peer, or a new link to a known one.
  void follow_too(const Peer& peer);
  /// The parties to send `ping()` to now.
  std::set<Party> due(double now_ms);
  Ping ping() const { return {number_}; }
  /// Whether it answers one of these pings.
  bool take(double now_ms, const Party& from, const Pong& pong);

  const std::map<Party, double>& seconds() const { return seconds_; }
  /// What to add to a time here. It is right to within half of the shortest recent round trip.
  double offset_s() const { return offset_ms_ / 1000; }

 private:
  std::set<Party> parties_ = {Party::orchestrator()};
  int64_t number_ = 0;
  double sent_ms_ = -INFINITY;
  std::map<Party, double> seconds_;
  double best_ms_ = INFINITY;
  double offset_ms_ = 0;
};

}  // namespace baton
