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

/// `free` with the pinned pieces given to their devices. The pins are in order and do not overlap.
void overlay(std::span<const Slice> free, const std::vector<Pin>& pins, std::vector<Slice>& result);

/// What the search minimises: the step time, with a little against each further device and much against what
/// does not fit.
double score(const Estimate& estimate);

/// Each of the `candidates` gets at most one run of the pieces that are not pinned. If nothing fits, the
/// result is what comes nearest. A run may have up to `most_replicas` devices, of which none owns data.
std::vector<Slice> search(Estimator& estimator, int pieces, const std::vector<int>& candidates,
                          const std::vector<Pin>& pins, int most_replicas);

}  // namespace baton
