// Changes when the nodes of a stage run, to trade time, memory and waiting against each other. No node's
// arithmetic changes, so no bit does.
#pragma once

#include "baton/engine/graph/graph.h"

namespace baton {

/// Moves all of the backward pass that no external error depends on into the deferred pass, so that the
/// errors leave first. What the weight gradients read then lives longer. A stage that sends no error stays as
/// it is.
Graph defer_weight_gradients(Graph graph);

/// Divides the forward pass into about `segments` runs of positions, and keeps only what passes from one to
/// the next. The backward pass computes the rest again, one run at a time.
Graph recompute_activations(const Graph& graph, int segments);

/// Where several activations follow from one tensor value by value, as the outputs of a normalisation and of
/// its activation function do, keeps only that tensor. The backward pass computes the others again.
Graph recompute_cheap_activations(const Graph& graph);

/// For a step of one micro-batch, which has nothing to sum: completes each weight's gradient within the
/// backward pass, and not after it.
Graph finish_gradients_early(const Graph& graph);

/// For each tensor, whether it takes memory from the first lane's forward pass until the backward.
std::vector<bool> kept_tensors(const Graph& graph);

}  // namespace baton
