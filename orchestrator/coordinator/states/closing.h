// The last state, whatever has ended the run. The newest checkpoint and then the results are written, and
// every agent is told truly how it went.
#pragma once

#include "baton/orchestrator/coordinator/run_state.h"
#include "baton/orchestrator/coordinator/states/state.h"

namespace baton {

class Closing final : public StateBase {
 public:
  /// `run` is null if the run ends before its experiment is fully read.
  Closing(RunState* run, Membership& membership, Outbox& outbox, Outcome outcome)
      : run_(run), membership_(membership), outbox_(outbox), outcome_(std::move(outcome)) {}

  void take_answer(work::Answer& answer) override;
  void advance() override;
  /// The Outcome is out, and nothing follows it.
  bool has_ended() const { return has_ended_; }

 private:
  Message last_words(const std::string& device) const;

  RunState* run_;
  Membership& membership_;
  Outbox& outbox_;
  Outcome outcome_;
  std::optional<work::Id> concluding_;
  bool has_ended_ = false;
};

}  // namespace baton
