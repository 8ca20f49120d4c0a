// Copies a graph node by node, for the passes that add or replace nodes on the way.
#pragma once

#include "baton/engine/graph/graph.h"

namespace baton {

class GraphCopy {
 public:
  /// It starts with the tensors that no node computes. The original must outlive it.
  explicit GraphCopy(const Graph& original);

  const Graph& graph() const { return graph_; }
  /// The id here of a tensor of the original.
  TensorId operator[](TensorId id) const { return ids_.at(id); }

  TensorId constant(const Tensor& value) {
    return graph_.add_tensor({.type = value.type(), .role = Role::constant, .value = value});
  }
  /// These take a node whose inputs are ids here.
  const Node& add(Node node) { return graph_.add_node(std::move(node)); }
  void add_in_place_of(const Node& original, Node node);
  /// Adds a node of the original as it is.
  void copy(const Node& original);

  /// The pruned graph, with the original's outputs or with others.
  Graph finish();
  Graph finish(std::vector<Output> outputs);

 private:
  const Graph& original_;
  Graph graph_;
  std::vector<TensorId> ids_;
};

}  // namespace baton
