// What is known of the devices and their links.
#pragma once

#include <map>
#include "baton/orchestrator/planner/offers.h"
#include "baton/orchestrator/schedule/run_schedule.h"

namespace baton {

/// By the name of a back end. "auto" counts as the CPU until the device has said what it has.
bool runs_on_cpu(const std::string& backend);

/// The distinct kernels of a schedule, which are what agents time.
class Catalog {
 public:
  explicit Catalog(const RunSchedule& schedule);

  const Graph& kernels() const { return kernels_; }
  /// For a node of a segment's first graph that runs once a step or in the first lane, and needs a kernel.
  int index_of(const Graph& graph, const Node& node) const;

 private:
  Graph kernels_{.lanes = {Lane{}}};
  std::map<std::string, int> indices_;
};

/// A device or link that has not been measured counts as an ordinary one, slowed as the experiment emulates
/// it.
struct Fleet {
  std::map<std::string, Profile> profiles;
  /// By the two ends, the lower first.
  std::map<std::pair<Party, Party>, LinkSpeed> links;

  /// The time of each kernel of the catalog, without the device's pace.
  std::vector<double> kernel_seconds(const Experiment& experiment, const Catalog& catalog,
                                     const Device& device) const;
  /// The factor by which the device is now slower than kernel_seconds() says.
  double pace(const Device& device) const;
  LinkSpeed link(const Experiment& experiment, const Party& a, const Party& b) const;
};

}  // namespace baton
