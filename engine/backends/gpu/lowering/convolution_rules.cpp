// Rules for convolutions. A pointwise one is a product. One whose filters read few values, such as a
// depthwise one, is element-wise work on its taps, which fuses with its neighbours. The library takes the
// rest.
#include "baton/engine/backends/gpu/lowering/rules.h"
#include "baton/engine/backends/gpu/lowering/tiled_products.h"
#include "baton/engine/primitives/ops.h"

namespace baton::gpu {
namespace {

using Direction = ConvolutionShape::Direction;

Replacement bias_apart(const KernelRequest& node) {
  return replace_by(node, [&](const Values& in) -> Values {
    return {in[0].builder().add("Conv", {in[0], in[1]}, node.attributes)[0] + in[2]};
  });
}

Replacement as_product(const KernelRequest& node, const Product& product) {
  return replace_by(node, [&](const Values& in) -> Values {
    const auto matrix = [](const Value& x, int64_t rows, int64_t columns, bool is_transposed) {
      return ops::reshape(x, is_transposed ? Shape{columns, rows} : Shape{rows, columns});
    };
    const Values factors = {matrix(in[0], product.rows, product.depth, product.transpose_a),
                            matrix(in[1], product.depth, product.columns, product.transpose_b)};
    const Attributes attributes = {{"transpose_a", int64_t{product.transpose_a}},
                                   {"transpose_b", int64_t{product.transpose_b}},
                                   {kBf16, int64_t{node.attributes.flag(kBf16)}},
                                   {kWideResult, int64_t{node.attributes.flag(kWideResult)}}};
    return {ops::reshape(in[0].builder().add("MatMul", factors, attributes)[0], node.outputs[0].shape)};
  });
}

/// A term is one of the values that a filter reads: a channel and a tap.
class ByTerms {
 public:
  ByTerms(const ConvolutionShape& shape, bool rounds) : shape_(shape), taps_(shape.window), rounds_(rounds) {}

  Value convolve(const Value& values, const Value& weights) const {
    const Value x = rounded_if(rounds_, values);
    // With the filters last, neighbouring threads read neighbouring weights.
    const Value turned =
        rounded_if(rounds_, ops::swap_last(ops::reshape(weights, {shape_.filters, shape_.patch()})));
    const Value rows = add_own(kKeep, {turned}, {}, {turned.type()})[0];
    Value sum;
    for (int64_t term = 0; term < shape_.patch(); ++term) {
      const Value read =
          shape_.direction == Direction::forward ? read_term(x, term) : taps_.spread(x, term, 0);
      const Value weight = ops::reshape(ops::narrow(rows, 0, term, 1), {shape_.filters});
      sum = sum ? add_own(kMulAdd, {read, weight, sum}, {}, {sum.type()})[0] : read * weight;
    }
    return sum;
  }

  /// [filters, patch].
  Value weight_gradient(const Value& gradient, const Value& values) const {
    const Value g = rounded_if(rounds_, gradient);
    const Value x = rounded_if(rounds_, values);
    Ints positions = ops::axes_from(g, 0);
    positions.pop_back();
    Values sums;
    for (int64_t term = 0; term < shape_.patch(); ++term)
      sums.push_back(ops::reshape(ops::sum(g * read_term(x, term), positions), {shape_.filters, 1}));
    return ops::concat(sums, 1);
  }

 private:
  Value read_term(const Value& x, int64_t term) const {
    if (shape_.is_depthwise()) return taps_.read(x, term, 0);
    return taps_.read(x, term % shape_.window.taps(), 0, term / shape_.window.taps());
  }

  const ConvolutionShape& shape_;
  Taps taps_;
  bool rounds_;
};

bool goes_by_terms(const ConvolutionShape& shape) {
  // A first layer has so few channels that the library's tiles would be mostly empty.
  constexpr int64_t kMostDenseTerms = 27;
  if (shape.is_depthwise()) return shape.patch() <= Taps::kMost;
  return shape.groups == 1 && shape.direction != Direction::to_input && shape.patch() <= kMostDenseTerms;
}

Replacement by_terms(const KernelRequest& node, const ConvolutionShape& shape) {
  const ByTerms terms(shape, node.attributes.flag(kBf16));
  return replace_by(node, [&](const Values& in) -> Values {
    if (shape.direction != Direction::to_weights) return {terms.convolve(in[0], in[1])};
    return {ops::reshape(terms.weight_gradient(in[0], in[1]), node.outputs[0].shape)};
  });
}

Replacement by_library(const KernelRequest& node, const ConvolutionShape& shape, const Target& target,
                       DType dtype) {
  const LibraryPlan* plan =
      target.library_convolutions ? target.device.plan(LibraryConvolution(shape, dtype)) : nullptr;
  if (plan == nullptr) return std::nullopt;
  Attributes attributes = described(node.attributes, node, plan->name);
  attributes.set("of", std::string(node.primitive));
  return replace_by(node, [&](const Values& in) -> Values {
    TensorType result{dtype, node.outputs[0].shape};
    const bool gives_weights = shape.direction == Direction::to_weights;
    if (gives_weights) std::rotate(result.shape.begin() + 1, result.shape.begin() + 2, result.shape.end());
    const Value second = gives_weights ? in[1] : ops::move_axis(in[1], 1, -1);
    const Value y = as_float(add_own(kLibraryConvolution, {stored_as(in[0], dtype), stored_as(second, dtype)},
                                     attributes, {result})[0]);
    return {gives_weights ? ops::move_axis(y, -1, 1) : y};
  });
}

Replacement lower_convolution(const KernelRequest& node, const Target& target) {
  const ConvolutionShape shape(node);
  if (shape.has_bias) return bias_apart(node);
  if (const std::optional<Product> product = shape.as_product()) return as_product(node, *product);
  if (target.fuses && goes_by_terms(shape)) return by_terms(node, shape);
  if (is_in_bf16(node, target)) {
    if (Replacement found = by_library(node, shape, target, DType::bf16)) return found;
  }
  if (node.attributes.flag(kBf16)) return own_expansion(node, true);
  if (Replacement found = tiled_convolution(node, shape, target)) return found;
  if (Replacement found = by_library(node, shape, target, DType::f32)) return found;
  if (target.library_convolutions) {
    target.notices.insert(
        fmt::format("computing {} of {} and {} with a slow kernel, because cuDNN refuses it", node.primitive,
                    to_string(node.inputs[0].shape), to_string(node.inputs[1].shape)));
  }
  return std::nullopt;
}

}  // namespace

Rules convolution_rules() {
  return {{"Conv", lower_convolution},
          {"ConvInputGrad", lower_convolution},
          {"ConvWeightGrad", lower_convolution}};
}

}  // namespace baton::gpu
