// Lets a graph read frozen weights in the narrow types in which they are stored.
#pragma once

#include <map>
#include "baton/engine/graph/graph.h"

namespace baton {

/// The named weights get those types. Each node that reads one widens it for itself, so that the floats never
/// outlive the node. No bit of the results changes.
Graph read_stored_types(const Graph& graph, const std::map<std::string, DType>& stored);

}  // namespace baton
