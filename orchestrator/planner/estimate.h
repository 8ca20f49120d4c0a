// A placement as the planner tries it, and what is predicted for it.
#pragma once

#include <algorithm>
#include <span>
#include "baton/engine/graph/deal.h"

namespace baton {

/// A stage as the planner sees it: a device's index, and one past its last piece.
struct Slice {
  int device = 0;
  int end = 0;
  /// For a replicated stage: its devices after the first.
  std::vector<int> others;
  /// If the micro-batches have been dealt out already: the speeds by which they were.
  Ints speeds;

  int replicas() const { return 1 + static_cast<int>(others.size()); }
  int replica(int index) const { return index == 0 ? device : others[index - 1]; }
  bool has_devices_of(const Slice& other) const { return device == other.device && others == other.others; }
  bool has(int index) const { return device == index || std::ranges::count(others, index) > 0; }
  bool operator==(const Slice&) const = default;
};

inline int begin_of(std::span<const Slice> slices, size_t index) {
  return index == 0 ? 0 : slices[index - 1].end;
}

/// What a device gives up to fit its memory. Each level includes those before it.
enum class Thrift : uint8_t { none, postpones_nothing, fewer_in_flight, recomputes, one_in_flight };

struct Estimate {
  struct Stage {
    /// Micro-batches in flight: as many as keep the pipeline full, and as many as it has stages from here on.
    int wanted = 1;
    int lean = 1;
    /// So many more let it leave their weights' gradients for the step's end, when the stages before it are
    /// still busy with its last external error.
    int postponed = 0;
    /// The versions of its weights that it holds; above 1 only in the asynchronous pipeline.
    int versions = 1;
    /// Where it or an earlier stage is replicated: how many micro-batches' inputs may wait beyond the usual.
    int further_inputs = 0;
    /// As in Replicas.
    Ints speeds;

    int in_flight(Thrift thrift) const {
      if (thrift == Thrift::none) return wanted + postponed;
      if (thrift == Thrift::postpones_nothing) return wanted;
      return thrift == Thrift::one_in_flight ? 1 : lean;
    }
  };
  struct Load {
    /// What its engine works in a step.
    double busy_s = 0;
    double bytes = 0;
    Thrift thrift = Thrift::none;
    bool streams_frozen = false;
  };

  double step_s = 0;
  /// The bytes by which devices pass their memory, each as a share of it, and the pieces that lack an
  /// operator.
  double excess = 0;
  int lacking = 0;
  /// The device that limits the speed, or the two ends of the link that does; -1 is the orchestrator. Both
  /// are -1 for the cores that local agents share.
  std::pair<int, int> bottleneck;
  std::vector<Stage> stages;
  std::vector<Load> devices;
};

/// One device's part in a stage.
struct StageShare {
  int device = 0;
  /// For one micro-batch.
  double work_s = 0;
  int micro_batches = 0;
  int portions = 0;
};
/// One stage. The seconds are for one micro-batch, unless they say otherwise.
struct StageTiming {
  std::vector<StageShare> shares;
  /// Empty for one device.
  Deal deal;
  /// On the slowest device that has any.
  double work_s = 0;
  /// From one micro-batch to the next, on all its devices together.
  double interval_s = 0;
  /// To the next stage and back.
  double hop_s = 0;
  /// The parts of its work that are the forward pass, and that wait until its external errors have left.
  double forward_part = 1;
  double deferred_part = 0;
  /// From a step's start until its first input comes, and from its last external error until the step's
  /// end.
  double start_s = 0;
  double tail_s = 0;
  /// From an activation's leaving until its external error comes.
  double after_s = 0;
  /// It changes nothing and gets no errors, so it can work on the next step.
  bool is_frozen = false;
  /// Whether it waits for the next stage's external errors.
  bool is_chained = false;
  /// The first micro-batch of the replica that is the last to begin.
  int lag = 0;
  /// In a step: from its replicas' last backward pass until they have the totals.
  double summing_s = 0;

  /// Both passes of a micro-batch, as far as other stages wait for them.
  double awaited_s() const { return work_s * (1 - deferred_part); }
};

}  // namespace baton
