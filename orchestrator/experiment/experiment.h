// An experiment, read and checked: everything that a run needs and that can be known before any agent starts.
// docs/experiment.md is the reference for the file.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "baton/engine/base/setting.h"
#include "baton/engine/data/batches.h"
#include "baton/engine/model/objective.h"
#include "baton/engine/optim/optimizer.h"
#include "baton/engine/optim/schedule.h"

namespace baton {

struct Training {
  Batching batching;
  int64_t steps = 0;
  int64_t micro_batches = 1;
  bool shuffle = true;
  /// One of each for each part.
  OptimizerGroups optimizers;
  std::vector<Schedule> schedules;
  double clip_norm = 0;
};

/// A stretch of the run with its own losses, frozen weights and optimizers.
struct Phase {
  std::string name;
  /// The steps and epochs of the phases before it.
  int64_t earlier_steps = 0;
  int64_t earlier_epochs = 0;
  Training training;
  Objective objective;
  /// The parts that it trains, without controls and averages. The first is the one whose figures head the
  /// logs.
  Names students;
  /// Whether its cache of targets is too large for memory.
  bool cache_spills = false;

  int64_t last_step() const { return earlier_steps + training.steps; }
  int64_t epochs() const { return training.batching.epoch_of(training.steps); }
};

struct Device {
  std::string name;
  bool local = true;  ///< Baton starts its agent; otherwise someone starts it by hand
  int threads = 0;
  int64_t memory_bytes = 0;
  std::string backend = "auto";
  SourceLocation where;
  /// The run starts without waiting for it.
  bool optional = false;
};

/// A stage runs from the end of the one before it up to, but without, position `end`.
struct PlacedStage {
  std::string device;
  int end = 0;
  bool pinned = false;

  bool operator==(const PlacedStage&) const = default;
};
using Placement = std::vector<PlacedStage>;

struct Recovery {
  int64_t heartbeat_timeout_ms = 0;
  int64_t progress_timeout_ms = 0;
  /// How long to wait for a device that the run cannot do without.
  int64_t wait_ms = 0;
  /// Whether that also limits the wait for the first join.
  bool wait_is_stated = false;
  /// In steps; 0 to follow the measured cost.
  int64_t checkpoint_every = 0;
};

/// A scripted fault.
struct Fault {
  enum class Action : uint8_t { kill, start, freeze, thaw };
  int64_t step = 0;
  Action action = Action::kill;
  std::string device;
};

struct Experiment {
  /// The file with every default filled in and every path made absolute.
  Setting document;
  uint64_t seed = 0;
  /// What the phases share. Its data is the training data, and it has no losses. A weight has the role that
  /// it has in the phases that train it, and is frozen if none does.
  Objective objective;
  Dataset test;
  /// There is at least one.
  std::vector<Phase> phases;
  std::vector<Device> devices;
  /// Empty if the file leaves it to the planner.
  Placement placement;
  Recovery recovery;
  /// In the order of their steps.
  std::vector<Fault> faults;
  std::vector<Warning> warnings;

  const Device& device(std::string_view name) const;
  int64_t steps() const { return phases.back().last_step(); }
};

/// Relative paths in `document` start at `folder`.
Experiment read_experiment(Setting document, const std::filesystem::path& folder);
Experiment load_experiment(const std::filesystem::path& file, const Names& overrides = {});

}  // namespace baton
