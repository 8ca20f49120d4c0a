// A stage's graph compiled for one back end: a kernel for each node, and a planned place for each tensor.
#pragma once

#include <set>
#include <vector>

#include "baton/engine/graph/tasks.h"
#include "baton/engine/runtime/backend.h"
#include "baton/engine/runtime/fused_chain.h"
#include "baton/engine/runtime/packed_weights.h"

namespace baton {

struct Lifetime;

/// Takes the primitives of a chain, joined by '+', and after a space the shapes of its inputs.
using KernelListener = std::function<void(const std::string&)>;

/// Takes the name of a parameter whose gradient is complete, and which the step will not read again. The
/// gradient's memory is used for other things as soon as it returns.
using GradientTaker = std::function<void(const std::string&)>;

/// What the chains with one label do in a step.
struct KernelWork {
  /// Of their products, counted as if they were done in the plainest way.
  double operations = 0;
  /// Of the tensors that they read from others and leave for others.
  double bytes = 0;
};

struct ExecutableOptions {
  /// The most micro-batches between the start of their forward task and the end of their last.
  int in_flight = 1;
  /// The state that has no lasting place: it is read into the arena for each kernel that needs it.
  std::set<std::string> fetched;
  /// Each gradient goes to a GradientTaker as early as it can, and none outlasts the step.
  bool hands_gradients_over = false;
  /// Inputs and results have no place in the arena, as far as that can be: see outside().
  bool keeps_ends_outside = false;
};

class Executable {
 public:
  Executable(Graph graph, Backend& backend, const ExecutableOptions& options = {});
  /// A copy would point to the arguments of this one.
  Executable(const Executable&) = delete;
  Executable(Executable&&) = default;

  const Graph& graph() const { return graph_; }
  const Tasks& tasks() const { return tasks_; }
  size_t arena_bytes() const { return arena_bytes_; }
  /// The most that is in use at any one time, which no plan can undercut.
  size_t live_bytes() const { return live_bytes_; }

  /// By label.
  std::map<std::string, KernelWork> work() const;

  /// Points the tensors at an arena of arena_bytes() and at the state and the caches, all of which must stay
  /// where they are.
  void bind(std::byte* arena, const TensorMap& state);
  /// What it would use of that much memory for packed weights.
  size_t packed_bytes(size_t limit_bytes) const { return packed_.bytes_within(limit_bytes); }
  /// Gives it that memory, which holds nothing yet.
  void keep_packed_weights(std::byte* memory, size_t limit_bytes) { packed_.place(memory, limit_bytes); }
  /// Runs the nodes of one part of the task. The caller has written its inputs, and runs no other task
  /// between its parts. Allocates nothing.
  void run(const Task& task, const Moment& moment, const KernelListener& progress,
           const GradientTaker& take = {}, int part = 0);
  /// The next run of each task calls its kernels one by one, and its listener between them.
  void forget_recordings();
  /// Like run(), slowly: each node runs by itself, and then `after_node` may look at its outputs.
  void run_node_by_node(const Task& task, const Moment& moment, const KernelListener& progress,
                        const std::function<void(const Node&)>& after_node);
  std::byte* address(TensorId id, const MicroBatch& micro_batch) const;

  /// For the body of a loop, in place of bind() and run(): its arena and its state lie elsewhere at each
  /// turn, and all its tasks run as a part of one kernel.
  void use_arena(std::byte* arena);
  void use_state(TensorId id, std::byte* address) { places_[id].base = address; }
  void run_within_kernel(const Moment& moment);

  /// If a kernel writes the tensor, it does so there and not in the arena.
  void use_place(TensorId id, std::byte* address);
  /// The tensor whose memory this one uses.
  TensorId owner_of(TensorId id) const;
  /// The tensors that need use_place() for each step. No kernel writes over such an input or result.
  const std::set<TensorId>& outside() const { return outside_; }

 private:
  /// A tensor that outlives its task has one copy for each micro-batch in flight.
  struct Place {
    TensorId owner = 0;  ///< the tensor whose memory this one uses; usually itself
    size_t offset = 0;
    size_t stride = 0;
    int copies = 1;
    std::byte* base = nullptr;
  };
  /// One reading of a fetched tensor into the arena.
  struct Fetch {
    TensorId id = 0;
    size_t offset = 0;
    /// The tensor that is fetched after it.
    TensorId next = 0;
  };
  /// How a chain runs.
  struct Fusion {
    FusedChain kernel;
    /// The later nodes whose early passes run with it.
    std::vector<int> early_passes;
    /// If its own early pass runs with an earlier chain: the first node of that.
    std::optional<int> early_with;
    /// See KernelCall, and their addresses.
    std::vector<TensorId> companions;
    std::vector<const float*> companion_places;
  };
  struct Step {
    size_t scratch_offset = 0;
    std::string label;
    /// Of the first node of a chain: for all of its nodes.
    std::vector<Fetch> fetches;
    /// Likewise: the parameters whose gradients are handed over after it.
    Names hand_overs;
    Fusion fusion;
  };
  struct Part {
    /// Among its task's chains.
    size_t first = 0;
    size_t end = 0;
    /// By which copy of the places a micro-batch has.
    std::vector<Recording> recordings;
  };
  struct Timeline;

  bool in_arena(TensorId id) const;
  /// By tensor.
  std::vector<TensorId> owners() const;
  void set_arguments(int node, const MicroBatch& micro_batch);
  void run(const Chain& chain, Fusion& fusion, const Moment& moment, const KernelListener& progress = {});
  void link_early_passes(const std::vector<TensorId>& owners);
  void list_companions();
  void find_parts();
  void find_outside_tensors();
  void find_hand_overs();
  Timeline trace() const;
  void reuse_dying_inputs(Timeline& timeline);
  /// Returns each Fetch with its lifetime, in the order in which they run.
  std::vector<std::pair<Fetch*, Lifetime>> list_fetches(const Timeline& timeline);
  void plan(Timeline timeline, int in_flight);
  void fetch(const std::vector<Fetch>& fetches);

  Backend& backend_;
  int in_flight_;
  Graph graph_;
  Tasks tasks_;
  /// By node. One that only renames has an empty kernel.
  std::vector<Kernel> kernels_;
  std::vector<PlacedKernel> placed_;
  std::vector<Step> steps_;
  PackedWeights packed_;
  /// By task.
  std::vector<std::vector<Chain>> chains_;
  std::vector<Place> places_;
  std::set<TensorId> outside_;
  /// By task.
  std::vector<std::vector<Part>> parts_;
  /// In the back end's memory.
  std::vector<Tensor> constants_;
  /// The values of the fetched tensors, once they are bound: as floats, and as they are stored.
  std::map<TensorId, Tensor> fetched_;
  std::map<TensorId, Tensor> stored_;
  /// By task: for the outputs that are fetched tensors themselves.
  std::vector<std::vector<Fetch>> output_fetches_;
  /// The parameters whose gradients are handed over only at the end of the step.
  Names last_hand_overs_;
  size_t arena_bytes_ = 0;
  std::byte* arena_ = nullptr;
  size_t live_bytes_ = 0;
};

}  // namespace baton
