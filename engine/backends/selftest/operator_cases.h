// Small graphs that use every primitive, forward and backward, with values to run them on.
#pragma once

#include "baton/engine/graph/graph.h"

namespace baton {

struct OperatorCase {
  Graph graph;
  TensorMap inputs;
  /// The outputs of its last operator, and the gradients of its inputs.
  std::vector<TensorId> results;
};

std::vector<OperatorCase> operator_cases();
/// Layers as models have them, at sizes that a GPU divides in other ways. They pin no checksums.
std::vector<OperatorCase> compound_cases();

}  // namespace baton
