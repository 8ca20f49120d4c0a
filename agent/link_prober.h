// Times an agent's links, one after another: a few small pings for the latency, then ever larger ones for the
// bandwidth. Pure logic.
#pragma once

#include <optional>
#include "baton/agent/outgoing.h"

namespace baton {

class LinkProber {
 public:
  explicit LinkProber(std::vector<Party> parties) : parties_(std::move(parties)) {}

  /// Each returns the next Ping to send, or in the end the LinkReport. tick() sends the first.
  std::optional<Outgoing> take(double now_ms, const Party& from, const Pong& pong);
  std::optional<Outgoing> tick(double now_ms);

 private:
  Outgoing ping(double now_ms, int64_t bytes);
  Outgoing next_party(double now_ms);

  /// The last is being timed.
  std::vector<Party> parties_;
  LinkReport report_;
  int64_t number_ = 0;
  bool is_done_ = false;
  int pings_ = 0;
  double round_trip_ms_ = 0;
  double begun_ms_ = 0;
  double sent_ms_ = 0;
  int64_t sent_bytes_ = 0;
};

}  // namespace baton
