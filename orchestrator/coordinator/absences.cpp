#include "baton/orchestrator/coordinator/absences.h"

namespace baton {

bool Absences::report(const std::string& device, const std::string& why) {
  const auto known = reported_.find(device);
  if (known != reported_.end() && (known->second || why.empty())) return false;
  reported_[device] = !why.empty();
  outbox_.note({.kind = EventKind::waiting, .device = device, .detail = why});
  return true;
}

std::optional<Error> Absences::final_loss(const std::string& device) const {
  const AgentExit* exit = membership_.exit_of(device);
  if (exit == nullptr) return std::nullopt;
  // A script may start what it has killed, and someone who has made an agent leave knows how to start it
  // again.
  const bool has_left = exit->cause == AgentExit::Cause::status && exit->status == 0;
  if (exit->cause == AgentExit::Cause::scripted || has_left) return std::nullopt;
  // Another machine may come back up, with someone or something there that starts the agent.
  if (!membership_.device(device).is_local() && membership_.has_ever_joined(device)) return std::nullopt;
  return error(Code::lost, "the agent of device '{}' {}", device, exit->how);
}

}  // namespace baton
