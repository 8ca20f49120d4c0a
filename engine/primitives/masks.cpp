// Masks of one bit for each value. Of n bytes, byte b holds the values b, n + b, 2n + b and so on, from its
// lowest bit up. Neighbouring values then lie in neighbouring bytes, which lets the kernels be vectorised.
#include "baton/engine/primitives/families.h"

namespace baton {
namespace {

TensorType bits_for(const TensorType& values) { return {DType::u8, {ceil_div(values.elements(), 8)}}; }

Types infer_pack_bits(const Signature& node) {
  BATON_CHECK(node.inputs[0].dtype == DType::boolean);
  return {bits_for(node.inputs[0])};
}

// Inputs: x, bits. It gives x where the bit equals `keeps`, and 0 elsewhere.
Types infer_masked(const Signature& node) {
  BATON_CHECK(node.inputs[0].dtype == DType::f32 && node.inputs[1] == bits_for(node.inputs[0]));
  return {node.inputs[0]};
}

}  // namespace

std::vector<Primitive> mask_primitives() {
  return {{"PackBits", 1, 1, infer_pack_bits}, {"Masked", 2, 2, infer_masked}};
}

}  // namespace baton
