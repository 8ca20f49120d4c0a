// Cuts a differentiated graph into stages. Nodes keep their order and their inputs, so the cut changes no
// bit.
#pragma once

#include <map>
#include <string>
#include <vector>

#include <functional>
#include "baton/engine/graph/graph.h"

namespace baton {

/// The attribute of a node whose output is the samples' gradient norms, or their factors for clipping.
inline constexpr const char* kSampleNormsMark = "sample_norms";

/// The stage that stores and updates each parameter and statistic.
using Owners = std::map<std::string, int>;

/// Stage s takes the positions from ends[s - 1] up to, but without, ends[s]; the last takes all the rest.
/// A tensor that crosses becomes a `send` output on one side and an input of the same name on the other. Data
/// inputs, constants and frozen state go to every stage that reads them. The name is a CutName.
///
/// State that is not in `owners` yet goes to its first reader. Pass the same map for all graphs of a run.
std::vector<Graph> cut_graph(const Graph& graph, const std::vector<int>& ends, Owners& owners);

/// Element p: the bytes that cross in one step if the graph is cut after position p, where `bytes_of` says
/// what each tensor counts for.
std::vector<double> crossing_bytes(const Graph& whole, int positions,
                                   const std::function<double(const TensorInfo&)>& bytes_of);

}  // namespace baton
