// Has the agents measured. In a survey all time their kernels, and then their links. A device that comes
// later is measured while the others train, with only its link to the orchestrator.
#pragma once

#include "baton/orchestrator/coordinator/plans.h"
#include "baton/orchestrator/planner/fleet.h"

namespace baton {

class Surveyor {
 public:
  using Messages = std::vector<std::pair<std::string, Message>>;

  /// These must outlive it.
  Surveyor(const Program& program, const Catalog& catalog, const Roster& roster)
      : program_(program), catalog_(catalog), roster_(roster) {}

  const Fleet& fleet() const { return fleet_; }
  bool knows(const std::string& device) const { return known_.contains(device); }
  bool is_surveying() const { return !awaited_.empty(); }

  Messages begin(const DevicePairs& relayed);
  void abandon() { awaited_.clear(); }
  /// Asks the members without a stage that are not known yet and, if `follows_pace`, now and then all of
  /// them.
  Messages watch_spares(double now_ms, const Names& working, bool follows_pace);
  /// What is known of it still counts, but it may have come back with other limits.
  void rejoined(const std::string& device) { asked_ms_.erase(device); }

  Messages take(const std::string& device, Profile profile);
  void take(const std::string& device, const LinkReport& report);

  void set_pace(const std::string& device, double pace);
  /// Kernels timed one by one are a little off from a real step. All paces, and those to come, are multiplied
  /// by this.
  void calibrate(double factor);

 private:
  Probe probe_for(const std::string& device) const;
  Messages ask_for_links();

  const Program& program_;
  const Catalog& catalog_;
  const Roster& roster_;
  Fleet fleet_;
  double calibration_ = 1;
  std::set<std::string> known_;
  /// Of the survey: its devices, those that have yet to answer, and whether it is links that they are timing.
  Names surveyed_;
  std::set<std::string> awaited_;
  bool times_links_ = false;
  std::map<std::string, double> asked_ms_;
};

}  // namespace baton
