// The coordinator's effects as lines that a person can follow.
#pragma once

#include "baton/orchestrator/coordinator/effects.h"

namespace baton::test {

/// It leaves out what goes on all the time: heartbeats, batches, orders and tensors. The same message to
/// several agents is one line.
Names narrate(const Effects& effects);

}  // namespace baton::test
