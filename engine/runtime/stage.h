// One stage of a run: its state, and a compiled graph for each shape of step. The graphs share one arena, so
// a step must end before another begins. No task changes state.
#pragma once

#include <deque>
#include <string>
#include <vector>

#include "baton/engine/memory/arena.h"
#include "baton/engine/runtime/executable.h"
#include "baton/engine/runtime/non_finite.h"

namespace baton {

inline const std::string kCoding = "coding";

struct StageOptions {
  uint64_t seed = 0;
  OptimizerGroups optimizers;
  /// The most micro-batches that are between their forward and backward tasks.
  int in_flight = 1;
  /// If set, it is called after each kernel, and with kCoding once a task's inputs are in place.
  KernelListener progress;
  /// See Moment.
  uint64_t secret = 0;
};

/// Names one run of a task. Within a step: prepare, then each micro-batch's passes in order,
/// then finish.
struct TaskCall {
  int graph = 0;
  int64_t step = 0;
  Pass pass = Pass::prepare;
  int micro_batch = -1;
  /// Where the batch starts among all that share its step, so that each draws other random numbers.
  int64_t first_sample = 0;
};

struct Produced {
  const Output& output;
  /// In the stage's arena: valid until the next task runs.
  Tensor value;
};

class Stage {
 public:
  Stage(Backend& backend, StageOptions options) : backend_(backend), options_(std::move(options)) {}

  /// Compiles a graph and returns its index. No step may be under way.
  int add_graph(Graph graph);
  const Graph& graph(int index) const { return graphs_.at(index).graph(); }
  size_t arena_bytes() const;
  /// Of the weights and statistics that update() changes, and of the optimizer's state.
  size_t updated_bytes() const;
  size_t optimizer_bytes() const;
  /// The arena, the state and the optimizer's state.
  size_t planned_bytes() const;

  /// Takes over the memory of a weight, statistic or optimizer tensor, unless the back end needs a copy in
  /// its own. The next task checks its type.
  void restore(const std::string& name, Tensor value);
  /// Writes over such a tensor, for all that share its memory, or else adds a copy.
  void overwrite(const std::string& name, const Tensor& value);
  void clear_state();
  /// The weights and statistics that the graphs read, and the optimizer's state. The tensors share the
  /// stage's memory.
  const TensorMap& state() const { return state_; }
  /// The weights and statistics that update() changes.
  const std::set<std::string>& updated_names() const { return updated_; }
  /// Copies of those, and of the optimizer's state.
  TensorMap snapshot() const;

  /// Copies the task's inputs, which may be packed, from `inputs`, runs it, and returns its results, metrics
  /// and tensors to send.
  std::vector<Produced> run(const TaskCall& call, const TensorMap& inputs);
  /// Whether no task with any work follows this one in its step.
  bool is_last_task(const TaskCall& call) const;
  /// Runs all tasks of a step again, with the inputs that they had, to see where its results stopped being
  /// finite. It leaves the same results.
  std::optional<NonFinite> find_non_finite(const std::vector<std::pair<TaskCall, TensorMap>>& tasks);
  /// After finish: the gradients that this stage owns, in its arena.
  TensorMap gradients(int graph) const;
  /// Those, and the next values of its statistics.
  TensorMap changes(int graph) const;
  /// Of the gradients among such changes.
  SquaredNorms gradient_norms(const TensorMap& changes);
  /// Applies the gradients, as each group's update says, and moves the statistics on.
  void update(const TensorMap& changes, const std::vector<GroupUpdate>& updates);
  bool trains(const std::string& name) const { return trained_.contains(name); }

 private:
  void bind();
  Moment moment_of(const TaskCall& call) const;
  /// Returns the task.
  const Task& place_inputs(const TaskCall& call, const Moment& moment, const TensorMap& inputs);
  Tensor view(const Executable& executable, TensorId id, const MicroBatch& micro_batch = {}) const;
  std::span<float> slot(const std::string& name, const TensorType& type);

  Backend& backend_;
  StageOptions options_;
  std::deque<Executable> graphs_;
  std::map<std::string, TensorType> expected_;
  std::set<std::string> updated_;
  std::set<std::string> trained_;
  TensorMap state_;
  Arena arena_;
  bool bound_ = false;
};

}  // namespace baton
