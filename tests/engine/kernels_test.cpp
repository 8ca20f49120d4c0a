// The tuned convolutions and products against plain loops, for each instruction set that this processor runs.
#include <cmath>
#include "baton/engine/backends/cpu/convolution.h"
#include "baton/engine/backends/cpu/products.h"
#include "baton/engine/backends/cpu/simd.h"
#include "baton/engine/backends/cpu/taps.h"
#include "baton/engine/graph/primitive.h"
#include "baton/engine/memory/arena.h"
#include "support/checks.h"

namespace baton::test {

namespace {

std::vector<const cpu::Routines*> runnable_routines() {
  std::vector<const cpu::Routines*> all = {&cpu::kBaselineRoutines};
#ifdef __x86_64__
  if (cpu::isa() >= cpu::Isa::avx2) all.push_back(&cpu::kAvx2Routines);
  if (cpu::isa() >= cpu::Isa::avx512) all.push_back(&cpu::kAvx512Routines);
#endif
  return all;
}

/// Also expects each element to be announced once, and only when it is final.
Tensor run(const Kernel& kernel, const std::vector<Tensor>& inputs, const TensorType& type) {
  const Tensor out = Tensor::floats(type.shape, std::vector<float>(type.elements(), NAN));
  const Tensor announced = Tensor::zeros(type);
  const std::function<void(int64_t, int64_t)> followers = [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) announced.values<float>()[i] += out.values<float>()[i];
  };
  std::vector<std::byte*> places;
  for (const Tensor& input : inputs) places.push_back(input.data());
  std::byte* result = out.data();
  Arena scratch;
  scratch.reserve(kernel.scratch_bytes);
  kernel.run({places, {&result, 1}, scratch.data(), {}, &followers});
  EXPECT_TRUE(!kernel.announces || is_close(announced, out, 0));
  return out;
}

/// The error may be this share of the values' root mean square.
void expect_right(const std::string& primitive, const Attributes& attributes,
                  const std::vector<Tensor>& inputs, const std::vector<double>& expected, double share) {
  KernelRequest request{primitive, attributes};
  for (const Tensor& input : inputs) request.inputs.push_back(input.type());
  request.outputs = find_primitive(primitive).infer({request.inputs, attributes});
  const cpu::KernelFactory factory =
      (primitive == "MatMul" ? cpu::matmul_kernels() : cpu::conv_kernels()).at(primitive);
  double squares = 0;
  for (const double value : expected) squares += value * value / static_cast<double>(expected.size());
  const auto expect_near = [&](const Tensor& actual) {
    double worst = 0;
    const std::span<const float> values = actual.values<float>();
    for (size_t i = 0; i < values.size() && !std::isnan(worst); ++i)
      worst = std::max(std::abs(values[i] - expected.at(i)), worst);
    EXPECT_LE(worst, share * std::sqrt(squares)) << primitive;
  };
  cpu::ThreadPool one(1);
  cpu::ThreadPool three(3);
  for (const cpu::Routines* routines : runnable_routines()) {
    const Tensor alone =
        run(factory(request, {&one, routines, routines->eigen_gemm}), inputs, request.outputs[0]);
    expect_near(alone);
    EXPECT_TRUE(same_bits({{primitive, run(factory(request, {&three, routines, routines->eigen_gemm}), inputs,
                                           request.outputs[0])}},
                          {{primitive, alone}}));
  }
  const auto best = make_backend("auto", 2);
  expect_near(run(best->prepare(request), inputs, request.outputs[0]));
}

struct ConvolutionCase {
  const char* name;
  Shape input;
  int64_t filters;
  int64_t kernel;
  Ints pads;
  int64_t stride = 1;
  int64_t groups = 1;
  int64_t dilation = 1;
};

void PrintTo(const ConvolutionCase& known, std::ostream* out) { *out << known.name; }

class Convolutions : public ::testing::TestWithParam<ConvolutionCase> {};

TEST_P(Convolutions, MatchPlainLoopsWithTheSameBitsOnAnyNumberOfThreads) {
  const auto& [name, input, filters, kernel, pads, stride, groups, dilation] = GetParam();
  const size_t rank = input.size() - 2;
  const Attributes attributes = {{"kernel", Ints(rank, kernel)},
                                 {"strides", Ints(rank, stride)},
                                 {"dilations", Ints(rank, dilation)},
                                 {"pads", pads},
                                 {"groups", groups},
                                 {"input_shape", input}};
  const Window window(input, attributes);
  const cpu::Taps taps(window);
  const int64_t depth = window.channels / groups;
  Shape weight_shape(rank, kernel);
  weight_shape.insert(weight_shape.begin(), {filters, depth});
  const Tensor x = random_floats(input, "x");
  const Tensor w = random_floats(weight_shape, "w");
  const Tensor bias = random_floats({filters}, "bias");
  const Tensor g = random_floats(window.output_shape(filters), "g");
  const std::array<std::span<const float>, 3> values = {x.values<float>(), w.values<float>(),
                                                        g.values<float>()};
  std::vector<double> y(g.elements());
  std::vector<double> to_x(x.elements());
  std::vector<double> to_w(w.elements());
  for (int64_t out = 0; out < std::ssize(y); ++out) {
    const int64_t filter = out % filters;
    const int64_t row = out / filters;
    y[out] = bias.at(filter);
    for (int64_t tap = 0; tap < taps.count; ++tap) {
      const int64_t position = taps.at(row % taps.output_positions)[tap];
      const int64_t first =
          (((row / taps.output_positions * taps.input_positions) + position) * window.channels) +
          (filter / (filters / groups) * depth);
      for (int64_t channel = 0; position >= 0 && channel < depth; ++channel) {
        const int64_t weight = (((filter * depth) + channel) * taps.count) + tap;
        y[out] += double{values[0][first + channel]} * values[1][weight];
        to_x[first + channel] += double{values[2][out]} * values[1][weight];
        to_w[weight] += double{values[2][out]} * values[0][first + channel];
      }
    }
  }
  const double share = std::string_view(name).starts_with("winograd") ? 6e-5 : 1e-5;
  expect_right("Conv", attributes, {x, w, bias}, y, share);
  expect_right("ConvInputGrad", attributes, {g, w}, to_x, share);
  expect_right("ConvWeightGrad", attributes, {g, x}, to_w, share);
}

INSTANTIATE_TEST_SUITE_P(
    Kernels, Convolutions,
    ::testing::Values(ConvolutionCase{"winograd", {5, 28, 28, 16}, 32, 3, {1, 1, 1, 1}},
                      ConvolutionCase{"winograd_ragged", {7, 7, 15, 48}, 16, 3, {1, 1, 1, 1}},
                      ConvolutionCase{"winograd_uneven_padding", {3, 13, 18, 16}, 80, 3, {0, 3, 1, 0}},
                      ConvolutionCase{"pointwise", {6, 15, 15, 24}, 70, 1, {0, 0, 0, 0}},
                      ConvolutionCase{"pointwise_strided", {4, 9, 9, 20}, 33, 1, {0, 0, 0, 0}, 2},
                      ConvolutionCase{"depthwise", {3, 21, 20, 83}, 83, 3, {1, 1, 1, 1}, 1, 83},
                      ConvolutionCase{"depthwise_strided", {6, 9, 8, 18}, 18, 5, {2, 2, 2, 2}, 2, 18},
                      ConvolutionCase{"picture", {2, 31, 33, 3}, 21, 7, {3, 3, 3, 3}, 2},
                      ConvolutionCase{"strided", {6, 14, 14, 32}, 64, 3, {1, 1, 1, 1}, 2},
                      ConvolutionCase{"grouped_dilated", {3, 17, 16, 21}, 39, 3, {2, 1, 0, 2}, 1, 3, 2},
                      ConvolutionCase{"sequence", {2, 401, 5}, 130, 4, {1, 2}, 3},
                      ConvolutionCase{"volume", {2, 5, 6, 7, 4}, 8, 2, {1, 0, 1, 0, 1, 0}, 1, 4}),
    [](const auto& test) { return test.param.name; });

TEST(Kernels, ProductsOfEveryShapeAndTranspositionMatchPlainLoops) {
  for (const auto& [batch, rows, columns, depth] : std::vector<std::array<int64_t, 4>>{{1, 1, 1, 1},
                                                                                       {9, 49, 49, 32},
                                                                                       {1, 13, 700, 300},
                                                                                       {1, 801, 67, 90},
                                                                                       {1, 27, 150, 2100},
                                                                                       {2, 5, 17, 3}}) {
    const Tensor a = random_floats({batch, rows, depth}, "a");
    const Tensor b = random_floats({batch, depth, columns}, "b");
    const std::span<const float> left = a.values<float>();
    const std::span<const float> right = b.values<float>();
    for (const int64_t flags : {0, 1, 2, 3}) {
      SCOPED_TRACE(fmt::format("{} x {} x {}, transpositions {}", rows, columns, depth, flags));
      const bool swaps_a = flags % 2 == 1;
      const bool swaps_b = flags > 1;
      std::vector<double> expected(batch * rows * columns);
      for (int64_t at = 0; at < std::ssize(expected); ++at) {
        const int64_t item = at / columns / rows;
        const int64_t row = at / columns % rows;
        for (int64_t k = 0; k < depth; ++k)
          expected[at] +=
              double{left[(item * rows * depth) + (swaps_a ? (k * rows) + row : (row * depth) + k)]} *
              right[(item * depth * columns) +
                    (swaps_b ? (at % columns * depth) + k : (k * columns) + (at % columns))];
      }
      expect_right("MatMul", {{"transpose_a", int64_t{swaps_a}}, {"transpose_b", int64_t{swaps_b}}},
                   {swaps_a ? a.reinterpreted({DType::f32, {batch, depth, rows}}) : a,
                    swaps_b ? b.reinterpreted({DType::f32, {batch, columns, depth}}) : b},
                   expected, 1e-5);
    }
  }
}

// The sizes end within a tile, a panel, a block and a slab, and the few rows make threads share columns.
TEST(PackedProducts, HaveTheBitsOfTheDirectOnesOnAnyNumberOfThreads) {
  for (const auto& [rows, columns, depth] : {std::array<int64_t, 3>{151, 77, 1100}, {7, 1091, 49}}) {
    const std::vector<Tensor> inputs = {random_floats({rows * depth}, "a"),
                                        random_floats({depth * columns}, "b"),
                                        random_floats({columns}, "bias")};
    for (const cpu::Routines* routines : runnable_routines()) {
      for (const int flags : {0, 1, 2, 3}) {
        const Product product{1, rows, columns, depth, flags % 2 == 1, flags > 1};
        const Tensor direct({DType::f32, {rows, columns}});
        for (int64_t row = 0; row < rows; ++row) direct.rows(row, 1).assign(inputs[2].reshaped({1, columns}));
        routines->direct_gemm(
            {.rows = rows,
             .columns = columns,
             .depth = depth,
             .a = {inputs[0].values<float>().data(), product.transpose_a ? rows : depth, product.transpose_a},
             .b = {inputs[1].values<float>().data(), product.transpose_b ? depth : columns,
                   product.transpose_b},
             .out = direct.values<float>().data(),
             .out_stride = columns,
             .accumulate = true});
        cpu::ThreadPool pool(1 + flags);
        const Kernel packed = cpu::packed_product(product, {&pool, routines, routines->eigen_gemm});
        EXPECT_TRUE(same_bits({{"product", run(packed, inputs, direct.type())}}, {{"product", direct}}));
      }
    }
  }
}

}  // namespace

}  // namespace baton::test
