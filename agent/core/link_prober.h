// Times an agent's links, one after another: a few small pings for the latency, then ever larger ones for the
// bandwidth. Pure logic.
#pragma once

#include <cmath>
#include <optional>

#include "baton/agent/core/outgoing.h"

namespace baton {

/// Lives for one MeasureLinks.
class LinkProber {
 public:
  explicit LinkProber(std::vector<Party> parties) : remaining_(std::move(parties)) {}

  /// Each returns the next Ping to send, or in the end the LinkReport. tick() sends the first.
  std::optional<Outgoing> take(double now_ms, const Party& from, const Pong& pong);
  std::optional<Outgoing> tick(double now_ms);

 private:
  /// The timing of one link.
  struct Trial {
    Party party;
    double begun_ms = 0;
    int pings = 0;
    /// The shortest so far.
    double round_trip_ms = INFINITY;
    /// Of the ping that is out.
    double sent_ms = 0;
    int64_t sent_bytes = 0;

    LinkSpeed speed_if_it_took(double took_ms) const;
  };

  Outgoing ping(double now_ms, Trial& trial, int64_t bytes);
  Outgoing take_latency(double now_ms, Trial& trial);
  Outgoing take_bandwidth(double now_ms, Trial& trial);
  Outgoing next_party(double now_ms);

  /// They are taken from the back.
  std::vector<Party> remaining_;
  std::optional<Trial> trial_;
  LinkReport report_;
  /// Of the last ping.
  int64_t number_ = 0;
  bool has_reported_ = false;
};

}  // namespace baton
