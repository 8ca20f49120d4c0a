// A stage's graph compiled for one back end: a kernel for each node, and a planned place for each tensor.
#pragma once

#include <vector>

#include "baton/engine/graph/tasks.h"
#include "baton/engine/runtime/backend.h"

namespace baton {

struct Lifetime;

/// Takes a kernel's primitive, a space, and the shapes of its inputs.
using Progress = std::function<void(const std::string&)>;

class Executable {
 public:
  /// At most `in_flight` micro-batches may be between the start of their forward task and the end of their
  /// last.
  Executable(Graph graph, Backend& backend, int in_flight);

  const Graph& graph() const { return graph_; }
  const Tasks& tasks() const { return tasks_; }
  size_t arena_bytes() const { return arena_bytes_; }

  /// Points the tensors at an arena of arena_bytes() and at the state, both of which must stay where they
  /// are.
  void bind(std::byte* arena, const TensorMap& state);
  /// Runs the task's nodes. The caller has written its inputs. Allocates nothing.
  void run(const Task& task, const Moment& moment, const Progress& progress);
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
    Kernel kernel;  ///< empty where the output is only another name for the input
    size_t scratch_offset = 0;
    std::string label;
  };
  struct Timeline;

  bool in_arena(TensorId id) const;
  Timeline trace() const;
  void reuse_dying_inputs(Timeline& timeline);
  void plan(Timeline timeline, int in_flight);

  Graph graph_;
  Tasks tasks_;
  std::vector<Step> steps_;
  std::vector<Place> places_;
  size_t arena_bytes_ = 0;
  std::byte* arena_ = nullptr;
  std::vector<std::byte*> arguments_;
};

}  // namespace baton
