// The things that happen in a run, as events.jsonl stores them. Users read the names, so they never change.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace baton {

/// Each is stored under its own name. docs/commands.md says what they mean.
enum class EventKind : uint8_t {
  // The orchestrator.
  serving,
  listening,
  resumed,
  interrupted,
  slow,
  finished,
  // Agents.
  waiting,
  joined,
  refused,
  binding_failed,
  described,
  lost,
  left,
  platform,
  // Plans.
  measuring,
  planned,
  rebalancing,
  stalled,
  recovered,
  cache,
  // Checkpoints and early stopping.
  checkpoint,
  checkpoint_failed,
  judged,
  stopped_early,
  // The privacy budget.
  charged,
  spent,
  // Clients.
  enlisted,
  turn,
  late,
  round,
  clipped,
  // Sites.
  answered,
  added,
  refreshed,
  delivered,
  undelivered,
};

std::string_view to_string(EventKind kind);
/// Nothing for a name that this release does not know.
std::optional<EventKind> parse_event_kind(std::string_view name);

/// A line of events.jsonl.
struct RunEvent {
  EventKind kind = EventKind::serving;
  std::string device;
  std::optional<int64_t> pid;
  std::optional<int64_t> step;
  std::string detail;
  /// Further numbers, by their keys in the line.
  std::map<std::string, double> figures;
};

}  // namespace baton
