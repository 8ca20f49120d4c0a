// Follows the round trip to each party, and how far the orchestrator's clock is from this one. Pure logic.
#pragma once

#include <cmath>
#include <set>
#include "baton/protocol/messages/measuring_messages.h"

namespace baton {

class RoundTrips {
 public:
  /// Follows the orchestrator and these peers, in place of any earlier ones.
  void follow(const std::vector<Peer>& peers);
  /// Follows one more peer, or a new link to a known one.
  void follow_too(const Peer& peer);
  /// The parties to send `ping()` to now.
  std::set<Party> due(double now_ms);
  Ping ping() const { return {number_}; }
  /// Returns whether the Pong answers one of this object's pings, even an old one.
  bool take(double now_ms, const Party& from, const Pong& pong);

  const std::map<Party, double>& seconds() const { return seconds_; }
  /// What to add to a time here to get the orchestrator's. It is right to within half of the shortest recent
  /// round trip.
  double offset_s() const { return offset_ms_ / 1000; }

 private:
  std::set<Party> parties_ = {Party::orchestrator()};
  /// Counts down, since positive numbers belong to the LinkProber and the orchestrator.
  int64_t number_ = 0;
  double sent_ms_ = -INFINITY;
  std::map<Party, double> seconds_;
  /// The round trip from which the offset was taken.
  double best_ms_ = INFINITY;
  double offset_ms_ = 0;
};

}  // namespace baton
