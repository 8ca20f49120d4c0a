// The rules that replace one node by others. What a rule gives is lowered in turn.
#pragma once

#include "baton/engine/backends/gpu/lowering/lowering.h"
#include "baton/engine/backends/gpu/lowering/own_primitives.h"
#include "baton/engine/graph/loop.h"

namespace baton::gpu {

/// A loop of one turn, or nothing to keep the node. It may have more outputs than the node. Those are saved
/// for the rule of the node's gradient, which gets them as further inputs.
using Replacement = std::optional<Loop>;
using Rule = Replacement (*)(const KernelRequest& node, const Target& target);
using Rules = std::map<std::string_view, Rule>;

Rules product_rules();
Rules convolution_rules();
Rules pooling_rules();
Rules normalization_rules();
Rules attention_rules();

inline Replacement replace_by(const KernelRequest& node, const std::function<Values(const Values&)>& expand) {
  return expanded({node.inputs, {}},
                  [&](const Values& in, const Attributes& /*none*/) { return expand(in); });
}

/// The primitive's own expansion, with its products in bf16 or not.
Replacement own_expansion(const KernelRequest& node, bool in_bf16);

/// Whether the node's products round their factors to bf16. Those of a quantised weight do, since that is
/// still finer than the bytes to which a CPU rounds them.
inline bool is_in_bf16(const KernelRequest& node, const Target& target) {
  return node.attributes.flag(kBf16) ||
         (target.device.features().has_tensor_cores && target.library_products &&
          (target.is_all_bf16 || node.attributes.flag(kInteger)));
}

/// A tensor of float32 as that type, and back.
Value stored_as(const Value& x, DType dtype);
Value as_float(const Value& x);
Value rounded_if(bool rounds, const Value& x);

/// For profiles: the label of a node that stands for this one, and the operations that it does.
Attributes described(Attributes attributes, const KernelRequest& node, const std::string& how);

/// The element-wise work on one tap of a Window.
class Taps {
 public:
  /// More would not fit a thread's registers.
  static constexpr int64_t kMost = 49;

  explicit Taps(Window window) : window_(std::move(window)) {}

  /// For each output position, what the tap reads of x there: all channels, or only one.
  Value read(const Value& x, int64_t tap, float fill, std::optional<int64_t> channel = {}) const;
  /// For each input position, the value of y at the output position whose tap reads it.
  Value spread(const Value& y, int64_t tap, float fill) const;

 private:
  /// By axis, with zeros for the samples and the channels.
  Ints offsets(int64_t tap) const;
  Ints strides() const;

  Window window_;
};

}  // namespace baton::gpu
