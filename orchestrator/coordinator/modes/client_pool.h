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
  void take(const std::string& device, const PeerAdded& added);
  /// A client that is getting ready has shown progress.
  void note_movement(const std::string& client);
  /// Drops a client that has shown none for too long, so that it dials again.
  void tick();

  /// At least one end of the link is a client.
  void take(const std::string& reporter, const LinkLost& lost);
  void take(const std::string& device, const Pong& pong);

  void check_invariants() const;

 private:
  struct Seat {
    /// The number of its links to the servers.
    uint64_t link = 0;
    /// That of its links to the clients that had loaded before it, if they share their means.
    uint64_t link_to_clients = 0;
    bool is_loaded = false;
    bool came_later = false;
    /// The ends of its links that have yet to be confirmed, each as a device and its peer. A tensor sent to
    /// one would be lost.
    std::set<std::pair<std::string, std::string>> unlinked;
    /// On the awake clock.
    double moved_ms = 0;

    bool is_ready() const { return is_loaded && unlinked.empty(); }
  };

  void announce_if_ready(const std::string& client);
  void add_peer(const std::string& device, const std::string& peer, uint64_t link, Seat& waiting);
  void link_to_clients(const std::string& client);
  /// The number of the link that these two should have. Nothing if they should have none.
  std::optional<uint64_t> link_between(const std::string& a, const std::string& b) const;

  RunState& run_;
  const PlanMaker& plans_;
  Names servers_;
  std::map<std::string, Seat> seats_;
  Names newcomers_;
  /// The clients that have lost a link, each with its peer, by the number of the Ping that was sent to that.
  std::map<int64_t, std::pair<std::string, std::string>> complaints_;
  int64_t pings_ = 0;
};

}  // namespace baton
