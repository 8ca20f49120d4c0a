// Carries out the coordinator's requests that need only the experiment. It has no thread of its own, so the
// simulation runs the same code. The requests that write to the run's folder are the session's.
#pragma once

#include "baton/engine/formats/spool.h"
#include "baton/orchestrator/coordinator/work.h"
#include "baton/orchestrator/planner/placer.h"
#include "baton/orchestrator/run/feeder.h"
#include "baton/orchestrator/run/scheduled_experiment.h"

namespace baton {

/// These come before the experiment is read, and so need no SlowWork.
work::Pooled pool_answers(work::Pool task);
work::Blinded blind_local_parties(const work::Blind& task);

/// Each group of functions has state of its own. One thread at a time may call a group, beside other threads
/// in the other groups. All throw for a failure.
class SlowWork {
 public:
  /// The experiment must outlive it. A large cache spills into `folder`, and means go to the spool.
  SlowWork(const ScheduledExperiment& scheduled, std::filesystem::path folder, Spool spool = {});

  // Planning.
  work::Result run(const work::Place& task);
  work::Result run(const work::Compare& task);

  // Data.
  work::Result run(const work::LoadBatch& task);
  work::Result run(const work::OpenCache& task);
  work::Result run(work::WriteCache& task);

  // Arithmetic.
  static work::Result run(const work::Hash& task);
  work::Result run(const work::Average& task) const;
  static work::Result run(const work::Inspect& task);
  /// With differential privacy.
  bool protects_clients() const {
    return scheduled_.experiment.dp && !scheduled_.experiment.dp->is_of_samples();
  }
  /// The caller writes the record.
  work::Reserved afford(const work::ReserveDraws& task) const;
  work::Result run(work::Aggregate& task) const;
  work::Result run(const work::Unmask& task) const { return unmask_mean(task.round, scratch_); }

 private:
  const Placer& placer_for(const Segment& segment);
  /// Drops the feeder and the cache of any other phase.
  void enter(const Phase& phase);

  const ScheduledExperiment& scheduled_;
  std::filesystem::path folder_;
  Spool spool_;
  /// For a round's sums.
  Spool scratch_;
  const Segment* placed_segment_ = nullptr;
  std::optional<Placer> placer_;
  const Phase* fed_phase_ = nullptr;
  std::optional<Feeder> feeder_;
  std::optional<TargetCache> cache_;
};

}  // namespace baton
