#include "baton/orchestrator/coordinator/run_event.h"

#include <algorithm>
#include <array>

namespace baton {
namespace {

/// In the order of EventKind.
constexpr auto kNames = std::to_array<std::string_view>({"serving",     "listening",
                                                         "resumed",     "interrupted",
                                                         "slow",        "finished",
                                                         "waiting",     "joined",
                                                         "refused",     "binding_failed",
                                                         "described",   "lost",
                                                         "left",        "platform",
                                                         "measuring",   "planned",
                                                         "rebalancing", "stalled",
                                                         "recovered",   "cache",
                                                         "checkpoint",  "checkpoint_failed",
                                                         "judged",      "stopped_early",
                                                         "charged",     "spent",
                                                         "enlisted",    "turn",
                                                         "late",        "round",
                                                         "clipped",     "answered",
                                                         "added",       "refreshed",
                                                         "delivered",   "undelivered"});
static_assert(kNames.size() == static_cast<size_t>(EventKind::undelivered) + 1);

}  // namespace

std::string_view to_string(EventKind kind) { return kNames.at(static_cast<size_t>(kind)); }

std::optional<EventKind> parse_event_kind(std::string_view name) {
  const auto* found = std::ranges::find(kNames, name);
  if (found == kNames.end()) return std::nullopt;
  return static_cast<EventKind>(found - kNames.begin());
}

}  // namespace baton
