// The folder that records a run. docs/commands.md describes its files.
#pragma once

#include <filesystem>
#include <optional>

#include "baton/orchestrator/records/checksum_log.h"
#include "baton/orchestrator/records/link_record.h"
#include "baton/orchestrator/records/summary.h"

namespace baton {

class RunFolder {
 public:
  /// Whether a run has begun in the folder, which it does once its experiment is fully read.
  static bool holds_a_run(const std::filesystem::path& folder);
  /// Throws unless holds_a_run().
  static void require_run(const std::filesystem::path& folder);
  /// Whether a new run has marked the folder but has not begun. Another new run may take such a folder.
  static bool is_starting(const std::filesystem::path& folder);
  static void mark_as_starting(const std::filesystem::path& folder);
  /// The folder's summary.json, if it has one. Throws for a newer format.
  static Json read_summary(const std::filesystem::path& folder);
  static std::filesystem::path lock_file(const std::filesystem::path& folder) { return folder / "lock"; }

  /// `is_new` is false for a line that an earlier start of the run has written.
  using LineReader = std::function<void(const Json& line, bool is_new)>;

  /// Opens the log of events, for a run that goes on after `step`. `status`, which must outlive this object,
  /// gets what the logs hold of the run so far, and `reader` each of their lines, now and as they are
  /// written.
  RunFolder(std::filesystem::path folder, int64_t step, RunStatus& status, LineReader reader);
  /// Writes the experiment, which must outlive this object, and takes the log of steps back to the start.
  void begin(const Experiment& experiment, RunStatus& status);
  /// The experiment has been read again, with a site's new data. It must outlive this object, as must the
  /// earlier one.
  void regroup(const Experiment& experiment);

  /// Adds to metrics.jsonl, checksums.jsonl, events.jsonl or links.json.
  void record(double time_s, const Report& report);
  /// Writes the weights, if the run finished, and then summary.json, which it returns.
  Json finish(double time_s, const Outcome& outcome, const std::vector<FinalModel>& models,
              const RunStatus& status, int64_t dropped_frames);
  /// For when finish() has thrown: writes the shortest summary, if there is room for it.
  void try_to_record_failure(double time_s, const Error& failure, const RunStatus& status);

 private:
  void append(RunLog& log, const Json& line);
  void record_links(double time_s, const Crossed& crossed);
  void write_summary(double time_s, Json& summary);

  std::filesystem::path folder_;
  const RunStatus* status_;
  LineReader reader_;
  /// The time that earlier starts of the run took. The logs' clock goes on from there.
  double earlier_s_ = 0;
  std::optional<RunLog> events_;
  Placement placement_;
  /// The arithmetics that this start of the run has logged.
  std::set<std::string> platforms_;
  // These four are set by begin().
  const Experiment* experiment_ = nullptr;
  std::optional<RunLog> metrics_;
  std::optional<LinkRecord> links_;
  std::optional<ChecksumLog> checksums_;
  double links_due_s_ = 0;
};

}  // namespace baton
