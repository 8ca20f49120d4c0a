// The order of an Accumulate node.
#pragma once

#include "baton/engine/base/attributes.h"
#include "baton/engine/graph/accumulation_order.h"

namespace baton {

inline AccumulationOrder accumulation_order(const Attributes& attributes) {
  const int64_t count = attributes.integer("count", 1);
  BATON_CHECK(count > 0);
  return {count, attributes.real("decay")};
}

}  // namespace baton
