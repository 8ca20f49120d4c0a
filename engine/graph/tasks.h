// A stage's graph seen as tasks: units that run without waiting once their inputs are there.
#pragma once

#include <vector>

#include "baton/engine/graph/graph.h"

namespace baton {

struct Task {
  std::vector<int> nodes;
  /// Inputs of the graph that this task is the first to need.
  std::vector<TensorId> inputs;
  /// Indices of the graph's outputs that are complete after this task.
  std::vector<int> outputs;
  /// Those of its partial sums, in order. It runs in as many parts, so that each bucket can leave while the
  /// next is computed.
  std::vector<int> buckets;

  bool empty() const { return nodes.empty() && inputs.empty() && outputs.empty(); }
  int parts() const { return buckets.empty() ? 1 : static_cast<int>(buckets.size()); }
  /// The part after which one of its outputs is given out.
  int part_of(const Output& output) const;
};

/// The tasks in order: prepare, each lane's forward, backward and deferred, finish.
class Tasks {
 public:
  explicit Tasks(const Graph& graph);

  /// `lane` is ignored for prepare and finish.
  size_t index(Pass pass, int lane) const;
  const Task& at(Pass pass, int lane) const { return tasks_.at(index(pass, lane)); }
  const std::vector<Task>& all() const { return tasks_; }

 private:
  std::vector<Task> tasks_;
};

}  // namespace baton
