// A program cut by a placement: what each stage runs.
#pragma once

#include <vector>

#include "baton/orchestrator/planner/program.h"

namespace baton {

struct Deployment {
  Placement placement;
  /// One for each entry of the placement.
  std::vector<StageProgram> stages;

  /// The devices that have a stage, each once, in the order of their first. `clients` stand for their group.
  Names devices(const Names& clients = {}) const;
};

Deployment deploy(const Segment& segment, Placement placement);

/// "0 .. pool1": the first and last layer of a stage.
std::string describe_stage(const Model& model, const Placement& placement, size_t stage);

}  // namespace baton
