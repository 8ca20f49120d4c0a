// Max and average pooling over channels-last tensors. Attributes: those of Window, and for the average
// `count_padding` and, in its gradient, `input_shape`.
#include "baton/engine/primitives/families.h"
#include "baton/engine/primitives/window.h"

namespace baton {
namespace {

Shape pooled(const Shape& input, const Attributes& attributes) {
  const Window window(input, attributes);
  return window.output_shape(window.channels);
}

Types infer_pool(const Signature& node) {
  node.require_floats();
  return {{DType::f32, pooled(node.shape(0), node.attributes)}};
}

// Inputs: the output's gradient, x, the output.
Types infer_max_gradient(const Signature& node) {
  node.require_floats();
  BATON_CHECK(node.shape(0) == pooled(node.shape(1), node.attributes) && node.shape(0) == node.shape(2));
  return {node.inputs[1]};
}

Types infer_average_gradient(const Signature& node) {
  node.require_floats();
  const Shape& input = node.attributes.ints("input_shape");
  BATON_CHECK(node.shape(0) == pooled(input, node.attributes));
  return {{DType::f32, input}};
}

Values max_gradient(const Backward& b) {
  return b.gradient.builder().add("MaxPoolGrad", {b.gradient, b.in[0], b.out[0]}, b.attributes);
}

Values average_gradient(const Backward& b) {
  Attributes attributes = b.attributes;
  attributes.set("input_shape", b.in[0].shape());
  return b.gradient.builder().add("AveragePoolGrad", {b.gradient}, attributes);
}

}  // namespace

std::vector<Primitive> pool_primitives() {
  return {
      {"MaxPool", 1, 1, infer_pool, max_gradient},
      {"MaxPoolGrad", 3, 3, infer_max_gradient},
      {"AveragePool", 1, 1, infer_pool, average_gradient},
      {"AveragePoolGrad", 1, 1, infer_average_gradient},
  };
}

}  // namespace baton
