// Primitives that do the work of several: layer and RMS normalisation, rotary positions, and a sum of
// products. The back end `cpu` has a kernel for each. Any other runs the expansion that defines it here.
#include "baton/engine/graph/loop.h"
#include "baton/engine/primitives/families.h"
#include "baton/engine/primitives/ops.h"

namespace baton {
namespace {

// LayerNorm: x [rows, length], scale [length], optionally bias [length] -> y. Attributes: `epsilon`, and
// `centres`, without which it is RMS normalisation. The gradient finds each row's moments again.
Types infer_layer_norm(const Signature& node) {
  node.require_floats();
  BATON_CHECK(node.shape(0).size() == 2 && node.inputs[0].elements() > 0);
  BATON_CHECK(node.shape(1) == Shape{node.shape(0)[1]} && node.inputs.back() == node.inputs[1]);
  return {node.inputs[0]};
}

// gradient, x, scale -> the gradients of x, scale and bias.
Types infer_layer_norm_gradient(const Signature& node) {
  BATON_CHECK(node.inputs[0] == infer_layer_norm({{node.inputs[1], node.inputs[2]}, node.attributes})[0]);
  return {node.inputs[0], node.inputs[2], node.inputs[2]};
}

struct Normalized {
  Normalized(const Value& x, const Attributes& attributes) {
    const Value centred = attributes.flag("centres") ? x - ops::mean(x, {1}) : x;
    inverse = 1 / ops::sqrt(ops::mean(centred * centred, {1}) + attributes.real("epsilon"));
    values = centred * inverse;
  }

  Value values;
  Value inverse;
};

Values expand_layer_norm(const Values& in, const Attributes& attributes) {
  const Value scaled = Normalized(in[0], attributes).values * in[1];
  return {in.size() == 3 ? scaled + in[2] : scaled};
}

Values expand_layer_norm_gradient(const Values& in, const Attributes& attributes) {
  const Normalized x(in[1], attributes);
  const Value scaled = in[0] * in[2];
  Value kept = scaled - (x.values * ops::mean(scaled * x.values, {1}));
  if (attributes.flag("centres")) kept = kept - ops::mean(scaled, {1});
  return {kept * x.inverse, ops::reshape(ops::sum(in[0] * x.values, {0}), in[2].shape()),
          ops::sum_to(in[0], in[2].shape())};
}

Values layer_norm_gradient(const Backward& b) {
  return b.gradient.builder().add("LayerNormGrad", {b.gradient, b.in[0], b.in[1]}, b.attributes);
}

// Rotary: x, cosines, sines -> x * cosines + turned(x) * sines. The tables broadcast over all but the last
// axis. With the attribute `backward`, it is the transposed map.
Types infer_rotary(const Signature& node) {
  node.require_floats();
  const Shape& x = node.shape(0);
  BATON_CHECK(!x.empty() && x.back() > 0 && x.back() % 2 == 0);
  for (const Shape& table : {node.shape(1), node.shape(2)})
    BATON_CHECK(!table.empty() && table.back() == x.back() && ops::broadcast_shapes(x, table) == x);
  return {node.inputs[0]};
}

/// The halves of the last axis change places, and the one that comes first changes its sign.
Value turned(const Value& x) {
  const int64_t half = x.dim(-1) / 2;
  return ops::concat({-ops::narrow(x, -1, half, half), ops::narrow(x, -1, 0, half)}, -1);
}

Values expand_rotary(const Values& in, const Attributes& attributes) {
  const Value straight = in[0] * in[1];
  return {attributes.flag("backward") ? straight - turned(in[0] * in[2])
                                      : straight + (turned(in[0]) * in[2])};
}

Values rotary_gradient(const Backward& b) {
  BATON_CHECK(!b.attributes.flag("backward"));
  return {b.gradient.builder().add("Rotary", {b.gradient, b.in[1], b.in[2]}, {{"backward", int64_t{1}}})[0],
          b.gradient * b.in[0], b.gradient * turned(b.in[0])};
}

// SumOfProducts: ReduceSum of the product of two tensors of one shape, which is never stored.
Types infer_sum_of_products(const Signature& node) {
  node.require_floats();
  BATON_CHECK(node.inputs[0] == node.inputs[1]);
  return find_primitive("ReduceSum").infer(node);
}

Values expand_sum_of_products(const Values& in, const Attributes& attributes) {
  return in[0].builder().add("ReduceSum", {in[0] * in[1]}, attributes);
}

Values sum_of_products_gradient(const Backward& b) { return {b.gradient * b.in[1], b.gradient * b.in[0]}; }

}  // namespace

std::vector<Primitive> fused_primitives() {
  return {
      {"LayerNorm", 2, 3, infer_layer_norm, layer_norm_gradient, nullptr, expansion<expand_layer_norm>},
      {"LayerNormGrad", 3, 3, infer_layer_norm_gradient, nullptr, nullptr,
       expansion<expand_layer_norm_gradient>},
      {"Rotary", 3, 3, infer_rotary, rotary_gradient, nullptr, expansion<expand_rotary>},
      {"SumOfProducts", 2, 2, infer_sum_of_products, sum_of_products_gradient, nullptr,
       expansion<expand_sum_of_products>},
  };
}

Value ops::layer_norm(const Value& x, const Values& scale_and_bias, float epsilon, bool centres) {
  const int64_t length = scale_and_bias.at(0).elements();
  Values inputs = {reshape(x, {x.elements() / length, length})};
  for (const Value& vector : scale_and_bias) inputs.push_back(reshape(vector, {length}));
  return reshape(
      x.builder().add("LayerNorm", inputs, {{"epsilon", epsilon}, {"centres", int64_t{centres}}})[0],
      x.shape());
}

}  // namespace baton
