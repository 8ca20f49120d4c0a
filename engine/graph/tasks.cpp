#include "baton/engine/graph/tasks.h"

#include <algorithm>

namespace baton {

int Task::part_of(const Output& output) const {
  if (output.kind != OutputKind::partial) return parts() - 1;
  return static_cast<int>(std::ranges::lower_bound(buckets, output.bucket) - buckets.begin());
}

Tasks::Tasks(const Graph& graph) : tasks_(2 + (3 * graph.lanes.size())) {
  std::vector<size_t> first_need(graph.tensors.size(), tasks_.size());
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    const Node& node = graph.nodes[i];
    const size_t task = index(node.pass, node.lane);
    tasks_.at(task).nodes.push_back(static_cast<int>(i));
    for (const TensorId id : node.inputs) first_need[id] = std::min(first_need[id], task);
  }
  for (size_t i = 0; i < graph.outputs.size(); ++i) {
    const Output& output = graph.outputs[i];
    const TensorInfo& tensor = graph.tensors.at(output.tensor);
    const bool for_update = output.kind != OutputKind::result && output.kind != OutputKind::send;
    size_t task = index(for_update ? Pass::finish : tensor.ready, tensor.lane);
    // The next portion's first micro-batch writes over it, so it is given out by the task that adds to it.
    if (output.kind == OutputKind::partial) {
      task = index(graph.nodes.at(tensor.producer).pass, graph.nodes.at(tensor.producer).lane);
      std::vector<int>& buckets = tasks_.at(task).buckets;
      if (!std::ranges::binary_search(buckets, output.bucket))
        buckets.insert(std::ranges::lower_bound(buckets, output.bucket), output.bucket);
    }
    tasks_.at(task).outputs.push_back(static_cast<int>(i));
    first_need[output.tensor] = std::min(first_need[output.tensor], task);
  }
  for (size_t id = 0; id < graph.tensors.size(); ++id) {
    const TensorInfo& tensor = graph.tensors[id];
    if (tensor.role != Role::input || first_need[id] == tasks_.size()) continue;
    // What arrives once a step must not be awaited for each micro-batch.
    const size_t task = tensor.lane == kOncePerStep ? index(tensor.ready, kOncePerStep) : first_need[id];
    tasks_.at(task).inputs.push_back(static_cast<TensorId>(id));
  }
}

size_t Tasks::index(Pass pass, int lane) const {
  if (pass == Pass::prepare) return 0;
  if (pass == Pass::finish) return tasks_.size() - 1;
  BATON_CHECK(lane >= 0);
  return (3 * static_cast<size_t>(lane)) + static_cast<size_t>(pass);
}

}  // namespace baton
