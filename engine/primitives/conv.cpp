// Convolution and its two gradients. Activations are channels-last; weights are laid out as in PyTorch,
// [filters, channels / groups, kernel...]. Attributes: those of Window, `groups`, and `input_shape` for the
// input gradient.
#include "baton/engine/graph/loop.h"
#include "baton/engine/primitives/families.h"
#include "baton/engine/primitives/ops.h"
#include "baton/engine/primitives/window.h"

namespace baton {
namespace {

Shape weight_shape(const Window& window, int64_t filters, const Attributes& attributes) {
  const int64_t groups = attributes.integer("groups");
  if (groups < 1 || filters < 1 || window.channels % groups != 0 || filters % groups != 0) {
    throw error(Code::shape, "{} groups do not divide {} input channels and {} filters", groups,
                window.channels, filters);
  }
  Shape shape = window.kernel;
  shape.insert(shape.begin(), {filters, window.channels / groups});
  return shape;
}

Shape conv_output(const Shape& input, const Shape& weights, const Attributes& attributes) {
  const Window window(input, attributes);
  const int64_t filters = weights.empty() ? 0 : weights[0];
  if (const Shape expected = weight_shape(window, filters, attributes); weights != expected) {
    throw error(Code::shape, "the weights are {}, but an input with {} channels needs {}", to_string(weights),
                window.channels, to_string(expected));
  }
  return window.output_shape(filters);
}

// Inputs: x, weights, optionally bias.
Types infer_conv(const Signature& node) {
  node.require_floats();
  const Shape output = conv_output(node.shape(0), node.shape(1), node.attributes);
  if (node.inputs.size() == 3 && node.shape(2) != Shape{output.back()}) {
    throw error(Code::shape, "the bias is {}, but there are {} filters", to_string(node.shape(2)),
                output.back());
  }
  return {{DType::f32, output}};
}

// Inputs: the output's gradient, weights.
Types infer_input_gradient(const Signature& node) {
  node.require_floats();
  const Shape& input = node.attributes.ints("input_shape");
  if (conv_output(input, node.shape(1), node.attributes) != node.shape(0)) {
    throw error(Code::shape, "weights of {} do not lead from {} to {}, with channels last",
                to_string(node.shape(1)), to_string(node.shape(0)), to_string(input));
  }
  return {{DType::f32, input}};
}

// Inputs: the output's gradient, x.
Types infer_weight_gradient(const Signature& node) {
  node.require_floats();
  const Window window(node.shape(1), node.attributes);
  BATON_CHECK(!node.shape(0).empty() && node.shape(0) == window.output_shape(node.shape(0).back()));
  return {{DType::f32, weight_shape(window, node.shape(0).back(), node.attributes)}};
}

Values conv_gradient(const Backward& b) {
  Builder& builder = b.gradient.builder();
  Attributes attributes = b.attributes;
  attributes.set("input_shape", b.in[0].shape());
  return {builder.add("ConvInputGrad", {b.gradient, b.in[1]}, attributes)[0],
          builder.add("ConvWeightGrad", {b.gradient, b.in[0]}, b.attributes)[0], b.gradient};
}

// For a transposed convolution, whose forward pass is ConvInputGrad.
Values transposed_gradient(const Backward& b) {
  Builder& builder = b.gradient.builder();
  return {builder.add("Conv", {b.gradient, b.in[1]}, b.attributes)[0],
          builder.add("ConvWeightGrad", {b.in[0], b.gradient}, b.attributes)[0]};
}

// Inputs: those of ConvWeightGrad, with a further first axis. The first output has that axis too.
Loop weight_gradient_of_each(const Signature& node) {
  LoopBuilder loop(node, false);
  const Value errors = loop.input(0, Loop::Access::turn);
  const Value x = loop.input(1, Loop::Access::turn);
  const Value gradient = x.builder().add("ConvWeightGrad", {errors, x}, node.attributes)[0];
  return loop.finish({gradient}, gradient);
}

double conv_operations(const Shape& output, const Shape& weights) {
  return 2 * static_cast<double>(element_count(output)) * static_cast<double>(element_count(weights)) /
         static_cast<double>(weights[0]);
}

}  // namespace

std::vector<Primitive> conv_primitives() {
  using S = const Signature&;
  using T = const TensorType&;
  return {
      {"Conv", 2, 3, infer_conv, conv_gradient,
       [](S node, T out) { return conv_operations(out.shape, node.shape(1)); }},
      {"ConvInputGrad", 2, 2, infer_input_gradient, transposed_gradient,
       [](S node, T) { return conv_operations(node.shape(0), node.shape(1)); }},
      {"ConvWeightGrad", 2, 2, infer_weight_gradient, nullptr,
       [](S node, T out) { return conv_operations(node.shape(0), out.shape); }},
      loop_primitive<weight_gradient_of_each>("ConvWeightGradOfEach", 2, 2),
  };
}

}  // namespace baton
