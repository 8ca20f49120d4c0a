// The gradient of an embedding is zero in all rows but those that the step looked up. Only those are stored.
// The optimizer still sees every row, so momentum and weight decay act as they do in PyTorch's dense form,
// and every bit is the same.
#pragma once

#include "baton/engine/graph/graph.h"

namespace baton {

/// For each table of which a step looks up only a small part, the `gradient` output becomes the sums for
/// those rows, and a `rows` output has their numbers, in order. Both end in padding.
Graph make_gradients_sparse(const Graph& graph);

/// A reference to the whole gradient. It shares the memory of those two outputs, which must be the host's.
Tensor dense_gradient(const Shape& shape, const Tensor& sums, const Tensor& rows);

}  // namespace baton
