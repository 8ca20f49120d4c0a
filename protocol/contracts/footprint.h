// The memory that an agent takes for its stages. The planner and the agent count it the same way.
#pragma once

#include "baton/protocol/messages/messages.h"

namespace baton {

class Stage;
struct StageOptions;

/// For the program itself, its libraries, the code of its kernels and its sockets.
inline constexpr int64_t kAgentBytes = 36 << 20;
/// Of that, what copies of its state may take before they go to its disk.
inline constexpr int64_t kAgentSpoolBytes = 2 << 20;
/// The folder of frozen weights in an agent's state folder. Its name has the version of their format.
inline constexpr const char* kWeightCacheFolder = "weights-1";

/// As in StageOptions.
std::map<std::string, size_t> fetched_weights(const StageProgram& program);

/// How many copies of a stage a device has, and what they do not share.
struct Copies {
  int count = 1;
  bool own_weights = false;
  bool own_optimizers = false;
  /// As in Plan::exchange().
  std::optional<Packing> exchange;
  DriftCorrection correction;
  /// As in ClientRole.
  bool shares_means = false;
};
Copies copies_of(const Plan& plan);

/// Those that decide how much memory a stage takes on a CPU.
StageOptions stage_options(const StageProgram& program, const Copies& copies,
                           const OptimizerGroups& optimizers);

struct Footprint {
  /// Arenas, weights and the optimizer's state.
  int64_t planned_bytes = 0;
  /// The graphs and their kernels, the tensors that are on their way in and out, and what averaging needs.
  int64_t passing_bytes = 0;

  /// `stage` is one copy, compiled from `program`.
  void add(const Stage& stage, const StageProgram& program, const Copies& copies);
  int64_t total_bytes() const { return kAgentBytes + planned_bytes + passing_bytes; }
  /// Throws if it passes the limit. 0 is none.
  void check(int64_t limit_bytes) const;
};

}  // namespace baton
