// trace.json: the jobs of all devices on the orchestrator's clock, in Chrome's trace format, which Perfetto
// opens.
#pragma once

#include <fstream>
#include "baton/orchestrator/coordinator/reports.h"
#include "baton/orchestrator/records/run_log.h"

namespace baton {

class TraceFile {
 public:
  /// About 150 MB, which Perfetto still opens in a browser. Later jobs are left out.
  static constexpr int64_t kMostJobs = 1'000'000;

  TraceFile(std::filesystem::path file, const Experiment& experiment);

  /// `time_s` is on the spans' clock.
  void take(double time_s, const Report& report);
  /// Returns a line for the user. Until then the list has no end, which the format allows.
  std::string finish();

 private:
  void add(const Json& entry);
  void add_jobs(const WorkReport& report);

  std::filesystem::path file_;
  std::ofstream out_;
  /// Each party is a process.
  std::map<Party, size_t> processes_;
  const char* separator_ = "[\n";
  int64_t jobs_ = 0;
  int64_t last_step_ = 0;
};

}  // namespace baton
