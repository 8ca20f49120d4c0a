// Runs the teachers over all samples once, block by block, to fill a phase's cache of targets. It changes no
// state, so it can end at any moment, and the next generation goes on from the first block that is not whole.
#pragma once

#include "baton/orchestrator/coordinator/modes/batch_queue.h"

namespace baton {

class CacheFill final : public WorkMode {
 public:
  explicit CacheFill(const ModeContext& context);

  Status advance(bool is_draining) override;
  void complete(Ticket ticket) override;
  void take(work::Answer& answer) override;
  void check_invariants() const override;

 private:
  ModeContext context_;
  CacheLevel& cache_;
  BatchQueue batches_;
  int64_t next_block_;
  work::Id opening_;
  std::set<work::Id> writes_;
};

}  // namespace baton
