#include "baton/engine/backends/gpu/lowering/rules.h"

#include "baton/engine/primitives/ops.h"

namespace baton::gpu {

Replacement own_expansion(const KernelRequest& node, bool in_bf16) {
  Attributes attributes = node.attributes;
  attributes.set(kBf16, int64_t{in_bf16});
  return loop_of(find_primitive(node.primitive), {node.inputs, attributes});
}

Value stored_as(const Value& x, DType dtype) {
  return dtype == DType::bf16 ? x.builder().add("ToBf16", {x})[0] : x;
}

Value as_float(const Value& x) { return x.dtype() == DType::bf16 ? x.builder().add("FromBf16", {x})[0] : x; }

Value rounded_if(bool rounds, const Value& x) { return rounds ? as_float(stored_as(x, DType::bf16)) : x; }

Attributes described(Attributes attributes, const KernelRequest& node, const std::string& how) {
  const Primitive& primitive = find_primitive(node.primitive == kAffine.name ? "MatMul" : node.primitive);
  attributes.erase(kBf16);
  attributes.set(kLabel, fmt::format("{} ({})", primitive.name, how));
  attributes.set("operations",
                 static_cast<float>(primitive.cost({node.inputs, node.attributes}, node.outputs[0])));
  return attributes;
}

Ints Taps::offsets(int64_t tap) const {
  Ints offsets(window_.kernel.size() + 2);
  for (size_t axis = window_.kernel.size(); axis-- > 0;) {
    offsets[axis + 1] = (tap % window_.kernel[axis] * window_.dilations[axis]) - window_.pads_begin[axis];
    tap /= window_.kernel[axis];
  }
  return offsets;
}

Ints Taps::strides() const {
  Ints strides = window_.strides;
  strides.insert(strides.begin(), 1);
  strides.push_back(1);
  return strides;
}

Value Taps::read(const Value& x, int64_t tap, float fill, std::optional<int64_t> channel) const {
  Ints shift = offsets(tap);
  shift.back() = channel.value_or(0);
  return add_own(kShift, {x},
                 {{"multiply", strides()},
                  {"shift", shift},
                  {"divide", Ints(shift.size(), 1)},
                  {"fill", fill},
                  {"repeats", int64_t{1}}},
                 {{x.dtype(), window_.output_shape(channel ? 1 : x.dim(-1))}})[0];
}

Value Taps::spread(const Value& y, int64_t tap, float fill) const {
  Ints shift = offsets(tap);
  for (int64_t& offset : shift) offset = -offset;
  Shape shape = window_.input;
  shape.insert(shape.begin(), window_.samples);
  shape.push_back(y.dim(-1));
  return add_own(kShift, {y},
                 {{"multiply", Ints(shift.size(), 1)},
                  {"shift", shift},
                  {"divide", strides()},
                  {"fill", fill},
                  {"repeats", int64_t{1}}},
                 {{y.dtype(), shape}})[0];
}

}  // namespace baton::gpu
