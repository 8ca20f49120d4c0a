// Generates text across the devices, one order for each call of the Completion. The stages' caches end with
// their generation, so the next one makes all the calls again, without waiting for the tokens that are known.
#pragma once

#include "baton/orchestrator/coordinator/modes/work_mode.h"

namespace baton {

class Generating final : public WorkMode {
 public:
  /// `completion` must outlive it.
  Generating(const ModeContext& context, Completion& completion)
      : context_(context), completion_(completion) {}

  Status advance(bool is_draining) override;
  void complete(Ticket ticket) override;
  void take(work::Answer& /*answer*/) override {}
  std::optional<std::string> objection(const TensorValue& result) const override;
  void check_invariants() const override;

 private:
  void issue(int64_t index);

  ModeContext context_;
  Completion& completion_;
  int64_t next_call_ = 0;
};

}  // namespace baton
