// Looks for the devices, their order and the cuts with the shortest estimated step: among all if they are
// few, and else by simulated annealing. The same question always gets the same answer.
#pragma once

#include "baton/orchestrator/planner/estimator.h"

namespace baton {

/// Pieces that must run on one device.
struct Pin {
  int begin = 0;
  Slice slice;
};

/// What a search may do beside cutting the model among its devices.
struct Freedom {
  int most_replicas = 1;
  /// So many of the first pieces may be cut from the rest of their device's stage.
  int frozen_pieces = 0;
};

/// `free` with the pinned pieces given to their devices. The pins are in order and do not overlap.
void overlay(std::span<const Slice> free, const std::vector<Pin>& pins, std::vector<Slice>& result);

/// What the search minimises: the step time, with a little against each further device and much against what
/// does not fit.
double score(const Estimate& estimate);

/// Each of the `candidates` gets at most one run of the pieces that are not pinned. If nothing fits, the
/// result is what comes nearest. No replica owns data.
std::vector<Slice> search(Estimator& estimator, int pieces, const std::vector<int>& candidates,
                          const std::vector<Pin>& pins, const Freedom& freedom = {});

}  // namespace baton
