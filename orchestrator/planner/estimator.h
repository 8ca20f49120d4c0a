// Predicts the step time and the memory of a placement, quickly enough to try many thousands.
// docs/planning.md describes the model.
#pragma once

#include "baton/orchestrator/planner/memory_estimator.h"

namespace baton {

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
  const StageSizes& sizes() const { return memory_.sizes(); }

 private:
  struct Worker {
    /// For a step's micro-batches: all passes, and two parts of that.
    RunningSums lane_s, forward_s, deferred_s;
    RunningSums once_s, lacking;
    double pace = 1;
    /// The cores that it takes from the other local agents while it works.
    double local_threads = 0;
    bool is_group = false;
    DeviceRoom room;
    bool owns_data = false;
    /// All its links go through one interface. An emulated bandwidth is each link's own.
    bool shares_links = true;
    LinkSpeed uplink;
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
  void time_work(int begin, int end, StageTiming& timing);
  /// From a replica's last backward pass until its last slice has arrived, with this time for a byte of sums.
  double sending_tail_seconds(int begin, int end, const StageShare& share, double byte_s) const;
  void time_sums(int begin, int end, StageTiming& timing);
  void time_cut(const Piece& last, StageTiming& timing, const StageTiming& next);
  /// How long a stage's last replica waits for its neighbours, which take all micro-batches in order.
  double lag_seconds(size_t index) const;
  void time_stages(std::span<const Slice> slices);
  void time_chains(std::span<const Slice> slices);
  /// From a step's start until this share's last backward pass has ended.
  double seconds_until_done(size_t index, const StageShare& share) const;
  void time_step(std::span<const Slice> slices);

  const Costs& costs_;
  int micro_batches_;
  std::vector<Lane> lanes_;
  double cores_;
  /// With clients: how many work at once, and how many one after another.
  double served_ = 1;
  double turns_ = 1;
  std::vector<Worker> devices_;
  std::vector<LinkSpeed> links_;  ///< by both devices
  MemoryEstimator memory_;
  RunningSums backward_;

  Estimate result_;
  std::vector<StageTiming> timings_;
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
