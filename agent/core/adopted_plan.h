// A plan that an agent carries out: first its loading, then its orders and their snapshots. Pure logic.
#pragma once

#include <map>
#include <optional>

#include "baton/agent/core/plan_loader.h"
#include "baton/agent/core/scheduler.h"

namespace baton {

/// Lives until the next generation, a failed job or a redial.
class AdoptedPlan {
 public:
  /// The cache must outlive it.
  AdoptedPlan(Plan plan, uint64_t run, const std::string& device, ReplicaCache& cache);

  /// A spare has none.
  bool has_stages() const { return has_stages_; }

  /// Takes a message of this generation. One that is not for a plan, or not from a party that may send it,
  /// changes nothing.
  void receive(const Party& from, Message message);

  enum class LinkAge : uint8_t { older, same, newer };
  /// Compares the peer's link with the one that is known, and remembers it if it is newer.
  LinkAge note_link(const Peer& peer);

  /// The next job, if one can run. Its result must go to finish() before the next call.
  std::optional<Job> next_job();
  void finish(Verified verified);
  void finish(const Cached& cached);
  void finish(Unloaded unloaded);
  void finish(TaskDone done);
  void finish(const Saved& saved);

  std::vector<Outgoing> take_outgoing();

  void check_invariants(bool is_engine_idle) const;

 private:
  ReplicaCache& cache_;
  Scheduler scheduler_;
  bool has_stages_;
  bool keeps_copies_;
  BrokenUpload broken_upload_;
  /// The neighbour that gets replicas of this device's snapshots.
  std::optional<Party> replica_holder_;
  /// The number of the link to each peer.
  std::map<std::string, uint64_t> links_;
  /// Empty once the LoadJob has been handed out.
  std::optional<PlanLoader> loader_;
  std::vector<Outgoing> outgoing_;
};

}  // namespace baton
