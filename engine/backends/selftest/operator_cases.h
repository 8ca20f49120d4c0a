// Small graphs that use every primitive, forward and backward, with values to run them on.
#pragma once

#include "baton/engine/graph/graph.h"

namespace baton {

struct OperatorCase {
  Graph graph;
  TensorMap inputs;
};

std::vector<OperatorCase> operator_cases();

}  // namespace baton
