// checksums.jsonl: a short checksum of each gradient, and of each tensor that crosses a cut, for every step
// of training. `baton verify` compares a replay with it. docs/commands.md describes the format.
#pragma once

#include <filesystem>

#include "baton/orchestrator/coordinator/reports.h"
#include "baton/orchestrator/records/run_log.h"

namespace baton {

inline constexpr const char* kChecksumFile = "checksums.jsonl";

/// One step as the log has it.
struct LoggedStep {
  int64_t step = 0;
  Placement placement;
  /// Nothing if it was not finite.
  std::optional<double> loss;
  /// Their values are shortened.
  Checksums checksums;
};

LoggedStep logged_form(const StepReport& report, const Placement& placement);

class ChecksumLog {
 public:
  /// Keeps what the folder's log has up to `step`.
  ChecksumLog(const std::filesystem::path& folder, int64_t step);

  void append(const LoggedStep& step);

 private:
  RunLog log_;
  /// The last line that named the tensors and the stages.
  std::string heading_;
};

/// Those after step `after`, up to step `last`. Throws for a newer format.
std::map<int64_t, LoggedStep> read_logged_steps(const std::filesystem::path& folder, int64_t after,
                                                int64_t last);

}  // namespace baton
