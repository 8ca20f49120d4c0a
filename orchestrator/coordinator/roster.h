// The agents that are in a run: who may join, and which of them no longer show signs of life.
#pragma once

#include <map>
#include <optional>
#include "baton/orchestrator/coordinator/reports.h"

#include "baton/protocol/address.h"

namespace baton {

struct Member {
  std::string key;
  uint64_t session = 0;
  Address address;
  int64_t memory_bytes = 0;  ///< the lower of its own limit and the experiment's
  double heard_ms = 0;
  DeviceReport report;
  Heartbeat heartbeat;
  /// When its engine was last idle or got something done.
  double worked_ms = 0;

  const std::string& name() const { return report.device; }
};

/// The key with which each device first joined, by its name.
using Bindings = std::map<std::string, std::string>;

class Roster {
 public:
  Roster(const Experiment& experiment, std::string secret, Bindings bindings)
      : experiment_(experiment),
        secret_(std::move(secret)),
        bindings_(std::move(bindings)),
        progress_timeout_ms_(experiment.recovery.progress_timeout_ms) {}

  /// Why this agent may not join, if it may not.
  std::optional<Failure> objection(const std::string& key, const Hello& hello) const;
  bool is_bound(const std::string& device) const { return bindings_.contains(device); }
  /// Lets another key take the name.
  void release(const std::string& device) { bindings_.erase(device); }

  /// Binds the name to the key.
  Member& add(double now_ms, const std::string& key, const std::string& host, const Hello& hello);
  void remove(const std::string& device) { members_.erase(device); }

  /// Null if there is none.
  Member* find(const std::string& device);
  Member* find_by_key(const std::string& key);
  const std::map<std::string, Member>& members() const { return members_; }
  /// Those of `devices` that are no members.
  Names missing(Names devices) const;
  /// The members that are not leaving, in the experiment's order.
  std::vector<Offer> offers() const;

  /// Returns whether the heartbeat shows that the agent has worked or received since its last.
  static bool take(double now_ms, Member& member, const Heartbeat& heartbeat);

  struct Verdict {
    std::string device;
    std::string why;
    bool stuck = false;
  };
  /// A member that is silent, or whose engine is stuck.
  std::optional<Verdict> find_dead(double now_ms);
  /// For time in which this process did not run, and so could hear nothing.
  void forgive(double pause_ms);

 private:
  const Experiment& experiment_;
  std::string secret_;
  Bindings bindings_;
  int64_t progress_timeout_ms_;
  std::map<std::string, Member> members_;
};

}  // namespace baton
