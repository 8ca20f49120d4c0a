// An experiment with all that follows from it before any device is known.
#pragma once

#include "baton/orchestrator/experiment/outline.h"
#include "baton/orchestrator/planner/fleet.h"
#include "baton/orchestrator/run/observer.h"
#include "baton/orchestrator/run/stop_source.h"

namespace baton {

/// Its parts point into each other, so it stays where it was made.
struct ScheduledExperiment {
  /// Throws if the placement would send what must stay on a device. Warnings about that go to the observer.
  ScheduledExperiment(Experiment read, RunSchedule::Purpose purpose, Observer& observer);
  ScheduledExperiment(const ScheduledExperiment&) = delete;
  ScheduledExperiment& operator=(const ScheduledExperiment&) = delete;

  const Experiment experiment;
  const RunSchedule schedule;
  const Catalog catalog;
};

/// Reading with these options throws Cancelled, between two files, once a stop is requested.
ReadOptions cancellable_reading(Descriptions descriptions, const StopSource& stop);

/// The file that a command is given, with its changes from `--set`.
struct ExperimentFile {
  std::filesystem::path path;
  Names overrides;
  /// If set, this is the file's content, and `path` only names it and says where its relative paths start.
  std::optional<std::string> text;
  Supplies supplies;
  UserRule rule;

  Outline outline(const std::optional<StoredPreparation>& stored = {}) const;
  /// The experiment's warnings go to the observer.
  Experiment read(Observer& observer, const ReadOptions& options = {}) const;

 private:
  Setting document() const;
};

}  // namespace baton
