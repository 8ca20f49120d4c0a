// The work that the agent's logic hands to the engine, one job at a time, and what comes back.
#pragma once

#include <map>
#include <string>
#include <variant>
#include <vector>

#include "baton/engine/runtime/stage.h"
#include "baton/protocol/messages.h"

namespace baton {

/// Compiles the plan's stages, in place of any earlier ones. Gives Ready.
struct LoadJob {
  Plan plan;
  TensorMap weights;
};

/// Gives TaskDone.
struct TaskJob {
  int64_t sequence = 0;
  int stage = 0;
  TaskCall call;
  TensorMap inputs;
};

/// Updates all stages. Gives Updated.
struct UpdateJob {
  int graph = 0;
  std::vector<GroupUpdate> updates;
};

/// Gives Saved.
struct SaveJob {
  int64_t step = 0;
  int64_t retained_step = 0;
};

/// Takes an order's samples from the owned data. Gives Fed.
struct FeedJob {
  Order order;
};

/// A Describe gives a Description.
using Job = std::variant<LoadJob, TaskJob, UpdateJob, SaveJob, FeedJob, Describe>;

struct TaskDone {
  std::vector<TensorValue> sends;
  std::vector<TensorValue> results;  ///< for the orchestrator
  std::map<std::string, double> metrics;
  SquaredNorms norms;  ///< after a finish task
};

struct Updated {};

struct Fed {
  std::vector<TensorValue> sends;
  std::map<std::string, double> counts;
};

/// Copies of all that training changes, the optimizer's state included.
struct Saved {
  int64_t step = 0;
  TensorMap weights;
};

/// Any job may give a Failure instead.
using JobResult = std::variant<Ready, TaskDone, Updated, Saved, Fed, Description, Failure>;

}  // namespace baton
