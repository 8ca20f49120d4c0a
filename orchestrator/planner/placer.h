// Decides where the stages go, given the devices that are there.
#pragma once

#include <optional>
#include "baton/orchestrator/planner/balance.h"
#include "baton/orchestrator/planner/program.h"

namespace baton {

class Placer {
 public:
  /// The experiment must outlive the placer.
  Placer(const Experiment& experiment, const Segment& segment);
  /// For the first phase.
  explicit Placer(const Program& program) : Placer(program.experiment(), program.segments()[0]) {}

  /// The placement with which a run starts: the experiment's own, or one over all devices that are not
  /// optional.
  Placement initial() const;

  /// Without a written placement, the work is balanced over the devices that are present. A written one holds
  /// where its devices are there. A lost device's stages go to a spare  if there is one; else the unpinned
  /// stages around them are cut anew. Nothing if a pinned stage's device is missing, or all are, or too many
  /// clients.
  std::optional<Placement> place(std::vector<Offer> present) const;

 private:
  const Experiment& experiment_;
  std::vector<LayerCost> costs_;
};

}  // namespace baton
