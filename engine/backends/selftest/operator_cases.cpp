#include "baton/engine/backends/selftest/operator_cases.h"

#include <algorithm>
#include <tuple>
#include "baton/engine/backends/selftest/case_list.h"
#include "baton/engine/formats/narrow_weights.h"
#include "baton/engine/primitives/boxes.h"
#include "baton/engine/primitives/ops.h"

namespace baton {
namespace {

void add_elementwise(CaseList& cases) {
  for (const char* name :
       {"Neg",    "Exp", "Tanh",  "Sigmoid", "Relu", "Gelu", "GeluTanh", "Silu", "HardSwish", "RoundToBf16",
        "ToBf16", "Erf", "Floor", "Round",   "Sin",  "Cos",  "Atan",     "Sinh", "Cosh",      "Asinh"})
    cases.add(name, {cases.floats({7, 45}, -4, 4)});
  for (const char* name : {"Sqrt", "Log", "Log1p", "Tan", "Asin", "Acos", "Atanh"})
    cases.add(name, {cases.floats({300}, 0.05, 0.9)});
  cases.add("Acosh", {cases.floats({300}, 1.1, 5)});
  for (const char* name : {"Add", "Sub", "Mul", "Div", "Max", "Min", "Equal", "Less"}) {
    cases.add(name, {cases.whole({3, 1, 37}, 1, 9, DType::f32), cases.whole({5, 1}, 1, 9, DType::f32)});
    cases.add(name, {cases.whole({4, 9}, -9, 9), cases.whole({9}, -3, 3)});
  }
  for (const char* name : {"Pow", "Fmod"})
    cases.add(name, {cases.floats({9, 31}, 0.5, 3), cases.floats({31}, 0.5, 2)});
  for (const DType from : {DType::f32, DType::i64, DType::u8}) {
    cases.add("Where", {cases.whole({6, 1}, 0, 2, DType::boolean), cases.whole({6, 7}, 0, 99, from),
                        cases.whole({}, 0, 99, from)});
    for (int64_t to = 0; to <= static_cast<int64_t>(DType::boolean); ++to)
      cases.add("Cast", {cases.whole({40}, 0, 5, from)}, {{"to", to}});
  }
  cases.add("SwiGlu", {cases.floats({7, 45}, -4, 4), cases.floats({7, 45})});
  cases.add("FromBf16", {cases.whole({90}, 0, 64, DType::u8).reinterpreted({DType::bf16, {45}})});
  cases.add("Clip", {cases.floats({99})}, {{"low", -0.3F}, {"high", 0.6F}});
  cases.add("Dropout", {cases.floats({6, 57})}, {{"probability", 0.3F}, {"name", std::string("mask")}});
  cases.add("AddNoise", {cases.floats({6, 57})}, {{"std", 0.5F}, {"name", std::string("noise")}});
  cases.add("Accumulate", {cases.floats({99})}, {{"decay", 0.9F}, {"count", int64_t{5}}});
  cases.add("Collect", {cases.floats({99})}, {{"count", int64_t{1}}});
  cases.add("PackBits", {cases.whole({7, 45}, 0, 2, DType::boolean)});
  for (const int64_t keeps : {0, 1})
    cases.add("Masked", {cases.floats({7, 45}), cases.whole({40}, 0, 256, DType::u8)}, {{"keeps", keeps}});
}

void add_layouts(CaseList& cases) {
  for (const DType dtype : {DType::f32, DType::i64, DType::u8}) {
    const auto values = [&](const Shape& shape) { return cases.whole(shape, 0, 50, dtype); };
    cases.add("Reshape", {values({6, 5})}, {{"shape", Ints{3, 10}}});
    cases.add("StopGradient", {values({7})});
    cases.add("Transpose", {values({3, 4, 19, 18})}, {{"order", Ints{0, 2, 3, 1}}});
    cases.add("Transpose", {values({2, 3, 4, 5})}, {{"order", Ints{2, 0, 3, 1}}});
    cases.add("Expand", {values({3, 1, 5})}, {{"shape", Ints{2, 3, 4, 5}}});
    cases.add("Slice", {values({6, 9, 4})},
              {{"starts", Ints{1, 8, 0}}, {"steps", Ints{2, -3, 1}}, {"shape", Ints{3, 3, 4}}});
    cases.add("Concat", {values({3, 2, 5}), values({3, 0, 5}), values({3, 4, 5})}, {{"axis", int64_t{1}}});
    cases.add("Gather", {values({2, 9, 5}), cases.whole({3, 6}, -9, 9)}, {{"axis", int64_t{1}}});
    for (const int64_t flag : {0, 1}) {
      cases.add("ArgSort", {values({4, 70})}, {{"descending", flag}});
      cases.add("ArgMax", {values({3, 70, 4})}, {{"begin", int64_t{1}}, {"end", int64_t{2}}, {"last", flag}});
    }
  }
  cases.add("Gather", {cases.floats({1100, 64}), cases.whole({90}, 0, 1100)}, {{"axis", int64_t{0}}});
}

void add_reductions(CaseList& cases) {
  for (const Shape& shape : {Shape{5, 7, 1}, Shape{3, 9, 35}, Shape{1, 700, 6}, Shape{2, 2100, 1}}) {
    const Attributes middle = {{"begin", int64_t{1}}, {"end", int64_t{2}}, {"reverse", shape[0] % 2}};
    for (const char* name : {"ReduceSum", "ReduceMax", "ReduceMin", "ReduceProd", "CumSum"}) {
      cases.add(name, {cases.floats(shape, 0.98, 1.02)}, middle);
      cases.add(name, {cases.whole(shape, -5, 6)}, middle);
    }
  }
  for (const Shape& shape : {Shape{3, 9, 35}, Shape{1, 70, 6}, Shape{2, 50, 1}})
    cases.add("SumOfProducts", {cases.floats(shape), cases.floats(shape)},
              {{"begin", int64_t{1}}, {"end", int64_t{2}}});
  for (const Shape& shape : {Shape{9, 5}, Shape{4, 13, 11, 20}, Shape{1200, 1}}) {
    cases.add("BatchNorm",
              {cases.floats(shape, 2, 4), cases.floats({shape.back()}), cases.floats({shape.back()})},
              {{"epsilon", 1e-5F}});
  }
  for (const Shape& shape : {Shape{9, 5}, Shape{6, 130}}) {
    cases.add("Standardize", {cases.floats(shape)}, {{"epsilon", 1e-5F}});
    const Shape row = {shape[1]};
    cases.add("LayerNorm", {cases.floats(shape, 1, 3), cases.floats(row), cases.floats(row)},
              {{"epsilon", 1e-5F}, {"centres", int64_t{1}}});
    cases.add("LayerNorm", {cases.floats(shape), cases.floats(row)}, {{"epsilon", 1e-5F}});
    for (const char* name : {"Softmax", "LogSoftmax"}) cases.add(name, {cases.floats(shape, -9, 9)});
    for (const float smoothing : {0.0F, 0.1F}) {
      cases.add("CrossEntropy", {cases.floats(shape, -5, 5), cases.whole({shape[0]}, -1, 5)},
                {{"ignore", int64_t{-1}}, {"smoothing", smoothing}});
    }
  }
}

void add_products(CaseList& cases) {
  for (const int64_t a : {0, 1}) {
    for (const int64_t b : {0, 1}) {
      const Attributes flags = {{"transpose_a", a}, {"transpose_b", b}};
      cases.add("MatMul",
                {cases.floats(a == 1 ? Shape{40, 33} : Shape{33, 40}),
                 cases.floats(b == 1 ? Shape{70, 40} : Shape{40, 70})},
                flags);
      cases.add("MatMul",
                {cases.floats(a == 1 ? Shape{3, 7, 5} : Shape{3, 5, 7}),
                 cases.floats(b == 1 ? Shape{3, 9, 7} : Shape{3, 7, 9})},
                flags);
    }
  }
  cases.add("MatMul", {cases.floats({3, 0}), cases.floats({0, 4})});
  for (const int64_t is_bf16 : {0, 1})
    cases.add("MatMul", {cases.floats({7, 300}), cases.floats({300, 18})}, {{kBf16, is_bf16}});
}

struct Slide {
  /// With channels last.
  Shape input;
  int64_t filters;
  int64_t groups;
  Ints kernel, strides, dilations, pads;
};

void add_windows(CaseList& cases) {
  for (const Slide& slide :
       std::vector<Slide>{{{3, 11, 8, 16}, 16, 1, {3, 3}, {1, 1}, {1, 1}, {1, 1, 1, 1}},
                          {{3, 10, 9, 1}, 8, 1, {3, 3}, {1, 1}, {1, 1}, {1, 1, 1, 1}},
                          {{2, 11, 12, 6}, 10, 2, {3, 2}, {2, 3}, {2, 1}, {1, 0, 1, 0}},
                          {{3, 7, 6, 20}, 20, 20, {3, 3}, {2, 1}, {1, 1}, {1, 1, 1, 1}},
                          {{2, 5, 6, 17}, 9, 1, {1, 1}, {1, 1}, {1, 1}, {0, 0, 0, 0}},
                          {{2, 7, 7, 4}, 6, 2, {2, 3}, {1, 2}, {1, 1}, {0, 1, 1, 2}},
                          {{2, 20, 5}, 7, 1, {4}, {3}, {1}, {2, 2}},
                          {{2, 5, 6, 4, 3}, 4, 1, {2, 3, 2}, {1, 2, 1}, {2, 1, 1}, {0, 1, 1, 0, 1, 0}}}) {
    Attributes window = {{"kernel", slide.kernel},
                         {"strides", slide.strides},
                         {"dilations", slide.dilations},
                         {"pads", slide.pads},
                         {"groups", slide.groups}};
    Shape weights = slide.kernel;
    weights.insert(weights.begin(), {slide.filters, slide.input.back() / slide.groups});
    cases.add("Conv", {cases.floats(slide.input), cases.floats(weights), cases.floats({slide.filters})},
              window);
    Attributes rounding = window;
    rounding.set(kBf16, int64_t{1});
    if (slide.groups > 1) cases.add("Conv", {cases.floats(slide.input), cases.floats(weights)}, rounding);
    window.set("ceil", slide.groups - 1);
    window.set("count_padding", slide.filters % 4);
    cases.add("MaxPool", {cases.whole(slide.input, -4, 5, DType::f32)}, window);
    cases.add("AveragePool", {cases.floats(slide.input)}, window);
  }
}

void add_recurrences(CaseList& cases) {
  Attributes cell = {
      {"cell", "LSTM"}, {"activation_0", "Sigmoid"}, {"activation_1", "Tanh"}, {"activation_2", "Tanh"}};
  cases.add("Recurrence", {cases.floats({5, 3, 28}), cases.floats({3, 14}), cases.floats({28, 7})}, cell);
  cell.set("cell", "GRU");
  cell.set("reverse", int64_t{1});
  cases.add("Recurrence",
            {cases.floats({5, 3, 21}), cases.floats({3, 7}), cases.floats({14, 7}), cases.floats({7, 7}),
             cases.whole({5, 3, 1}, 0, 2, DType::boolean)},
            cell);
  cell.set("linear_before_reset", int64_t{1});
  cases.add("Recurrence",
            {cases.floats({5, 3, 28}), cases.floats({3, 7}), cases.floats({21, 7}),
             cases.whole({5, 3, 1}, 0, 2, DType::boolean)},
            cell);
}

void add_attention(CaseList& cases) {
  // Four heads ask, and two answer.
  const auto inputs = [&](const Tensors& masks) {
    Tensors all = {cases.floats({2, 7, 4, 6}), cases.floats({2, 19, 2, 6}), cases.floats({2, 19, 2, 5})};
    all.insert(all.end(), masks.begin(), masks.end());
    return all;
  };
  cases.add("Attention", inputs({}), {{"scale", 0.7F}, {"causal", int64_t{1}}});
  cases.add("Attention",
            inputs({cases.floats({1, 4, 7, 19}), cases.whole({2, 1, 1, 19}, 0, 2, DType::boolean)}),
            {{"scale", 0.7F}, {"fill", -1e30F}, {"probability", 0.2F}, {"name", std::string("mask")}});
  cases.add("Rotary", {cases.floats({2, 7, 3, 10}), cases.floats({7, 1, 10}), cases.floats({7, 1, 10})});
}

// Long sums are divided by their shapes, and where is part of the arithmetic. These have each such division.
void add_long_sums(CaseList& cases) {
  for (const int64_t is_bf16 : {0, 1}) {
    cases.add("MatMul", {cases.floats({4200, 5}), cases.floats({5, 3})}, {{kBf16, is_bf16}});
    // Grouped heads, and several blocks of queries that each see other keys.
    cases.add("Attention",
              {cases.floats({1, 270, 2, 4}), cases.floats({1, 270, 1, 4}), cases.floats({1, 270, 1, 3})},
              {{"scale", 0.7F}, {"causal", int64_t{1}}, {kBf16, is_bf16}});
  }
  // Winograd's form with several parts, and with several squares, blocks and sizes of tile; then bands of a
  // depthwise convolution and of one of few channels, and a strided one whose windows are folded back in
  // several blocks.
  for (const auto& [input, filters, groups, stride] :
       std::vector<std::tuple<Shape, int64_t, int64_t, int64_t>>{{{5, 32, 32, 16}, 16, 1, 1},
                                                                 {{2, 27, 26, 80}, 16, 1, 1},
                                                                 {{3, 50, 50, 16}, 16, 16, 1},
                                                                 {{1, 34, 33, 2}, 16, 1, 1},
                                                                 {{1, 23, 23, 30}, 4, 1, 2}}) {
    cases.add("Conv", {cases.floats(input), cases.floats({filters, input.back() / groups, 3, 3})},
              {{"kernel", Ints{3, 3}},
               {"strides", Ints{stride, stride}},
               {"dilations", Ints{1, 1}},
               {"pads", Ints{1, 1, 1, 1}},
               {"groups", groups}});
  }
  const Shape tall = {1700, 20};
  cases.add("BatchNorm", {cases.floats(tall, 2, 4), cases.floats({20}), cases.floats({20})},
            {{"epsilon", 1e-5F}});
  cases.add("LayerNorm", {cases.floats(tall, 1, 3), cases.floats({20}), cases.floats({20})},
            {{"epsilon", 1e-5F}, {"centres", int64_t{1}}});
  cases.add("ReduceSum", {cases.floats(tall)}, {{"begin", int64_t{0}}, {"end", int64_t{1}}});
}

void add_language_models(CaseList& cases) {
  // Three chunks of classes, and a row that does not count.
  const Tensors head = {cases.floats({5, 12}), cases.floats({2100, 12}),
                        Tensor::integers({5}, {7, -100, 2099, 1024, 7})};
  cases.add("HeadLoss", head, {{"ignore", int64_t{-100}}});
  cases.add("HeadScores", head, {{"ignore", int64_t{-100}}, {"top", int64_t{1000}}});
  const Tensor positions = Tensor::integers({2}, {17, 18});
  cases.add("WriteCache", {cases.floats({20, 2, 6}), cases.floats({2, 2, 6}), positions});
  cases.add("CachedAttention",
            {cases.floats({2, 4, 18}), cases.floats({20, 2, 18}), cases.floats({20, 2, 18}), positions},
            {{"scale", 0.7F}, {"window", int64_t{18}}});
  for (const int64_t transposes : {0, 1}) {
    cases.add("MatMul", {cases.floats({1, 70}), cases.floats({70, 70})},
              {{kRowByRow, int64_t{1}}, {"transpose_b", transposes}});
  }
}

void add_stored_weights(CaseList& cases) {
  cases.add("Widen", {cases.whole({90}, 0, 100, DType::u8).reinterpreted({DType::f16, {45}})});
  for (const DType dtype : {DType::q8, DType::q4})
    cases.add("Widen", {quantized_view(cases.floats({5, 28}), dtype).moved_to(nullptr)});
}

void add_boxes(CaseList& cases) {
  constexpr int64_t kWidth = 3 + kPriorTail;
  const std::vector<float> priors = prior_boxes({4, 4, {0.3, 0.5}, {1, 2}});
  const int64_t count = std::ssize(priors) / 4;
  const Tensor scores = cases.floats({2, count, kWidth}, -2, 2);
  for (int64_t row = 0; row < 2 * count; ++row)
    std::copy_n(&priors[4 * (row % count)], 4, &scores.values<float>()[((row + 1) * kWidth) - 4]);
  const Tensor boxes =
      Tensor::floats({2, 2, kBoxWidth}, {0, 0, 0.11F, 0.13F, 0.47F, 0.52F, 1,  0,  0.43F, 0.31F, 0.93F, 0.89F,
                                         1, 0, 0.21F, 0.17F, 0.59F, 0.67F, -1, -1, -1,    -1,    -1,    -1});
  cases.add("MultiboxTarget", {scores, boxes}, {{"overlap", 0.5F}, {"negatives", 3.0F}});
  cases.add("MultiboxDetection", {scores},
            {{"most", int64_t{20}}, {"least_score", 0.3F}, {"overlap", 0.45F}});
}

void add_teaching(CaseList& cases) {
  // Three chunks of classes, of which the last ten only pad the weight, and a row that does not count.
  Attributes listing = {{"ignore", int64_t{1}}, {"classes", int64_t{2090}}, {"top", int64_t{3}}};
  Tensors head = {cases.floats({5, 12}), cases.floats({2100, 12}), Tensor::integers({5}, {0, 1, 0, 0, 0})};
  cases.add("HeadTop", head, listing);
  head.push_back(Tensor::integers({5, 2}, {7, 2089, 0, 0, 1024, 1023, 5, 6, 2048, 0}));
  listing.set("trains", int64_t{1});
  cases.add("HeadClasses", head, listing);
}

void add_privacy(CaseList& cases) {
  cases.add("ConvWeightGradOfEach", {cases.floats({3, 1, 5, 6, 4}), cases.floats({3, 1, 5, 6, 2})},
            {{"kernel", Ints{3, 3}},
             {"strides", Ints{1, 1}},
             {"dilations", Ints{1, 1}},
             {"pads", Ints{1, 1, 1, 1}},
             {"groups", int64_t{1}}});
}

}  // namespace

std::vector<OperatorCase> operator_cases() {
  CaseList cases;
  for (const auto family :
       {add_elementwise, add_layouts, add_reductions, add_products, add_windows, add_boxes, add_recurrences,
        add_attention, add_long_sums, add_language_models, add_stored_weights, add_teaching, add_privacy})
    family(cases);
  return std::move(cases.all);
}

}  // namespace baton
