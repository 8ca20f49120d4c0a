// The experiment's scripted faults. Each strikes between its step and the next.
#pragma once

#include "baton/orchestrator/coordinator/membership.h"

namespace baton {

class FaultScript {
 public:
  /// The faults up to `start_step` have struck in an earlier start. The references must outlive the script.
  FaultScript(const Experiment& experiment, int64_t start_step, Membership& membership, Outbox& outbox);

  /// No later step may be ordered until the next fault has struck.
  int64_t last_step_before_fault() const;
  void strike_through(int64_t step);
  /// Starts or thaws the device now if a later fault would. The run waits for it, so that step cannot come.
  void revive(const std::string& device);
  bool would_revive(const std::string& device) const { return !revivals(device).empty(); }
  /// Training has ended early, so no further fault strikes.
  void cancel() { next_ = experiment_.faults.size(); }
  /// Tells the device how slow it is to be, if the experiment emulates it.
  void emulate(const std::string& device);

 private:
  void inflict(const Fault& fault);
  std::vector<Fault> revivals(const std::string& device) const;

  const Experiment& experiment_;
  Membership& membership_;
  Outbox& outbox_;
  size_t next_;
};

}  // namespace baton
