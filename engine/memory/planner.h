// Memory planning: lifetimes in, offsets out.
#pragma once

#include <cstddef>
#include <vector>

namespace baton {

/// A block that is in use from time `first` to time `last`, both included.
struct Lifetime {
  std::size_t bytes = 0;
  int first = 0;
  int last = 0;
};

struct MemoryPlan {
  std::vector<std::size_t> offsets;  ///< aligned; blocks that are alive together never overlap
  std::size_t bytes = 0;
};

MemoryPlan plan_memory(const std::vector<Lifetime>& blocks);

/// The largest sum of blocks alive at once, which no plan can beat.
std::size_t peak_live_bytes(const std::vector<Lifetime>& blocks);

}  // namespace baton
