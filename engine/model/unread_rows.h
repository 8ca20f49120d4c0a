// A classifier often reads one token of a sequence. The layers before that which treat each token by itself
// then need not compute the others: in a transformer, most of the last block.
//
// As with a fused pattern, the lean nodes are added beside the plain ones, which are then pruned. They have
// the positions of the plain ones, and give the same bits going forward.
#pragma once

#include <functional>
#include <set>

#include "baton/engine/graph/builder.h"

namespace baton {

/// If the current operator has cut `x` out of a far larger tensor: the same values, from no more rows of the
/// products before than they need. Else `x`.
///
/// `private_positions()` gives the operators whose results reach nothing but the current one. Only they get
/// lean nodes, since any other would then be computed twice.
Value skip_unread_rows(const Value& x, const std::function<std::set<int>()>& private_positions);

}  // namespace baton
