// Divides the members of a graph among kernels, and decides which of their results go to memory.
#pragma once

#include "baton/engine/backends/gpu/fusion/nodes.h"

namespace baton::gpu {

struct Group {
  Domain domain;
  /// In the graph's order. Those that only other kernels compute, each for itself, are left out.
  std::vector<int> members;
  /// It can run in the place of the node with this index.
  int position = 0;
};

struct Grouping {
  /// Each stores something.
  std::vector<Group> groups;
  /// By tensor. A kernel computes any other result of a member for itself, even if that is in another group.
  std::vector<bool> is_stored;
  /// By tensor. Other kernels compute it for themselves even if it is stored, and so need not wait for that.
  std::vector<bool> is_recomputed;
};

Grouping group_members(const FusibleNodes& nodes);

}  // namespace baton::gpu
