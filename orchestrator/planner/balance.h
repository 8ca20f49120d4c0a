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
};
std::vector<LayerCost> layer_costs(const Model& model, const Graph& step);

/// Gives the devices one stage each, in order, so that the dearest stage is as cheap as it can be. With more
/// devices than layers, the last devices get none.
Placement balance(const Model& model, const Graph& step, const Names& devices);

}  // namespace baton
