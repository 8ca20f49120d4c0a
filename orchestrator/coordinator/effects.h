// What goes into the coordinator, and what comes out.
#pragma once

#include <variant>
#include <vector>

#include "baton/orchestrator/coordinator/invitations.h"
#include "baton/orchestrator/coordinator/work.h"
#include "baton/orchestrator/experiment/agent_exit.h"
#include "baton/protocol/transport/transport.h"

namespace baton {

namespace event {

/// Time has passed.
struct Tick {};

/// The caller wants the run to stop. The first saves a checkpoint; a second does not wait for one.
struct Interrupted {};

/// An operator has freed a device's name for another key.
struct Released {
  std::string device;
};

/// Something around the coordinator has failed for good, such as its sockets.
struct Aborted {
  Error failure;
};

}  // namespace event

using Event = std::variant<AgentMessage, AgentClosed, AgentActive, AgentExit, work::Answer, event::Released,
                           Invitations, event::Tick, event::Interrupted, event::Aborted>;

namespace effect {

struct Send {
  std::string key;
  Envelope envelope;
};

/// Lets in the connection on which the key has just said Hello.
struct Admit {
  std::string key;
};

/// Answers that Hello without letting it in.
struct Refuse {
  std::string key;
  Envelope envelope;
};

/// Makes the key a stranger again.
struct Dismiss {
  std::string key;
};

/// Starts the device's agent, unless it runs already.
struct Launch {
  std::string device;
};

}  // namespace effect

/// Effects are carried out in their order. A Fault is to be inflicted. An Outcome is the last effect of a
/// run.
using Effect = std::variant<effect::Send, effect::Admit, effect::Refuse, effect::Dismiss, effect::Launch,
                            work::Request, Fault, Report, Outcome>;
using Effects = std::vector<Effect>;

}  // namespace baton
