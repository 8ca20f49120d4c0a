// A site has come late, or with new data. Its sizes of batch need graphs of their own, so the experiment is
// read again, and the run begins anew from its newest checkpoint with the agents that it has.
#pragma once

#include "baton/orchestrator/coordinator/states/state.h"

namespace baton {

class Regrouping final : public StateBase {
 public:
  explicit Regrouping(RunState& run) : run_(run) {}

  void take_answer(work::Answer& answer) override;
  void advance() override;
  void check_invariants() const override { BATON_CHECK(!preparing_ || run_.outbox.is_pending(*preparing_)); }

 private:
  RunState& run_;
  /// One site at a time, so that one whose data does not fit turns no other away.
  std::string site_;
  std::optional<work::Id> preparing_;
};

}  // namespace baton
