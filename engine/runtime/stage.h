// One stage of a run: its state, and a compiled graph for each shape of step. The graphs share one arena, so
// a step must end before another begins. No task changes state, unless the stage updates per layer.
#pragma once

#include <deque>
#include <string>
#include <vector>

#include "baton/engine/memory/arena.h"
#include "baton/engine/runtime/executable.h"
#include "baton/engine/runtime/non_finite.h"
#include "baton/engine/runtime/stage_updater.h"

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
  /// The weights that are read anew for each kernel that needs them, from their files or their narrow forms.
  /// With each is the memory that it takes in between. A GPU holds all its weights, and ignores this.
  std::map<std::string, size_t> fetched;
  /// The frozen weights that are restored in these narrow types, and widened within the graph. For a GPU.
  std::map<std::string, DType> stored_types;
  /// Embeddings store only the rows of their gradients that are not zero. changes() then gives references for
  /// them. A GPU ignores this.
  bool has_sparse_gradients = false;
  /// Each parameter is updated within the backward pass, if its own gradient is finite. Only for steps of one
  /// micro-batch.
  bool updates_per_layer = false;
  /// Kernels read the caller's inputs where they are, and write each result into a tensor of its own. Both
  /// must stay unchanged until the step's last task. Only for steps of one micro-batch. A GPU ignores this.
  bool avoids_copies = false;
};

/// Without those that a GPU ignores. It holds these weights in their narrow types.
StageOptions on_gpu(StageOptions options, std::map<std::string, DType> stored_types = {});

/// For StageOptions::fetched: those of the weights that are references.
std::map<std::string, size_t> references_among(const TensorMap& weights);

/// Names one run of a task. Within a step: prepare, then each micro-batch's passes in order,
/// then finish.
struct TaskCall {
  int graph = 0;
  int64_t step = 0;
  Pass pass = Pass::prepare;
  int micro_batch = -1;
  /// Where the batch starts among all that share its step, so that each draws other random numbers.
  int64_t first_sample = 0;
  /// For a stage that updates per layer: the learning rate of each optimizer.
  std::vector<double> rates;
  /// The listener is called after each kernel even where the task would be replayed as a whole.
  bool is_profiled = false;

  /// Where a micro-batch stands among those that one replica takes of a step.
  struct Turn {
    int in_lane = 0;
    int in_portion = 0;
    bool is_last = false;
  };
  /// Set if the graph shares its sums.
  std::optional<Turn> turn;
  /// A task of such a graph may have several. They follow each other, and only the first takes inputs.
  int part = 0;
};

struct Produced {
  const Output& output;
  Tensor value;
  /// If so, the value is valid only until the next task runs.
  bool is_borrowed = true;
};

class Stage {
 public:
  Stage(Backend& backend, StageOptions options);

  /// Compiles a graph and returns its index. No step may be under way.
  int add_graph(Graph graph);
  const Graph& graph(int index) const { return graphs_.at(index).graph(); }
  size_t arena_bytes() const;
  /// Of the weights and statistics that update() changes, and of the optimizer's state.
  size_t updated_bytes() const;
  size_t optimizer_bytes() const;
  size_t largest_updated_bytes() const;
  /// The arena, the state, the optimizer's state and the caches.
  size_t planned_bytes() const;
  /// Lets it take up to this much more, to keep weights packed from one product to the next: for a step's
  /// micro-batches, or for the whole run if they are frozen. That changes no bit.
  void allow_packed_weights(size_t bytes);
  size_t packed_bytes() const;
  /// As an Executable has it, and for "norms" and "update".
  std::map<std::string, KernelWork> work(int graph) const;

  /// Takes over the memory of a weight, statistic or optimizer tensor, unless the back end needs a copy in
  /// its own. A reference is loaded, unless it is `fetched`. The next task checks its type.
  void restore(const std::string& name, Tensor value);
  /// Writes over such a tensor, for all that share its memory, or else adds a copy.
  void overwrite(const std::string& name, const Tensor& value);
  void clear_state();
  /// The weights and statistics that the graphs read, and the optimizer's state. The tensors share the
  /// stage's memory.
  const TensorMap& state() const { return state_; }
  /// The weights and statistics that update() changes.
  const std::set<std::string>& updated_names() const { return updated_; }
  /// Those, and the optimizer's state. The tensors share the stage's memory.
  TensorMap changing_state() const;

  /// Copies the task's inputs, which may be packed, from `inputs`, runs it, and returns its results, metrics
  /// and tensors to send.
  std::vector<Produced> run(const TaskCall& call, const TensorMap& inputs);
  /// Whether no task with any work follows this one in its step.
  bool is_last_task(const TaskCall& call) const;
  /// Runs all tasks of a step again, with the inputs that they had, to see where its results stopped being
  /// finite. It leaves the same results. It finds nothing if the step has already updated a parameter.
  std::optional<NonFinite> find_non_finite(const std::vector<std::pair<TaskCall, TensorMap>>& tasks);
  /// After finish: the gradients that this stage owns and has not applied, in its arena.
  TensorMap gradients(int graph) const;
  /// Those, and the next values of its statistics.
  TensorMap changes(int graph) const;
  /// Of the gradients among such changes, and of those that the step has applied.
  SquaredNorms gradient_norms(const TensorMap& changes) { return updater_.gradient_norms(changes); }
  /// Of the gradients whose norms were last taken, as a Digest has them.
  const std::map<std::string, std::uint32_t>& gradient_checksums() const { return updater_.checksums(); }
  /// Applies the gradients, as each group's update says, and moves the statistics on.
  void update(const TensorMap& changes, const std::vector<GroupUpdate>& updates) {
    updater_.update(state_, changes, updates);
  }
  /// Does what gradient_norms() and update() do, for a step whose gradients are all here, on a back end that
  /// decides on updates. It changes nothing if a norm is not finite.
  SquaredNorms decide_update(int graph, const std::vector<double>& rates, double clip_norm);
  bool trains(const std::string& name) const { return updater_.trained().contains(name); }

 private:
  void bind();
  /// The state and the caches.
  TensorMap lasting_tensors() const;
  Moment moment_of(const TaskCall& call) const;
  /// Returns the task.
  const Task& place_inputs(Executable& executable, const TaskCall& call, const Moment& moment,
                           const TensorMap& inputs);
  void make_results(Executable& executable);
  Produced hand_out(const Executable& executable, const Output& output, const MicroBatch& micro_batch);
  std::optional<NonFinite> search(Executable& executable,
                                  const std::vector<std::pair<TaskCall, TensorMap>>& tasks);
  Tensor view(const Executable& executable, TensorId id, const MicroBatch& micro_batch = {}) const;
  Tensor change_of(int graph, const std::string& name) const;

  Backend& backend_;
  StageOptions options_;
  std::deque<Executable> graphs_;
  /// On a GPU: the graphs before they were lowered.
  std::deque<Graph> written_;
  std::map<std::string, TensorType> expected_;
  std::set<std::string> updated_;
  TensorMap state_;
  /// Each has only its type until the stage is bound.
  TensorMap caches_;
  StageUpdater updater_;
  Arena arena_;
  /// If it avoids copies: the step's results, each with whether it has been handed out.
  std::map<TensorId, std::pair<Tensor, bool>> results_;
  size_t packing_limit_bytes_ = 0;
  /// The graphs share this too. It holds the packed weights of the one that ran last.
  Arena packed_;
  const Executable* packed_for_ = nullptr;
  bool bound_ = false;
};

}  // namespace baton
