#include "baton/engine/memory/planner.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "baton/engine/base/tensor.h"

namespace baton {

// Largest block first, each into the lowest gap among the placed blocks that it shares time with.
MemoryPlan plan_memory(const std::vector<Lifetime>& blocks) {
  std::vector<size_t> order(blocks.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](size_t a, size_t b) { return blocks[a].bytes > blocks[b].bytes; });

  struct Placed {
    size_t offset;
    Lifetime block;
  };
  std::vector<Placed> by_offset;
  MemoryPlan plan{std::vector<size_t>(blocks.size())};
  for (const size_t index : order) {
    const Lifetime block{aligned(blocks[index].bytes), blocks[index].first, blocks[index].last};
    if (block.bytes == 0) continue;
    size_t offset = 0;
    for (const Placed& other : by_offset) {
      if (other.block.last < block.first || block.last < other.block.first) continue;
      if (offset + block.bytes <= other.offset) break;
      offset = std::max(offset, other.offset + other.block.bytes);
    }
    by_offset.insert(std::ranges::upper_bound(by_offset, offset, {}, &Placed::offset), {offset, block});
    plan.offsets[index] = offset;
    plan.bytes = std::max(plan.bytes, offset + block.bytes);
  }
  return plan;
}

size_t peak_live_bytes(const std::vector<Lifetime>& blocks) {
  std::map<int, int64_t> changes;
  for (const Lifetime& block : blocks) {
    changes[block.first] += static_cast<int64_t>(aligned(block.bytes));
    changes[block.last + 1] -= static_cast<int64_t>(aligned(block.bytes));
  }
  int64_t live = 0;
  int64_t peak = 0;
  for (const auto& [time, change] : changes) {
    live += change;
    peak = std::max(peak, live);
  }
  return static_cast<size_t>(peak);
}

}  // namespace baton
