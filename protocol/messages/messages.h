// All messages between the orchestrator and its agents, as plain structs, and the envelope that carries one.
// docs/architecture.md shows their order.
#pragma once

#include <variant>

#include "baton/protocol/messages/connection_messages.h"
#include "baton/protocol/messages/data_messages.h"
#include "baton/protocol/messages/measuring_messages.h"
#include "baton/protocol/messages/order_messages.h"
#include "baton/protocol/messages/plan_messages.h"
#include "baton/protocol/messages/state_key.h"

namespace baton {

using Message = std::variant<Hello, Welcome, Heartbeat, Plan, Weight, Ready, Order, TensorValue, Norms,
                             OrderDone, Need, Snapshot, LinkLost, Failure, Stop, Reconnect, Describe,
                             Description, Abandon, Emulation, Probe, Profile, MeasureLinks, Ping, Pong,
                             LinkReport, AddPeer, PeerAdded, SiteFile, ModelKept>;

/// A message can arrive long after it was sent. The three numbers beside it make such a stale one harmless.
struct Envelope {
  /// Each start of the orchestrator picks a new one.
  uint64_t run = 0;
  int64_t generation = 0;
  Message message;
  /// Between an agent and the orchestrator, both ways: that of the Hello of this connection. 0 between
  /// agents.
  uint64_t session = 0;
};

/// What the files of the final model are counted as.
inline constexpr const char* kFinalModel = "final#model";

/// Counts the message, if it carries a tensor.
void count_crossing(Crossings& crossings, const Party& to, const Message& message);

}  // namespace baton
