// A stage's graph compiled for one back end: a kernel for each node, and a planned place for each tensor.
#pragma once

#include <vector>

#include "baton/engine/graph/tasks.h"
#include "baton/engine/runtime/backend.h"
#include "baton/engine/runtime/chains.h"

namespace baton {

struct Lifetime;

/// Takes the primitives of a chain, joined by '+', and after a space the shapes of its inputs.
using KernelListener = std::function<void(const std::string&)>;

class Executable {
 public:
  /// At most `in_flight` micro-batches may be between the start of their forward task and the end of their
  /// last.
  Executable(Graph graph, Backend& backend, int in_flight);

  const Graph& graph() const { return graph_; }
  const Tasks& tasks() const { return tasks_; }
  size_t arena_bytes() const { return arena_bytes_; }
  /// The most that is in use at any one time, which no plan can undercut.
  size_t live_bytes() const { return live_bytes_; }

  /// Points the tensors at an arena of arena_bytes() and at the state, both of which must stay where they
  /// are.
  void bind(std::byte* arena, const TensorMap& state);
  /// Runs the task's nodes. The caller has written its inputs. Allocates nothing.
  void run(const Task& task, const Moment& moment, const KernelListener& progress);
  /// The same, slowly: each node runs by itself, and then `after_node` may look at its outputs.
  void run_node_by_node(const Task& task, const Moment& moment,
                        const std::function<void(const Node&)>& after_node);
  std::byte* address(TensorId id, const MicroBatch& micro_batch) const;

 private:
  /// A tensor that outlives its task has one copy for each micro-batch in flight.
  struct Place {
    TensorId owner = 0;  ///< the tensor whose memory this one uses; usually itself
    size_t offset = 0;
    size_t stride = 0;
    int copies = 1;
    std::byte* base = nullptr;
  };
  struct Step {
    size_t scratch_offset = 0;
    /// The addresses of its inputs and outputs.
    std::vector<std::byte*> arguments;
    std::string label;
  };
  struct Timeline;

  bool in_arena(TensorId id) const;
  TensorId owner_of(TensorId id) const;
  KernelCall call_of(int node, const Moment& moment) const;
  void run(const Chain& chain, const Moment& moment);
  Timeline trace() const;
  void reuse_dying_inputs(Timeline& timeline);
  void plan(Timeline timeline, int in_flight);

  Backend& backend_;
  int in_flight_;
  Graph graph_;
  Tasks tasks_;
  /// By node. One that only renames has an empty kernel.
  std::vector<Kernel> kernels_;
  std::vector<Step> steps_;
  /// By task.
  std::vector<std::vector<Chain>> chains_;
  std::vector<Place> places_;
  /// By task, and then by which copy of the places a micro-batch has.
  std::vector<Recording> recordings_;
  /// By tensor, in the back end's memory.
  std::map<size_t, Tensor> constants_;
  size_t arena_bytes_ = 0;
  std::byte* arena_ = nullptr;
  size_t live_bytes_ = 0;
};

}  // namespace baton
