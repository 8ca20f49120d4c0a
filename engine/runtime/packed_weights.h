// Keeps weights in the form that a kernel reads, from one of its calls to the next. A product of few rows
// would otherwise spend much of its time on packing them.
#pragma once

#include <map>

#include "baton/engine/runtime/backend.h"

namespace baton {

class PackedWeights {
 public:
  /// For a node whose kernel can pack its weights. It is kept only if a later call could use the result.
  void offer(const Graph& graph, int node, const Kernel& kernel);

  /// The earliest nodes get the memory.
  size_t bytes_within(size_t limit_bytes) const;
  void place(std::byte* memory, size_t limit_bytes);

  /// Packs the node's weights unless that has been done since they last changed. Null if they have no place.
  const float* for_call(int node, const Kernel& kernel, const KernelCall& call);

 private:
  struct Entry {
    size_t bytes = 0;
    bool is_frozen = false;
    float* values = nullptr;
    bool is_packed = false;
    /// That of the last call. Weights change between steps, and a step may also run again.
    int64_t step = 0;
  };

  std::map<int, Entry> entries_;
};

}  // namespace baton
