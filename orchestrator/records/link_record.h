// links.json: the tensors that have crossed each link over all starts of a run.
#pragma once

#include <filesystem>
#include "baton/orchestrator/coordinator/reports.h"
#include "baton/orchestrator/planner/cargo.h"

namespace baton {

class LinkRecord {
 public:
  /// With `goes_on`, it adds to what the file holds.
  LinkRecord(std::filesystem::path file, const Experiment& experiment, bool goes_on);

  void add(const Crossed& crossed);
  void write() const;

 private:
  std::filesystem::path file_;
  const Experiment& experiment_;
  /// By sender and receiver.
  std::map<std::pair<std::string, std::string>, std::map<Cargo, Traffic>> links_;
};

}  // namespace baton
