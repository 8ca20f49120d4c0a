#include "baton/engine/runtime/packed_weights.h"

namespace baton {

void PackedWeights::offer(const Graph& graph, int node, const Kernel& kernel) {
  const TensorId id = graph.nodes[node].inputs[kernel.packed_input];
  const TensorInfo& weights = graph.tensors[before_renaming(graph, id)];
  const bool is_frozen = weights.role == Role::frozen || weights.role == Role::constant;
  const bool lasts_a_step =
      graph.tensors[id].lane == kOncePerStep && graph.repeats(graph.nodes[node].lane) > 1;
  if (is_frozen || lasts_a_step)
    entries_[node] = {.bytes = aligned(kernel.packed_bytes), .is_frozen = is_frozen};
}

size_t PackedWeights::bytes_within(size_t limit_bytes) const {
  size_t used = 0;
  for (const auto& [node, entry] : entries_) {
    if (used + entry.bytes <= limit_bytes) used += entry.bytes;
  }
  return used;
}

void PackedWeights::place(std::byte* memory, size_t limit_bytes) {
  size_t used = 0;
  for (auto& [node, entry] : entries_) {
    const bool fits = used + entry.bytes <= limit_bytes;
    entry.values = fits ? reinterpret_cast<float*>(memory + used) : nullptr;
    entry.is_packed = false;
    if (fits) used += entry.bytes;
  }
}

const float* PackedWeights::for_call(int node, const Kernel& kernel, const KernelCall& call) {
  const auto found = entries_.find(node);
  if (found == entries_.end() || found->second.values == nullptr) return nullptr;
  Entry& entry = found->second;
  const bool may_have_changed =
      !entry.is_frozen && (call.moment.micro_batch.turn == 0 || call.moment.step != entry.step);
  if (!entry.is_packed || may_have_changed) kernel.pack_weights(call, entry.values);
  entry.is_packed = true;
  entry.step = call.moment.step;
  return entry.values;
}

}  // namespace baton
