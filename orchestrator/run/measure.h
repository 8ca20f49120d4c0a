// Measuring an experiment's devices and their links, without training.
#pragma once

#include "baton/orchestrator/launch/identity.h"
#include "baton/orchestrator/run/scheduled_experiment.h"
#include "baton/orchestrator/run/stop_source.h"

namespace baton {

struct Measurement {
  std::shared_ptr<const ScheduledExperiment> scheduled;
  /// The devices that have joined.
  std::vector<Offer> offers;
  Fleet fleet;
};

/// Starts the agents or waits for them, as a run does, and leaves no file. Throws its failure, or Cancelled.
Measurement measure(const ExperimentFile& file, const Listening& listening, Observer& observer,
                    const StopSource& stop);

}  // namespace baton
