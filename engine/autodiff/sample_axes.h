// Follows the samples of a micro-batch through a graph. That shows where each sample's values lie in every
// tensor, and proves that no sample has a say in another's loss, on which differential privacy rests.
// Whatever it does not know is refused.
#pragma once

#include <functional>

#include "baton/engine/graph/builder.h"

namespace baton {

/// Makes the error for a node that cannot be trained privately. `why` continues a sentence on its operator.
using RefuseNode = std::function<Error(const Node& node, const std::string& why)>;

class SampleAxes {
 public:
  /// The axis that holds the samples, seen as [outer, samples, inner].
  struct Place {
    int64_t axis = 0;
    int64_t inner = 1;
  };

  /// `nodes` are in an order that can be run. The graph must outlive it.
  SampleAxes(const Graph& graph, const std::vector<int>& nodes, RefuseNode refuse);

  /// Whether each of its values belongs to one sample.
  bool is_by_sample(TensorId id) const { return strides_[id] > 0; }
  /// Whether it is a sum of terms that each belong to one sample.
  bool is_summed(TensorId id) const;
  /// Element i belongs to sample i / stride % samples. No reshape changes that.
  int64_t stride(TensorId id) const { return strides_[id]; }
  /// Of a tensor that is by sample. `reader` is refused if the samples lie across several axes.
  Place place(TensorId id, const Node& reader) const;

 private:
  int64_t samples_of(TensorId id) const { return graph_.lanes.at(graph_.tensors[id].lane).samples; }
  int64_t follow(const Node& node) const;
  int64_t follow_input(const Node& node, size_t input) const;
  Error mixes(const Node& node) const;

  const Graph& graph_;
  RefuseNode refuse_;
  /// By tensor. 0 for one that does not depend on the data.
  Ints strides_;
};

}  // namespace baton
