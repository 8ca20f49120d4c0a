// Holds frames back as long as an emulated link would take to carry them.
#pragma once

#include <map>
#include <optional>
#include "baton/protocol/messages/connection_messages.h"
#include "baton/protocol/wire/frames.h"

namespace baton {

class Shaper {
 public:
  struct Held {
    Party party;
    bool is_incoming = false;
    Frame frame;
  };

  /// Whether it would hold anything back.
  static bool applies(const Emulation& link) { return link.bytes_per_s > 0 || link.latency_ms > 0; }

  /// Chunks queue for the bandwidth. Small frames only have the latency, as they would overtake on a real
  /// link.
  void hold(double now_ms, const Emulation& link, Held held);
  std::optional<Held> release(double now_ms);
  /// Until the next frame is due, or `longest_ms` if that is less.
  double wait_ms(double now_ms, double longest_ms) const;
  /// Drops all that is held for one party, whose link is gone.
  void forget(const Party& party);

 private:
  std::multimap<double, Held> held_;  ///< by the time at which each is due
  /// When each party's link, in each direction, has carried what it has been given.
  std::map<std::pair<Party, bool>, double> free_ms_;
};

}  // namespace baton
