// Tells the outside which devices the run waits for, and ends the wait where it is in vain.
#pragma once

#include "baton/orchestrator/coordinator/membership.h"

namespace baton {

class Absences {
 public:
  /// The references must outlive it.
  Absences(const Membership& membership, Outbox& outbox) : membership_(membership), outbox_(outbox) {}

  /// Reports the device as awaited, unless it has been since it last joined. Returns whether it did. So the
  /// log grows with the joins and losses, and not with their square.
  bool report(const std::string& device, const std::string& why);
  void forget(const std::string& device) { reported_.erase(device); }

  /// The error for a device whose agent Baton started and which can never come back. Nothing otherwise.
  std::optional<Error> final_loss(const std::string& device) const;

 private:
  const Membership& membership_;
  Outbox& outbox_;
  /// Each device, with whether its report had a reason.
  std::map<std::string, bool> reported_;
};

}  // namespace baton
