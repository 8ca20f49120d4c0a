#include "baton/engine/backends/selftest/case_list.h"
#include "baton/engine/formats/narrow_weights.h"
#include "baton/engine/primitives/ops.h"

namespace baton {
namespace {

Value node_of(std::string_view primitive, const Values& inputs, const Attributes& attributes = {}) {
  return inputs[0].builder().add(primitive, inputs, attributes)[0];
}

Attributes square_window(int64_t kernel, int64_t stride, int64_t groups, bool in_bf16 = false) {
  return {{"kernel", Ints(2, kernel)},   {"strides", Ints(2, stride)}, {"dilations", Ints(2, 1)},
          {"pads", Ints(4, kernel / 2)}, {"groups", groups},           {kBf16, int64_t{in_bf16}}};
}

// The activations are smooth, since rounding would switch a ReLU now and then.
void add_convolution_blocks(CaseList& cases) {
  for (const auto& [kernel, stride] : {std::pair<int64_t, int64_t>{3, 1}, {5, 2}}) {
    const Attributes window = square_window(kernel, stride, 24);
    cases.add(
        {cases.floats({4, 15, 14, 24}), cases.floats({24, 1, kernel, kernel}), cases.floats({24}),
         cases.floats({24})},
        true, [&](const Values& in) {
          const Value filtered = node_of("Conv", {ops::map("Tanh", {in[0]}), in[1]}, window);
          return ops::map("Silu", {node_of("BatchNorm", {filtered, in[2], in[3]}, {{"epsilon", 1e-5F}})});
        });
  }
  for (const int64_t channels : {3, 16}) {
    cases.add("Conv", {cases.floats({2, 9, 9, channels}), cases.floats({16, channels, 3, 3})},
              square_window(3, 2, 1, true));
  }
  cases.add("Conv", {cases.floats({2, 9, 9, 3}), cases.floats({8, 3, 3, 3})}, square_window(3, 1, 1));
}

void add_dense_blocks(CaseList& cases) {
  // Whole numbers, so that no rounding decides the ReLU.
  const auto whole = [&](const Shape& shape) { return cases.whole(shape, -3, 4, DType::f32); };
  for (const int64_t in_bf16 : {0, 1}) {
    for (const bool has_relu : {false, true}) {
      cases.add({whole({72, 16}), whole({64, 16}), whole({64})}, true, [&](const Values& in) {
        const Value sum =
            node_of("MatMul", {in[0], in[1]}, {{"transpose_b", int64_t{1}}, {kBf16, in_bf16}}) + in[2];
        return has_relu ? ops::map("Relu", {sum}) : sum;
      });
    }
  }
  // No tiled kernel takes this depth, so float32 meets the library's epilogue too.
  cases.add({whole({72, 18}), whole({64, 18}), whole({64})}, true, [](const Values& in) {
    return ops::map("Relu", {node_of("MatMul", {in[0], in[1]}, {{"transpose_b", int64_t{1}}}) + in[2]});
  });
  // The result is narrow only where a product reads it, and bf16 has no 2.7.
  cases.add({whole({72, 16}), whole({64, 16}), whole({64, 8})}, true, [](const Values& in) {
    const Value hidden =
        node_of("MatMul", {in[0], in[1]}, {{"transpose_b", int64_t{1}}, {kBf16, int64_t{1}}});
    return node_of("MatMul", {ops::clip(hidden, -2.7F, 2.71F), in[2]}, {{kBf16, int64_t{1}}});
  });
  for (const int64_t length : {576, 9000}) {
    cases.add({cases.floats({3, length}), cases.floats({3, length}), cases.floats({length})}, true,
              [](const Values& in) {
                return ops::layer_norm(ops::dropout(in[0], 0.25F, "mask") + in[1], {in[2]}, 1e-5F, true);
              });
  }
  cases.add("CrossEntropy", {cases.floats({3, 9001}, -5, 5), cases.whole({3}, 0, 9001)},
            {{"ignore", int64_t{-1}}, {"smoothing", 0.0F}});
  cases.add("ArgMax", {cases.whole({3, 700}, 0, 200, DType::f32)},
            {{"begin", int64_t{1}}, {"end", int64_t{2}}});
  cases.add("ReduceSum", {cases.floats({70000}, 0, 1)}, {{"begin", int64_t{0}}, {"end", int64_t{1}}});
}

void add_language_blocks(CaseList& cases) {
  for (const int64_t in_bf16 : {0, 1}) {
    cases.add("Attention",
              {cases.floats({2, 70, 2, 64}), cases.floats({2, 70, 1, 64}), cases.floats({2, 70, 1, 64})},
              {{"scale", 0.125F}, {"causal", int64_t{1}}, {kBf16, in_bf16}});
  }
  for (const int64_t in_bf16 : {0, 1}) {
    cases.add("Attention",
              {cases.floats({1, 20, 1, 128}), cases.floats({1, 40, 1, 128}), cases.floats({1, 40, 1, 80})},
              {{"scale", 0.1F}, {kBf16, in_bf16}});
  }
  // Embeddings with several bands of columns, and with more rows than teams.
  cases.add("Gather", {cases.floats({9, 130}), cases.whole({40}, 0, 9)}, {{"axis", int64_t{0}}});
  cases.add("Gather", {cases.floats({4200, 2}), cases.whole({150}, 4090, 4200)}, {{"axis", int64_t{0}}});
  for (const DType dtype : {DType::q8, DType::q4}) {
    const Tensor weights = quantized_view(cases.floats({10, 96}), dtype).moved_to(nullptr);
    cases.add({weights, cases.floats({1, 96})}, false,
              [](const Values& in) { return ops::matmul(in[1], ops::swap_last(node_of("Widen", {in[0]}))); });
    cases.add({weights, cases.whole({7}, 0, 10)}, false,
              [](const Values& in) { return ops::gather(node_of("Widen", {in[0]}), in[1], 0); });
  }
}

}  // namespace

std::vector<OperatorCase> compound_cases() {
  CaseList cases;
  for (const auto family : {add_convolution_blocks, add_dense_blocks, add_language_blocks}) family(cases);
  return std::move(cases.all);
}

}  // namespace baton
