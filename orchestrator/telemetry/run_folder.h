// The folder that records a run. docs/commands.md describes its files.
#pragma once

#include <filesystem>
#include <optional>
#include "baton/orchestrator/telemetry/final_models.h"
#include "baton/orchestrator/telemetry/link_record.h"
#include "baton/orchestrator/telemetry/run_log.h"
#include "baton/orchestrator/telemetry/run_status.h"

namespace baton {

/// Its single figures, and `with_classes` those of each class too.
Json to_json(const Scores& scores, bool with_classes = false);
/// A list with the name and the figures of each class.
Json classes_json(const Scores& scores);

class RunFolder {
 public:
  /// Whether a run has begun in the folder.
  static bool holds_a_run(const std::filesystem::path& folder);
  /// Throws if a new run would replace anything there.
  static void check_free(const std::filesystem::path& folder, const Experiment& experiment);
  /// Its summary.json, if it has one. Throws for a newer format.
  static Json read_summary(const std::filesystem::path& folder);
  static std::filesystem::path lock_file(const std::filesystem::path& folder) { return folder / "lock"; }

  /// Writes the experiment, and takes the logs back to `step`, after which the run goes on. `status` gets
  /// what they hold of the run so far, and `reader` each of their lines, now and as they are written.
  RunFolder(std::filesystem::path folder, const Experiment& experiment, int64_t step, RunStatus& status,
            std::function<void(const Json&)> reader);

  const std::filesystem::path& path() const { return folder_; }

  /// Adds to metrics.jsonl, events.jsonl or links.json.
  void record(double time_s, const Report& report);
  /// Writes the weights, if the run finished, and then summary.json, which it returns.
  Json finish(double time_s, const Outcome& outcome, const std::vector<FinalModel>& models,
              const RunStatus& status, int64_t dropped_frames);

 private:
  void append(RunLog& log, const Json& line);
  void record_links(double time_s, const Crossed& crossed);

  std::filesystem::path folder_;
  const Experiment& experiment_;
  std::function<void(const Json&)> reader_;
  /// The time that earlier starts of the run took. The logs' clock goes on from there.
  double earlier_s_ = 0;
  std::optional<RunLog> metrics_;
  std::optional<RunLog> events_;
  std::set<std::string> platforms_;
  LinkRecord links_;
  double links_due_s_ = 0;
};

}  // namespace baton
