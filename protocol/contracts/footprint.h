// The memory that an agent takes for its stages. The planner and the agent count it the same way.
#pragma once

#include "baton/protocol/messages/messages.h"

namespace baton {

class Stage;

/// For the program itself, its libraries, the code of its kernels and its sockets.
inline constexpr int64_t kAgentBytes = 36 << 20;

/// How many copies of a stage a device has, and what they do not share.
struct Copies {
  int count = 1;
  bool own_weights = false;
  bool own_optimizers = false;
};
Copies copies_of(const Plan& plan);

struct Footprint {
  /// Arenas, weights and the optimizer's state.
  int64_t planned_bytes = 0;
  /// One snapshot, and the tensors that are on their way in and out.
  int64_t passing_bytes = 0;

  /// `stage` is one copy, compiled from `program`.
  void add(const Stage& stage, const StageProgram& program, const Copies& copies);
  int64_t total_bytes() const { return kAgentBytes + planned_bytes + passing_bytes; }
  /// Throws if it passes the limit. 0 is none.
  void check(int64_t limit_bytes) const;
};

}  // namespace baton
