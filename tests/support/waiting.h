// Waiting for what another thread or process does.
#pragma once

#include <functional>
#include <string>

namespace baton::test {

/// Generous, since only a test that fails waits so long.
inline constexpr double kDeadlineMs = 120'000;

/// Returns once `condition` holds. Fails the test if it does not within the deadline.
void wait_until(const std::function<bool()>& condition, const std::string& what);

}  // namespace baton::test
