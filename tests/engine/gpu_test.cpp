// The GPU back end: its kernels on the host, its arguments for BLAS, and a real GPU if there is one.
#include <cmath>
#include "baton/engine/backends/selftest/backend_check.h"
#include "baton/engine/backends/selftest/path_cases.h"
#include "baton/engine/formats/narrow_floats.h"
#include "baton/engine/graph/primitive.h"
#include "baton/engine/runtime/criterion.h"
#include "baton/engine/runtime/module.h"
#include "support/simulated_gpu.h"

// Fortran's BLAS, which is column-major as cuBLAS is. The last two are the lengths of the first two.
extern "C" void sgemm_(const char*, const char*, const int*, const int*, const int*, const float*,  // NOLINT
                       const float*, const int*, const float*, const int*, const float*, float*, const int*,
                       size_t, size_t);

namespace baton::test {
namespace {

using ::testing::Contains;
using ::testing::IsEmpty;
using ::testing::Key;

void expect_right(const std::string& name, const std::string& reference) {
  const BackendCheck check = check_backend(*make_backend(name, 1), *make_backend(reference, 1));
  EXPECT_THAT(check.failures, IsEmpty()) << name;
  EXPECT_EQ(check.fatal, "") << name;
  EXPECT_THAT(check.wrong_paths, IsEmpty()) << name;
  EXPECT_GT(check.kernels, std::ssize(all_primitives()));
}

TensorMap trained(const std::string& backend, const TensorMap& from = {}) {
  const Shape shape = {6, 3, 9, 9};
  Module module(
      layers_model(
          R"([{type: conv, filters: 8, kernel: 3, bias: no}, batch_norm, gelu, {type: conv, filters: 8, kernel: 3, groups: 8},
                     dropout, {type: max_pool, kernel: 2}, flatten, layer_norm, {type: dense, units: 4}])",
          shape),
      {.backend = backend, .optimizer = {.momentum = 0.9}});
  if (!from.empty()) module.restore(from);
  Criterion criterion("cross_entropy");
  const std::string output = module.model().outputs[0];
  for (int step = 0; step < 4; ++step) {
    const Tensor scores = module.forward({{"input", random_floats(shape)}}).at(output);
    module.backward({{output, criterion.evaluate(scores, random_labels({6}, 4)).error}});
    module.update(0.01);
  }
  return module.save();
}

TEST(OperatorCases, UseEveryPrimitive) {
  std::set<std::string_view> unused;
  for (const Primitive& primitive : all_primitives()) unused.insert(primitive.name);
  for (const OperatorCase& given : operator_cases()) {
    for (const Node& node : given.graph.nodes) unused.erase(node.primitive->name);
  }
  EXPECT_THAT(unused, IsEmpty());
}

TEST(GpuOnTheHost, AgreesWithEachOfTheCpusBackEndsOnTheOperatorCases) {
  for (const std::string& reference : backend_names()) expect_right("simulated", reference);
}

TEST(GpuOnTheHost, AWrongProductIsNamedByTheCheck) {
  const BackendCheck check =
      check_backend(*SimulatedGpu({.multiplies_wrongly = true}).backend, *make_backend("eigen", 1));
  EXPECT_THAT(check.failures,
              AllOf(::testing::Contains(Key("MatMul")), ::testing::Not(::testing::Contains(Key("Add")))));
}

TEST(GpuOnTheHost, AWrongFastPathIsLeftOutAndTheOthersStay) {
  const SimulatedGpu gpu({.convolves_wrongly = true});
  const auto reference = make_backend("eigen", 1);
  const BackendCheck check = check_backend(*gpu.backend, *reference);
  EXPECT_THAT(check.failures, IsEmpty());
  EXPECT_THAT(check.wrong_paths,
              ::testing::ElementsAre(::testing::Pair("cuDNN's convolutions", HasSubstr("(Conv)"))));
  EXPECT_NO_THROW(PathCases(compound_cases(), *reference).check(*gpu.backend));
}

TEST(GpuOnTheHost, WhatTheLibrariesRefuseGoesToPlainKernelsAndIsReported) {
  const SimulatedGpu gpu({.refuses = true});
  EXPECT_NO_THROW(PathCases(compound_cases(), *make_backend("eigen", 1)).check(*gpu.backend));
  EXPECT_THAT(gpu.backend->take_notices(),
              AllOf(Contains(HasSubstr(
                        "Conv of [2, 9, 9, 3] and [8, 3, 3, 3] with a slow kernel, because cuDNN refuses")),
                    Contains(HasSubstr("because cuBLAS refuses")),
                    Contains(HasSubstr("starting its kernels one by one"))));
  EXPECT_THAT(gpu.backend->take_notices(), IsEmpty());
}

TEST(GpuOnTheHost, ACompilerThatFailsCostsOnlySpeed) {
  const SimulatedGpu gpu({.compiler = "false"});
  const PathCases cases(compound_cases(), *make_backend("eigen", 1));
  EXPECT_NO_THROW(cases.check_form(gpu.backend->lower(cases.graph(), {}), *gpu.backend));
  EXPECT_THAT(gpu.backend->take_notices(),
              Contains(HasSubstr("using plain kernels, which are slow, because false fails")));
  EXPECT_THAT(error_of([&] { cases.check(*gpu.backend); }), HasSubstr("false fails"))
      << "the check must not pass kernels that it has not run";
}

