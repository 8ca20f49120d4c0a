// Stages that run on several devices at once: which the experiment allows, and how it names their devices.
#pragma once

#include <optional>
#include <string>

#include "baton/orchestrator/experiment/experiment.h"

namespace baton {

/// Why no stage of this experiment can be replicated, if none can.
std::optional<std::string> obstacle_to_replicas(const Experiment& experiment);

/// The `devices` of a placement's entry. A group stands for its members.
Names read_replicas(const Experiment& experiment, Setting& devices);

}  // namespace baton
