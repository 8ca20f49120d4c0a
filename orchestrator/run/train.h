// Training an experiment: a new run, or one that goes on.
//
// The calls in this folder are the orchestrator as a library. Each takes options, an observer and a source of
// stop requests, and returns its result. None prints, takes a signal or ends the process.
#pragma once

#include "baton/orchestrator/launch/identity.h"
#include "baton/orchestrator/records/final_models.h"
#include "baton/orchestrator/run/scheduled_experiment.h"
#include "baton/orchestrator/run/stop_source.h"

namespace baton {

struct TrainingOptions {
  ExperimentFile experiment;
  /// The run folder. If it is empty, a new run gets runs/NAME-DATE-TIME, and one that resumes takes the
  /// folder that its experiment.yaml is in.
  std::filesystem::path folder;
  /// Go on with the run in the folder. With no run there yet, it starts one, so a job that may be restarted
  /// can always ask for this.
  bool resumes = false;
  Listening listening;
  /// Where the live page and the metrics are served.
  std::optional<Address> metrics;
  bool profiles = false;
  bool traces = false;
  /// Gets each line that this call adds to events.jsonl or metrics.jsonl. Any thread may call it, and it must
  /// not block.
  std::function<void(const std::string& json)> on_log_line;
};

struct TrainingResult {
  std::filesystem::path folder;
  Outcome outcome;
  /// The run had finished before this call, which changed nothing. Only the last step of `status` is set
  /// then.
  bool was_finished = false;
  /// Null if the run ended before its owners had described their data.
  std::shared_ptr<const ScheduledExperiment> scheduled;
  /// The readings from before a site came or changed. An observer may still refer to the first.
  std::vector<std::shared_ptr<const ScheduledExperiment>> earlier_readings;
  RunStatus status;
  std::vector<FinalModel> models;
  /// The text of profile.json. Empty unless one was asked for and the run had enough steps.
  std::string profile;
  /// With a trace: a line on where it is.
  std::string trace_note;
};

/// The stated folder, or else a new name that this process gives to no other run.
std::filesystem::path run_folder_of(const TrainingOptions& options);

/// Throws for a mistake that is found before the run listens, and Cancelled for a stop request by then.
/// Whatever ends it later is in the result's outcome. The first stop request saves a checkpoint; a second
/// does not wait.
TrainingResult train(TrainingOptions options, Observer& observer, const StopSource& stop);

}  // namespace baton
