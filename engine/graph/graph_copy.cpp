#include "baton/engine/graph/graph_copy.h"

namespace baton {

GraphCopy::GraphCopy(const Graph& original) : original_(original), graph_{.lanes = original.lanes} {
  for (const TensorInfo& tensor : original.tensors)
    ids_.push_back(tensor.role == Role::computed ? -1 : graph_.add_tensor(tensor));
}

void GraphCopy::add_in_place_of(const Node& original, Node node) {
  const Node& added = add(std::move(node));
  for (size_t i = 0; i < original.outputs.size(); ++i) ids_[original.outputs[i]] = added.outputs.at(i);
}

void GraphCopy::copy(const Node& original) {
  Node node = original;
  for (TensorId& input : node.inputs) input = ids_[input];
  add_in_place_of(original, std::move(node));
}

Graph GraphCopy::finish() {
  std::vector<Output> outputs = original_.outputs;
  for (Output& output : outputs) output.tensor = ids_[output.tensor];
  return finish(std::move(outputs));
}

Graph GraphCopy::finish(std::vector<Output> outputs) {
  graph_.outputs = std::move(outputs);
  return prune(graph_);
}

}  // namespace baton
