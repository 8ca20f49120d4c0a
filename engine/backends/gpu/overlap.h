// Finds the work that a GPU may do side by side, from the memory that each piece touches. A small kernel
// leaves most of a GPU idle, and a weight's gradient need not wait for the rest of the backward pass.
#pragma once

#include "baton/engine/backends/gpu/device.h"

namespace baton::gpu {

struct Touch {
  const std::byte* begin = nullptr;
  size_t bytes = 0;
  bool writes = false;
};

struct Command {
  Work work;
  /// If this is empty, it may touch anything.
  std::vector<Touch> touches;
};

/// Whether the order of the two can make a difference.
bool conflict(const std::vector<Touch>& first, const std::vector<Touch>& second);

/// Spreads the commands over that many streams. Any order that the result allows gives the bits of theirs.
std::vector<GraphNode> spread(std::span<const Command* const> commands, int streams);

}  // namespace baton::gpu
