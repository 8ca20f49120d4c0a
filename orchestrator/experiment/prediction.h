// An experiment that applies a finished run's model on the run's devices.
#pragma once

#include "baton/orchestrator/experiment/trained.h"

namespace baton {

/// A file that is read on a device. An empty field is the one that the model takes from that device.
struct RemoteInput {
  std::string device;
  std::string field;
  std::string file;
};

/// Completes what TrainedRun::load_model() gives. Its test data is either `here` or the remote inputs, whose
/// rows are matched by their ids if all have some. It leaves only its own warnings in the experiment.
void prepare_prediction(Experiment& experiment, const Dataset& here, const std::vector<RemoteInput>& inputs,
                        int64_t batch_size, const ReadOptions& options);
/// What must be asked of the devices before that.
Outline prediction_outline(Experiment experiment, const std::vector<RemoteInput>& inputs);

/// The objective of TrainedRun::load_model(), with its model joined, and with caches for the completion.
Objective generating_objective(Objective objective, const Completion& completion);
/// Turns such an experiment into one that generates on the run's devices.
void prepare_generation(Experiment& experiment, const Completion& completion);

}  // namespace baton
