// Counts allocations, by replacing the global operator new.
#pragma once

#include <cstdint>

namespace baton::test {

/// By all threads, since the program started.
std::int64_t allocations();

}  // namespace baton::test
