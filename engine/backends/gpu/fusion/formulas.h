// The text that computes one element of an element-wise node. It calls the formulas that the CPU uses.
#pragma once

#include "baton/engine/base/spelling.h"
#include "baton/engine/graph/graph.h"

namespace baton::gpu {

bool has_formula(const Node& node);
/// `operands` name the inputs' elements.
std::string formula_of(const Graph& graph, const Node& node, const Names& operands);

}  // namespace baton::gpu
