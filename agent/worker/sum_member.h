// A client's answers in secure sums. Baton's replays give the same words again, so two sums of one round over
// different clients would differ by one client's words. The client therefore writes each round's survivors to
// its disk before it helps to unmask, and never helps for other survivors.
#pragma once

#include <filesystem>
#include <functional>

#include "baton/agent/worker/device_limits.h"
#include "baton/protocol/privacy/secure_sum.h"

namespace baton {

class SumMember {
 public:
  /// `lineage` is as in a Plan.
  SumMember(const DeviceLimits& limits, const std::string& lineage);

  /// `hide` gives the answer to the step `masked`.
  std::string answer(const SumStep& step, const std::function<std::string(const Masks&)>& hide) const;

 private:
  /// Empty if it has not committed to any.
  std::vector<int> survivors_of(int64_t first_step) const;
  bool commit(const SumStep& step) const;

  Secret secret_;
  std::filesystem::path folder_;
};

}  // namespace baton
