// Stages that run on several devices at once: which the experiment allows, and how it names their devices.
#pragma once

#include "baton/orchestrator/experiment/experiment.h"

namespace baton {

/// Whether the planner may replicate stages by itself. Its estimates leave out what replicas cost with
/// clients and in the asynchronous pipeline, so there only a written placement has any.
bool plans_replicas(const Experiment& experiment);

/// The `devices` of a placement's entry. A group stands for its members.
Names read_replicas(const Experiment& experiment, Setting& devices);
/// For what only the whole written placement shows.
void check_replicated_stages(const Experiment& experiment, const Setting& placement);

}  // namespace baton
