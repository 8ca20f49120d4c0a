// The clients of one generation. A client joins a round, not the generation: one that comes or returns gets
// its plan and its links while the others train, and is enlisted for the rounds that begin after that.
#pragma once

#include "baton/orchestrator/coordinator/plans.h"

namespace baton {

class ClientPool {
 public:
  /// The `first` clients have got their plans with the other devices, and links with this number. The
  /// references must outlive the pool.
  ClientPool(RunState& run, const PlanMaker& plans, Names servers, const Names& first, uint64_t link);

  /// Whether the client has been sent a plan of this generation, and whether it can take orders.
  bool has(const std::string& client) const { return seats_.contains(client); }
  bool is_enlisted(const std::string& client) const;
  /// In the order of their names.
  Names enlisted() const;
  /// The clients that have been enlisted since the last call, other than the first ones.
  Names take_newcomers();

  /// Sends the client its plan, and tells the servers of it. Those must have loaded theirs.
  void invite(const std::string& client);
  /// The first round does not wait for this one of the first clients.
  void take_as_late(const std::string& client) { seats_.at(client).came_later = true; }
  void remove(const std::string& client);
  void note_loaded(const std::string& client);
  void take(const std::string& server, const PeerAdded& added);
  /// A client that is getting ready has shown progress.
  void note_movement(const std::string& client);
  /// Drops a client that has shown none for too long, so that it dials again.
  void tick();

  /// `reporter` is a client and the peer a server, or the other way round.
  void take(const std::string& reporter, const LinkLost& lost);
  void take(const std::string& server, const Pong& pong);

  void check_invariants() const;

 private:
  struct Seat {
    uint64_t link = 0;
    bool is_loaded = false;
    bool came_later = false;
    /// The servers that have not yet confirmed their end of the link. A tensor sent to one would be lost.
    std::set<std::string> unlinked;
    /// On the awake clock.
    double moved_ms = 0;

    bool is_ready() const { return is_loaded && unlinked.empty(); }
  };

  void announce_if_ready(const std::string& client);

  RunState& run_;
  const PlanMaker& plans_;
  Names servers_;
  std::map<std::string, Seat> seats_;
  Names newcomers_;
  /// The clients that have lost their link to a server, by the number of the Ping that was sent to that
  /// server.
  std::map<int64_t, std::string> complaints_;
  int64_t pings_ = 0;
};

}  // namespace baton
