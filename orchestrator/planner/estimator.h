// Predicts the step time and the memory of a placement, quickly enough to try many thousands.
// docs/planning.md describes the model.
#pragma once

#include <algorithm>
#include "baton/engine/graph/deal.h"
#include "baton/orchestrator/planner/stage_sizes.h"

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

    int in_flight(Thrift thrift) const;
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
    return devices_[device].lane_s.between(0, end) * devices_[device].pace;
  }
  /// Of one stage, in a placement that the planner chooses.
  int most_replicas() const;
  bool owns_data(int device) const { return devices_[device].owns_data; }
  const StageSizes& sizes() const { return sizes_; }

 private:
  struct Worker {
    /// For a step's micro-batches: all passes, and two parts of that.
    RunningSums lane_s, forward_s, deferred_s;
    RunningSums once_s, lacking;
    double pace = 1;
    /// The memory that is left for its stages; infinite for no limit.
    double room_bytes = 0;
    /// The cores that it takes from the other local agents while it works.
    double local_threads = 0;
    bool is_group = false;
    /// It holds all its weights, and in float32.
    bool is_gpu = false;
    /// Its files are in its memory, as a tab's are.
    bool lacks_disk = false;
    bool owns_data = false;
    /// All its links go through one interface. An emulated bandwidth is each link's own.
    bool shares_links = true;
    LinkSpeed uplink;
  };
  /// One device's part in a stage.
  struct Share {
    int device = 0;
    /// For one micro-batch.
    double work_s = 0;
    int micro_batches = 0;
    int portions = 0;
  };
  /// One stage. The seconds are for one micro-batch, unless they say otherwise.
  struct Timing {
    std::vector<Share> shares;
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
  struct Wire {
    std::pair<int, int> ends;
    double seconds = 0;
  };

  Worker make_worker(const Experiment& experiment, const Catalog& catalog, const Fleet& fleet,
                     const Device& device) const;
  double repeats_of(int device) const { return devices_[device].is_group ? 1 : served_; }
  const LinkSpeed& link(int from, int to) const { return links_[(from * devices_.size()) + to]; }
  void add_wire(int from, int to, double seconds);
  /// Counts what sending takes of the cores that the local agents share.
  void add_transport(int from, int to, double bytes);
  /// For all micro-batches of a step, at a pace of 1.
  double lane_seconds(int device, int begin, int end) const;
  void deal_out(std::span<const Slice> slices, size_t index);
  void time_work(int begin, int end, Timing& timing);
  /// From a replica's last backward pass until its last slice has arrived, with this time for a byte of sums.
  double sending_tail_seconds(int begin, int end, const Share& share, double byte_s) const;
  void time_sums(int begin, int end, Timing& timing);
  void time_cut(const Piece& last, Timing& timing, const Timing& next);
  /// How long a stage's last replica waits for its neighbours, which take all micro-batches in order.
  double lag_seconds(size_t index) const;
  void time_stages(std::span<const Slice> slices);
  void time_chains(std::span<const Slice> slices);
  void choose_in_flight(std::span<const Slice> slices);
  /// Sets the device's bytes by its `thrift` and `streams_frozen`, and returns whether they fit.
  bool count_bytes(std::span<const Slice> slices, int device);
  void fit_memory(std::span<const Slice> slices, int device);
  /// From a step's start until this share's last backward pass has ended.
  double seconds_until_done(size_t index, const Share& share) const;
  void time_step(std::span<const Slice> slices);

  const Costs& costs_;
  int micro_batches_;
  std::vector<Lane> lanes_;
  double cores_;
  /// With clients: how many work at once, how many one after another, and the copies of the other stages.
  double served_ = 1;
  double turns_ = 1;
  double copies_ = 1;
  std::vector<Worker> devices_;
  std::vector<LinkSpeed> links_;  ///< by both devices
  StageSizes sizes_;
  RunningSums backward_;

  Estimate result_;
  std::vector<Timing> timings_;
  std::vector<Wire> wires_;
  /// By device.
  struct DeviceTimes {
    double once_s = 0;
    /// For one micro-batch of each of its stages that are not frozen.
    double each_s = 0;
    /// For all its micro-batches, and the frozen stages' part in that.
    double load_s = 0;
    double frozen_s = 0;
  };
  std::vector<DeviceTimes> times_;
  double local_cpu_s_ = 0;
};

}  // namespace baton
