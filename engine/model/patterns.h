// Finds the fused primitives in the forms that exporters and layers write them. It looks at primitives, after
// constants are folded and transposes merged, where PyTorch's two exporters hardly differ any more.
//
// A match adds a node beside the plain ones, which are pruned unless something else reads them. It happens
// before the graph is cut, so its rounding is the same under every placement.
#pragma once

#include "baton/engine/graph/builder.h"

namespace baton {

/// The fused form of the pattern that ends in `x`, or else `x`.
Value fuse_pattern(const Value& x);

}  // namespace baton