TEST(GpuOnTheHost, TrainingMovesToTheCpuAndBack) {
  EXPECT_TRUE(is_close(trained("simulated", trained("eigen", trained("simulated"))),
                       trained("eigen", trained("eigen", trained("eigen"))), 1e-4));
}

TEST(GpuOnTheHost, AnIndexOutOfRangeIsTheSameErrorAsOnTheCpu) {
  const auto refusal = [](const std::string& backend) {
    const Tensor tokens = Tensor::integers({1, 2}, {3, 7});
    const Model model =
        build_model(*std::make_unique<Setting>(yaml("[{type: embedding, vocabulary: 7, units: 2}]")),
                    {{{"input", tokens.type()}}});
    return error_of([&] { Module(model, {.backend = backend}).forward({{"input", tokens}}); });
  };
  EXPECT_THAT(refusal("eigen"), HasSubstr("7"));
  EXPECT_EQ(refusal("simulated"), refusal("eigen"));
}

TEST(BlasArguments, GiveTheRowMajorProductInAColumnMajorBlas) {
  for (int turns = 0; turns < 4; ++turns) {
    for (const auto& [rows, columns, depth] : {std::array<int64_t, 3>{2, 5, 7}, {6, 1, 3}, {1, 4, 1}}) {
      const Product product{3, rows, columns, depth, turns % 2 == 1, turns / 2 == 1};
      const Tensor first = random_floats({3, rows * depth}, "first");
      const Tensor second = random_floats({3, depth * columns}, "second");
      const Tensor actual = Tensor::zeros({DType::f32, {3, rows, columns}});
      const gpu::BlasCall call = gpu::blas_call(product);
      const std::vector<int> sizes = {int(call.m),   int(call.n),   int(call.k),
                                      int(call.lda), int(call.ldb), int(call.ldc)};
      const std::array factors = {1.0F, 0.0F};
      for (int64_t item = 0; item < call.batch; ++item) {
        sgemm_(call.transpose_a ? "T" : "N", call.transpose_b ? "T" : "N", &sizes[0], &sizes[1], &sizes[2],
               &factors[0], &second.values<float>()[item * call.stride_a()], &sizes[3],
               &first.values<float>()[item * call.stride_b()], &sizes[4], &factors[1],
               &actual.values<float>()[item * call.stride_c()], &sizes[5], 1, 1);
      }
      for (int64_t at = 0; at < actual.elements(); ++at) {
        const int64_t item = at / (rows * columns);
        const int64_t row = at / columns % rows;
        const int64_t column = at % columns;
        double sum = 0;
        for (int64_t i = 0; i < depth; ++i) {
          sum +=
              first.at((item * rows * depth) + (product.transpose_a ? (i * rows) + row : (row * depth) + i)) *
              second.at((item * depth * columns) +
                        (product.transpose_b ? (column * depth) + i : (i * columns) + column));
        }
        ASSERT_NEAR(actual.at(at), sum, 1e-5) << turns << " " << at;
      }
    }
  }
}

/// Each finite value comes back, and what lies between two goes to the nearer, or on a tie to the even one.
void expect_rounding(uint16_t (*narrow)(float), float (*widen)(uint16_t), uint16_t infinity) {
  for (uint16_t bits = 0; bits + 1 < infinity; ++bits) {
    const auto middle = static_cast<float>((double{widen(bits)} + widen(bits + 1)) / 2);
    ASSERT_EQ(narrow(widen(bits)), bits);
    ASSERT_EQ(narrow(-widen(bits)), bits | 0x8000U);
    ASSERT_EQ(narrow(std::nextafter(middle, 0.0F)), bits);
    ASSERT_EQ(narrow(middle), bits + (bits % 2));
    ASSERT_EQ(narrow(std::nextafter(middle, INFINITY)), bits + 1);
  }
  EXPECT_EQ(narrow(std::numeric_limits<float>::max()), infinity);
  EXPECT_EQ(widen(narrow(-INFINITY)), -INFINITY);
  EXPECT_TRUE(std::isnan(widen(narrow(NAN))));
}

TEST(NarrowFloats, RoundToTheNearestAndTiesToEven) {
  expect_rounding(to_fp16, from_fp16, 0x7c00);
  expect_rounding(to_bf16, from_bf16, 0x7f80);
  EXPECT_EQ(from_fp16(1), 0x1p-24F);
  EXPECT_EQ(from_fp16(0x3c01), 1 + 0x1p-10F);
  EXPECT_EQ(from_fp16(0x7bff), 65504);
  EXPECT_EQ(to_fp16(65520), 0x7c00);
}

TEST(RealGpu, PassesTheOperatorCasesAndRepeatsItsBits) {
  if (!why_no_gpu().empty()) GTEST_SKIP() << why_no_gpu();
  for (const std::string& name : gpu_backend_names()) {
    expect_right(name, "eigen");
    EXPECT_TRUE(same_bits(trained(name), trained(name))) << name;
  }
  EXPECT_TRUE(is_close(trained("cuda"), trained("eigen"), 1e-4));
}

}  // namespace
}  // namespace baton::test
