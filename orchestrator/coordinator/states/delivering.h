// Training is over, and each site that is here, or a lone owner, gets the final model. The run has its result
// already, so nothing that goes wrong here fails it. The log says which sites have the model.
#pragma once

#include "baton/orchestrator/coordinator/states/state.h"

namespace baton {

class Delivering final : public StateBase {
 public:
  Delivering(RunState& run, Outcome outcome);

  void take_change(const Change& change) override;
  void take_answer(work::Answer& answer) override;
  void hear(Member& member, Message& message) override;
  void note_work(const Member& member) override;
  void advance() override;
  bool needs(const std::string& device) const override { return awaited_.contains(device); }

 private:
  void send_to(const std::string& site);
  void give_up(const std::string& site, const std::string& why);

  RunState& run_;
  Outcome outcome_;
  std::optional<work::Id> exporting_;
  KeptWeights kept_;
  TensorMap files_;
  /// The sites that have been neither served nor given up.
  std::set<std::string> unserved_;
  /// Those of them that have been sent the files, each with the time on the awake clock at which it last
  /// received.
  std::map<std::string, double> awaited_;
};

}  // namespace baton
