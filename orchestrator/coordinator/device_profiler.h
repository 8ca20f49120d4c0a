// What has been measured of the devices and their links. It lasts for the whole run. The Measuring state has
// many devices measured at once. A device that comes later is measured here while the others train, with only
// its link to the orchestrator.
#pragma once

#include "baton/orchestrator/coordinator/membership.h"

namespace baton {

class DeviceProfiler {
 public:
  /// These must outlive it.
  DeviceProfiler(const RunSchedule& schedule, const Graph& kernels, Membership& membership)
      : schedule_(schedule), kernels_(kernels), membership_(membership) {}

  const Fleet& fleet() const { return fleet_; }
  /// Whether both its kernels and a link have been timed.
  bool knows(const std::string& device) const { return known_.contains(device); }
  bool knows_any() const { return !known_.empty(); }

  /// Asks the device to time every kernel. It links to the `peers`, so that those links can be timed next.
  void probe(double now_ms, const std::string& device, std::vector<Peer> peers = {});
  /// For a device without a stage. It is probed if it is new and, with `follows_pace`, asked for its pace now
  /// and then.
  void watch_spare(double now_ms, const Member& spare, bool follows_pace);
  /// What is known of the device still counts, but it may have come back with other limits.
  void note_return(const std::string& device) { asked_ms_.erase(device); }
  /// All are to be measured again. Their kernels' times are on their disks, so that takes only the links'.
  void forget_all() { known_.clear(); }
  /// The device computes on its CPU for the rest of the run, and must be measured again.
  void give_up_gpu(const std::string& device);
  /// What the device is to compute with.
  Resources resources(const std::string& device) const;

  /// Returns whether the profile has the kernels' times, and not only a pace.
  bool take(const std::string& device, Profile profile);
  void take(const std::string& device, const LinkReport& report);
  void set_pace(const std::string& device, double pace);
  /// Kernels timed one by one are a little off from a real step. All paces, and those to come, are multiplied
  /// by this.
  void calibrate(double factor);

 private:
  Probe pace_probe(const std::string& device) const;

  const RunSchedule& schedule_;
  const Graph& kernels_;
  Membership& membership_;
  Fleet fleet_;
  double calibration_ = 1;
  std::set<std::string> known_;
  std::set<std::string> without_gpu_;
  /// When each device was last probed since it joined.
  std::map<std::string, double> asked_ms_;
};

}  // namespace baton
