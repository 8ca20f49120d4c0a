// An owner's leave for what its agent reads and sends: from a stored policy, from earlier answers in this
// run, or from a question.
#pragma once

#include <atomic>
#include <mutex>

#include "baton/agent/worker/device_limits.h"

namespace baton {

/// The patterns of a policy file. Throws if it is none, or of a newer format.
Names read_policy(const std::filesystem::path& file);

/// Any thread may use it.
class Consent {
 public:
  /// The limits must outlive it.
  explicit Consent(const DeviceLimits& limits) : limits_(limits) {}

  /// Otherwise all is allowed.
  bool is_needed() const { return limits_.owner.ask || !limits_.owner.policy.empty(); }
  /// Returns once all of it is allowed, which may take as long as the owner does. Throws if it is not.
  void require(const Permissions& wanted);
  bool is_asking() const { return is_asking_; }

 private:
  std::filesystem::path answers_file() const { return limits_.record / kApprovalsFile; }
  Permissions not_yet_allowed(const Permissions& wanted) const;
  void remember(const Permissions& allowed) const;

  const DeviceLimits& limits_;
  /// One question at a time.
  std::mutex mutex_;
  std::atomic<bool> is_asking_ = false;
};

}  // namespace baton
