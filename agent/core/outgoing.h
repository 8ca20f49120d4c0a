// What the parts of the agent's logic hand up when they have something to say.
#pragma once

#include "baton/protocol/messages/messages.h"

namespace baton {

/// A message for another device, or for the orchestrator. AgentLogic puts it in an envelope.
struct Outgoing {
  Party to;
  Message message;
};

}  // namespace baton
