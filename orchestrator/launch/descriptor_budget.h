// Whether the orchestrator may open enough files and sockets for an experiment's devices.
#pragma once

#include "baton/orchestrator/experiment/experiment.h"

namespace baton {

/// Throws unless the process's limit leaves room for every agent, for as many idle connections as the ports
/// let in, and still for checkpoints and results. Call it before starting any agent.
void check_descriptor_limit(const Experiment& experiment);

}  // namespace baton
