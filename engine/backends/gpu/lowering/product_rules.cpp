// Rules for matrix products, and for the loss that has one within it.
#include "baton/engine/backends/gpu/lowering/rules.h"
#include "baton/engine/backends/gpu/lowering/tiled_products.h"
#include "baton/engine/primitives/ops.h"

namespace baton::gpu {
namespace {

/// One row is bound by reading the weights. As a sum of products it reads them in their stored type.
Replacement row_by_weights(const KernelRequest& node, bool rounds) {
  return replace_by(node, [&](const Values& in) -> Values {
    const Value row = rounded_if(rounds, ops::reshape(in[0], {in[0].elements()}));
    return {ops::reshape(ops::sum(in[1] * row, {1}), node.outputs[0].shape)};
  });
}

/// Under `train.precision: bf16`, activations and their gradients are stored in bf16, as PyTorch's autocast
/// has them. A weight's gradient, whose first factor is transposed, stays in float32, and so does what is too
/// small to matter.
DType result_type(const KernelRequest& node) {
  constexpr int64_t kFewestElements = 1 << 12;
  const bool stays_wide = node.attributes.flag("transpose_a") || node.attributes.flag(kWideResult) ||
                          node.outputs[0].elements() < kFewestElements;
  return node.attributes.flag(kBf16) && !stays_wide ? DType::bf16 : DType::f32;
}

Replacement library_product(const KernelRequest& node, const Target& target, bool in_bf16,
                            Epilogue epilogue) {
  if (!target.library_products) return std::nullopt;
  Attributes attributes = node.attributes;
  attributes.set("epilogue", static_cast<int64_t>(epilogue));
  const DType factors = in_bf16 ? DType::bf16 : DType::f32;
  const TensorType result{result_type(node), node.outputs[0].shape};
  const LibraryPlan* plan = target.device.plan(
      library_call_of({kLibraryProduct.name, attributes, {{factors, node.inputs[0].shape}}, {result}}));
  if (plan == nullptr) return std::nullopt;
  return replace_by(node, [&](const Values& in) -> Values {
    Values operands = {stored_as(in[0], factors), stored_as(in[1], factors)};
    if (in.size() > 2) operands.push_back(stored_as(in[2], result.dtype));
    return {
        as_float(add_own(kLibraryProduct, operands, described(attributes, node, plan->name), {result})[0])};
  });
}

bool is_one_row(const KernelRequest& node, const Target& target) {
  const Product product = product_of(node);
  return target.fuses && product.batch == 1 && product.rows == 1 && product.transpose_b &&
         node.inputs[1].shape.size() == 2;
}

Replacement lower_product(const KernelRequest& node, const Target& target) {
  if (is_one_row(node, target)) return row_by_weights(node, node.attributes.flag(kBf16));
  // An outer product would be no faster in bf16.
  const bool in_bf16 =
      node.attributes.flag(kBf16) || (is_in_bf16(node, target) && product_of(node).depth > 1);
  if (in_bf16) {
    if (Replacement found = library_product(node, target, true, Epilogue::none)) return found;
  }
  if (node.attributes.flag(kBf16)) return own_expansion(node, true);
  if (goes_in_tiles(node, target)) return tiled_product(node);
  if (target.device.plan(blas_call(product_of(node))) == nullptr) {
    target.notices.insert(fmt::format("multiplying {} by {} with a slow kernel, because cuBLAS refuses it",
                                      to_string(node.inputs[0].shape), to_string(node.inputs[1].shape)));
  }
  return std::nullopt;
}

Replacement lower_affine(const KernelRequest& node, const Target& target) {
  const bool has_relu = node.attributes.flag("relu");
  const bool has_products = node.inputs[0].elements() > 0 && !is_one_row(node, target);
  const Epilogue epilogue = has_relu ? Epilogue::bias_and_relu : Epilogue::bias;
  if (has_products && (is_in_bf16(node, target) || !goes_in_tiles(node, target))) {
    if (Replacement found = library_product(node, target, is_in_bf16(node, target), epilogue)) return found;
  }
  return replace_by(node, [&](const Values& in) -> Values {
    const Value sum = in[0].builder().add("MatMul", {in[0], in[1]}, node.attributes)[0] + in[2];
    return {has_relu ? ops::map("Relu", {sum}) : sum};
  });
}

/// The same primitive on a few rows at a time, so that the logits never exist whole.
Replacement head_in_chunks(const KernelRequest& node, int64_t chunk) {
  return replace_by(node, [&](const Values& in) {
    const int64_t rows = in[0].dim(0);
    std::vector<Values> parts(node.outputs.size());
    for (int64_t first = 0; first < rows; first += chunk) {
      Values some = in;
      for (size_t input = 0; input < in.size(); ++input) {
        const bool is_weight = input == 1;
        if (!is_weight) some[input] = ops::narrow(in[input], 0, first, std::min(chunk, rows - first));
      }
      const Values results = in[0].builder().add(node.primitive, some, node.attributes);
      for (size_t output = 0; output < parts.size(); ++output) parts[output].push_back(results[output]);
    }
    Values whole;
    for (const Values& part : parts) {
      const bool is_of_weight = node.primitive == "HeadClassesWeightGrad";
      whole.push_back(is_of_weight ? ops::add_all(part) : ops::concat(part, 0));
    }
    return whole;
  });
}

/// How many rows or classes to take at a time, with that many of the other.
int64_t chunk_beside(int64_t others, int64_t most_logits) {
  return static_cast<int64_t>(
      std::bit_floor(static_cast<uint64_t>(std::max<int64_t>(1, most_logits / others))));
}

// It goes by classes, so that each chunk gives rows of the result and no part of a sum.
Replacement lower_head_weight_gradient(const KernelRequest& node, const Target& target) {
  const int64_t chunk = chunk_beside(node.inputs[0].shape[0], target.device.features().most_logits);
  const Attributes precision = {{kBf16, int64_t{is_in_bf16(node, target)}}, {kWideResult, int64_t{1}}};
  const auto product = [&](const Value& a, const Value& b, const char* transposed) {
    Attributes attributes = precision;
    attributes.set(transposed, int64_t{1});
    return a.builder().add("MatMul", {a, b}, attributes)[0];
  };
  return replace_by(node, [&](const Values& in) -> Values {
    const auto column = [](const Value& x) { return ops::along(x, 0, 2); };
    const auto number = [&](int64_t value) {
      return in[0].builder().constant(Tensor::integers({}, {value}));
    };
    const Value is_ignored = ops::equal(column(in[2]), number(node.attributes.integer("ignore")));
    Values parts;
    for (int64_t first = 0; first < in[1].dim(0); first += chunk) {
      const int64_t classes = std::min(chunk, in[1].dim(0) - first);
      const Value shares =
          ops::exp(product(in[0], ops::narrow(in[1], 0, first, classes), "transpose_b") - column(in[3]));
      const Value is_own =
          ops::equal(column(in[2]) - number(first), ops::integers(in[0].builder(), ops::count_to(classes)));
      const Value of_logits = (shares - ops::cast(is_own, DType::f32)) * column(in[4]);
      parts.push_back(
          product(ops::where(is_ignored, ops::scalar(shares, 0), of_logits), in[0], "transpose_a"));
    }
    return {ops::concat(parts, 0)};
  });
}

Replacement lower_head(const KernelRequest& node, const Target& target) {
  const int64_t chunk = chunk_beside(node.inputs[1].shape[0], target.device.features().most_logits);
  if (node.inputs[0].shape[0] > chunk) return head_in_chunks(node, chunk);
  Replacement plain = own_expansion(node, is_in_bf16(node, target));
  for (Node& inner : plain->body.nodes) {
    if (inner.primitive->name == "MatMul") inner.attributes.set(kWideResult, int64_t{1});
  }
  return plain;
}

}  // namespace

Rules product_rules() {
  return {{"MatMul", lower_product},
          {kAffine.name, lower_affine},
          {"HeadLoss", lower_head},
          {"HeadScores", lower_head},
          {"HeadTop", lower_head},
          {"HeadClasses", lower_head},
          {"HeadClassesGrad", lower_head},
          {"HeadClassesWeightGrad", lower_head},
          {"HeadWeightGrad", lower_head_weight_gradient}};
}

}  // namespace baton::gpu
