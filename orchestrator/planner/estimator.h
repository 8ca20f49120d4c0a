// Predicts the step time and the memory of a placement, quickly enough to try many thousands.
// docs/planning.md describes the model.
#pragma once

#include "baton/orchestrator/planner/costs.h"

namespace baton {

/// A stage as the planner sees it: a device's index, and one past its last piece.
struct Slice {
  int device = 0;
  int end = 0;

  bool operator==(const Slice&) const = default;
};

/// What a device gives up to fit its memory. Each level includes those before it.
enum class Thrift : uint8_t { none, fewer_in_flight, recomputes, one_in_flight };

/// By the name of a back end. "auto" counts as the CPU until the device has said what it has.
bool runs_on_cpu(const std::string& backend);

struct Estimate {
  struct Stage {
    /// Micro-batches in flight: as many as keep the pipeline full, and as many as it has stages from here on.
    int wanted = 1;
    int lean = 1;
    /// The versions of its weights that it holds; above 1 only in the asynchronous pipeline.
    int versions = 1;

    int in_flight(Thrift thrift) const {
      return thrift == Thrift::none ? wanted : (thrift == Thrift::one_in_flight ? 1 : lean);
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

class Estimator {
 public:
  /// An offer may name the group of clients. `micro_batches` may be another number than the experiment's.
  Estimator(const Experiment& experiment, const Costs& costs, const Catalog& catalog, const Fleet& fleet,
            const std::vector<Offer>& offers, int micro_batches);

  /// Valid until the next call.
  const Estimate& estimate(std::span<const Slice> slices);

  /// The seconds that a device's kernels take in a step for the pieces before `end`.
  double work_before(int device, int end) const {
    return devices_[device].lane_s[end] * devices_[device].pace;
  }
  /// The least memory that these pieces need, without what would cross a cut at their ends.
  double least_bytes(int begin, int end) const;
  /// Into how many runs such a stage divides its forward pass to recompute it.
  int recomputed_segments(int begin, int end, int in_flight) const;

 private:
  /// Running sums over the pieces.
  using Sums = std::vector<double>;

  struct Worker {
    Sums lane_s, once_s, lacking;
    double pace = 1;
    /// The memory that is left for its stages; infinite for no limit.
    double room_bytes = 0;
    /// The cores that it takes from the other local agents while it works.
    double local_threads = 0;
    bool is_group = false;
    /// It holds all its weights, and in float32.
    bool is_gpu = false;
    LinkSpeed uplink;
  };
  /// One stage, for one micro-batch.
  struct Timing {
    double work_s = 0;
    /// To the next stage and back.
    double hop_s = 0;
    double before_s = 0;
    double after_s = 0;
  };
  struct Wire {
    std::pair<int, int> ends;
    double seconds = 0;
  };

  Worker make_worker(const Experiment& experiment, const Catalog& catalog, const Fleet& fleet,
                     const Device& device) const;
  /// Without its frozen weights.
  double stage_bytes(int begin, int end, const Estimate::Stage& stage, Thrift thrift, double copies) const;
  double frozen_bytes(int begin, int end, bool streams) const;
  /// What crosses at both ends for one micro-batch.
  double end_bytes(int begin, int end) const;
  double most_working_bytes(int begin, int end) const;
  double gradient_bytes(int begin, int end) const;
  double repeats_of(int device) const { return devices_[device].is_group ? 1 : served_; }
  void time_stages(std::span<const Slice> slices);
  void time_chains(std::span<const Slice> slices);
  void choose_in_flight(std::span<const Slice> slices);
  /// Sets the device's bytes by its `thrift` and `streams_frozen`, and returns whether they fit.
  bool count_bytes(std::span<const Slice> slices, int device);
  void fit_memory(std::span<const Slice> slices);
  void time_step(std::span<const Slice> slices);

  const Costs& costs_;
  int micro_batches_;
  /// A micro-batch's size, as a multiple of the experiment's.
  double scale_;
  double cores_;
  /// With clients: how many work at once, how many one after another, and the copies of the other stages.
  double served_ = 1;
  double turns_ = 1;
  double copies_ = 1;
  std::vector<Worker> devices_;
  std::vector<LinkSpeed> links_;  ///< by both devices
  Sums frozen_, updated_, gradient_, optimizer_, kept_, fed_, crossing_, backward_;
  /// working_[k][i] is the largest `working_bytes` among the 2^k pieces that start at piece i.
  std::vector<std::vector<double>> working_;

  Estimate result_;
  std::vector<Timing> timings_;
  std::vector<Wire> wires_;
  std::vector<double> once_s_;
  double local_cpu_s_ = 0;
};

}  // namespace baton
