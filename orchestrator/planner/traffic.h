// What crosses the links of a deployment.
#pragma once

#include "baton/orchestrator/planner/deployment.h"
#include "baton/protocol/metrics/device_meter.h"

namespace baton {

/// What a tensor that travels under this name is, such as "activation", "field" or "weights", and the name
/// that users know it by, if any.
struct Cargo {
  std::string kind;
  std::string name;

  auto operator<=>(const Cargo&) const = default;
};
Cargo cargo_of(const Experiment& experiment, const std::string& name);

/// One tensor, or one kind of state, on one link in training.
struct Flow {
  std::string from;
  std::string to;
  Cargo cargo;
  std::string tensors;  ///< such as "4 x float32 [16, 128]"
  /// For one client, if there are any. 0 for what crosses once a round.
  double step_bytes = 0;
  /// For all clients.
  double epoch_bytes = 0;
};
std::vector<Flow> training_flows(const RunSchedule& schedule, const Phase& phase,
                                 const Deployment& deployment);

}  // namespace baton
