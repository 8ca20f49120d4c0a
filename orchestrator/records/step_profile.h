// Where the time of a training step goes on each device, for `baton run --profile`.
#pragma once

#include <filesystem>
#include "baton/orchestrator/records/run_log.h"
#include "baton/orchestrator/records/run_status.h"

namespace baton {

class StepProfile {
 public:
  void take(const WorkReport& report);
  /// As profile.json has it. Null if the run had too few steps.
  Json to_json(const RunStatus& status) const;

 private:
  /// The first steps touch their memory for the first time, so they are left out.
  std::optional<int64_t> first_step_;
  int64_t last_step_ = 0;
  std::map<std::string, std::map<std::string, double>> seconds_;
  std::map<std::string, std::map<std::string, double>> operations_;
  std::map<std::string, std::map<std::string, double>> bytes_;
};

}  // namespace baton
