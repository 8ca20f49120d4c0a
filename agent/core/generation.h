// All that an agent does within one generation: it is measured, it carries out a plan, or, as a spare, both.
// Pure logic.
#pragma once

#include <deque>
#include <optional>

#include "baton/agent/core/adopted_plan.h"
#include "baton/agent/core/link_prober.h"

namespace baton {

/// A new one replaces it when the orchestrator begins a later generation or admits the agent anew, so nothing
/// has to be reset.
class AgentGeneration {
 public:
  explicit AgentGeneration(int64_t number) : number_(number) {}

  int64_t number() const { return number_; }

  /// A generation takes one plan. A repeated Plan must not start it again, even after a failure.
  bool has_had_plan() const { return has_had_plan_; }
  void adopt(Plan plan, uint64_t run, const std::string& device, ReplicaCache& cache);
  /// Null before a plan has come, and after it has been given up.
  AdoptedPlan* plan() { return plan_ ? &*plan_ : nullptr; }
  /// After a job has failed or the connection has gone: drops the plan and all measuring.
  void give_up();

  /// A device that has stages is not measured, since timing kernels would unload them.
  void probe(Probe request);
  void measure_links(double now_ms, MeasureLinks request);
  void take(double now_ms, const Party& from, const Pong& pong);
  void tick(double now_ms);

  /// The model is written once all its files have come.
  void take(SiteFile file);

  /// The next job, if one can run.
  std::optional<Job> next_job();
  std::vector<Outgoing> take_outgoing();

  bool has_work() const { return plan_ || prober_ || !probes_.empty(); }
  void check_invariants(bool is_engine_idle) const;

 private:
  void send(std::optional<Outgoing> outgoing);

  int64_t number_;
  bool has_had_plan_ = false;
  std::optional<AdoptedPlan> plan_;
  /// Those that wait for the engine.
  std::deque<Probe> probes_;
  std::optional<LinkProber> prober_;
  /// The files of the final model so far, and how many are to come in all.
  KeepJob model_;
  int64_t model_files_ = 0;
  std::vector<Outgoing> outgoing_;
};

}  // namespace baton
