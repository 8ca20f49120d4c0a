#include "baton/engine/runtime/non_finite.h"

#include <algorithm>
#include <cmath>
#include "baton/engine/base/reference.h"
#include "baton/engine/graph/cut_name.h"
#include "baton/engine/graph/primitive.h"

namespace baton {
namespace {

enum class Finiteness : uint8_t { finite, infinite, not_a_number };

Finiteness finiteness_of(const Tensor& value) {
  if (value.dtype() != DType::f32) return Finiteness::finite;
  bool has_infinity = false;
  bool has_nan = false;
  for_each_block(value, [&](std::span<const std::byte> block) {
    for (const float one :
         std::span(reinterpret_cast<const float*>(block.data()), block.size() / sizeof(float))) {
      has_infinity |= std::isinf(one);
      has_nan |= std::isnan(one);
    }
  });
  if (has_nan) return Finiteness::not_a_number;
  return has_infinity ? Finiteness::infinite : Finiteness::finite;
}

}  // namespace

NonFiniteTracer::Key NonFiniteTracer::key_of(TensorId id, int micro_batch) const {
  // A node that only renames never runs, so its output goes by its input.
  id = before_renaming(graph_, id);
  // With one micro-batch the sum over them only renames, and the step's last task gives out that lane's
  // tensor.
  const bool is_once = graph_.tensors[id].lane == kOncePerStep || graph_.micro_batches() == 1;
  return {id, is_once ? kOncePerStep : micro_batch};
}

void NonFiniteTracer::see_given(TensorId id, int micro_batch, const Tensor& value) {
  const Finiteness found = finiteness_of(value);
  if (found == Finiteness::finite) return;
  const TensorInfo& tensor = graph_.tensors[id];
  const bool is_from_stage = tensor.role == Role::input && CutName::parse(tensor.name).has_value();
  const bool may_be_mask = is_from_stage || tensor.role == Role::constant || tensor.role == Role::frozen;
  Taint& taint = taints_[key_of(id, micro_batch)];
  taint.is_wrong = found == Finiteness::not_a_number || !may_be_mask;
  if (taint.is_wrong && !is_from_stage)
    taint.origin = NonFinite{.tensor = tensor.name.empty() ? "a constant" : tensor.name};
}

void NonFiniteTracer::see_computed(TensorId id, int micro_batch, const Tensor& value) {
  const Finiteness found = finiteness_of(value);
  // A sum over the micro-batches keeps the cause from the first that spoilt it.
  if (found == Finiteness::finite || taints_.contains(key_of(id, micro_batch))) return;
  const Node& node = graph_.nodes[graph_.tensors[id].producer];
  std::optional<Taint> inherited;
  for (const TensorId input : node.inputs) {
    const auto taint = taints_.find(key_of(input, micro_batch));
    if (taint != taints_.end() && (!inherited || !inherited->is_wrong)) inherited = taint->second;
  }
  if (!inherited || (!inherited->is_wrong && found == Finiteness::not_a_number))
    inherited = {.is_wrong = true,
                 .origin = NonFinite{.position = node.position,
                                     .primitive = std::string(node.primitive->name),
                                     .is_backward = node.pass > Pass::forward}};
  taints_[key_of(id, micro_batch)] = *inherited;
}

std::optional<NonFinite> NonFiniteTracer::origin_of(TensorId id, int micro_batch) const {
  const auto taint = taints_.find(key_of(id, micro_batch));
  return taint == taints_.end() ? std::nullopt : taint->second.origin;
}

}  // namespace baton
