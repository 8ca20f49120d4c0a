#include "baton/engine/backends/gpu/device.h"

#include <utility>

namespace baton::gpu {

void raise(Fault& fault) {
  const Fault found = std::exchange(fault, {});
  if (found.kind == Fault::Kind::index)
    throw error(Code::data, "index {} is outside a table of {} entries", found.value, found.limit);
  if (found.kind == Fault::Kind::label)
    throw error(Code::data, "label {} is outside the {} classes", found.value, found.limit);
}

}  // namespace baton::gpu
