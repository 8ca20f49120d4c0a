// Chooses cuts by counting operations, as if all devices were equally fast.
#pragma once

#include <vector>

#include "baton/orchestrator/experiment/experiment.h"

namespace baton {

/// What one training step costs in each top-level layer.
struct LayerCost {
  double operations = 0;
  /// Both ways, if the graph is cut after this layer.
  double crossing_bytes = 0;
  /// Its weights, with gradients and the optimizer's state for those that are trained.
  double state_bytes = 0;
  /// What it keeps from one micro-batch's forward pass for the backward.
  double kept_bytes = 0;
};
std::vector<LayerCost> layer_costs(const Model& model, const Graph& step, const OptimizerGroups& optimizers);

/// A device that can take a stage.
struct Offer {
  std::string device;
  /// 0 for no limit.
  int64_t memory_bytes = 0;
};

/// Cuts the positions from `begin` to `end` into one stage for each device, in order. Among the cuts that
/// pass the devices' memory by least, the dearest stage is as cheap as it can be. With more devices than
/// layers, the last devices get none.
Placement balance(const Model& model, const std::vector<LayerCost>& costs, int begin, int end,
                  const std::vector<Offer>& offers);

}  // namespace baton
