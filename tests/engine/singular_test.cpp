// Imported models at the points where a formula has no value, and what exports lose on the way.
#include "baton/engine/model/sample_mixing.h"
#include "baton/engine/onnx/import.h"
#include "baton/engine/runtime/module.h"
#include "support/checks.h"
#include "support/onnx_text.h"

namespace baton::test {
namespace {

class Singular : public ::testing::Test {
 protected:
  auto import(const std::string& text, const TensorMap& weights = {}, int opset = 17) {
    return import_onnx(scratch.write("m.onnx", onnx_bytes(text, weights, opset)));
  }
  /// Of the sum of `y`, with respect to `x`.
  Tensor gradient(const std::string& text, const Tensor& x, const TensorMap& weights = {}) {
    Module module(import(text, weights).model);
    const Tensor ones = module.forward({{"x", x}}).at("y").clone();
    std::ranges::fill(ones.values<float>(), 1.0F);
    return module.backward({{"y", ones}}).at("x");
  }
  std::string warnings(const std::string& text, const TensorMap& weights) {
    std::string all;
    for (const Warning& warning : import(text, weights).warnings) all += warning.message + "\n";
    return all;
  }

  Scratch scratch;
};

TEST_F(Singular, ANormOfZeroPassesOnZeros) {
  const Tensor x = Tensor::floats({2, 2}, {0, 0, 3, 4});
  const std::string start = "g (float[N, 2] x) => (float[N, 1] y) { s = Mul(x, x)  t = ReduceSum(s, axes)  ";
  const TensorMap constants = {{"axes", Tensor::integers({1}, {1})}, {"half", Tensor::floats({}, {0.5})}};
  for (const std::string& text :
       {start + "y = Sqrt(t) }", start + "y = Pow(t, half) }",
        std::string("g (float[N, 2] x) => (float[N, 1] y) { y = ReduceL2<axes = [1]>(x) }")})
    EXPECT_TRUE(is_close(gradient(text, x, constants), Tensor::floats({2, 2}, {0, 0, 0.6F, 0.8F}), 1e-6))
        << text;
}

TEST_F(Singular, AWhollyMaskedRowOfAttentionPassesOnZeros) {
  const std::string text = R"(g (float[N, 2] x) => (float[N, 2] y) {
    masked = Add(x, mask)  soft = Softmax(masked)  lost = IsNaN(soft)  safe = Where(lost, zero, soft)  y = Mul(safe, pick) })";
  const TensorMap constants = {{"mask", Tensor::floats({2, 2}, {-INFINITY, -INFINITY, 0, 0})},
                               {"zero", Tensor::floats({}, {0})},
                               {"pick", Tensor::floats({2}, {1, 0})}};
  EXPECT_TRUE(is_close(gradient(text, Tensor::floats({2, 2}, {1, 1, 1, 1}), constants),
                       Tensor::floats({2, 2}, {0, 0, 0.25, -0.25}), 1e-6));
  const Model bare = import("g (float[N, 2] x) => (float[N, 2] y) { y = Softmax(x) }").model;
  for (const std::string& backend : tested_backends())
    EXPECT_TRUE(is_close(Module(bare, {.backend = backend}).forward({{"x", constants.at("mask")}}).at("y"),
                         Tensor::floats({2, 2}, {0, 0, 0.5, 0.5}), 1e-6));
}

TEST_F(Singular, AlignedCornersStayInTheCorners) {
  const Model model = import(R"(g (float[N, 1, 1, 7] x) => (float[N, 1, 1, 3] y) {
    y = Resize<mode = "linear", coordinate_transformation_mode = "align_corners">(x, , scales) })",
                             {{"scales", Tensor::floats({4}, {1, 1, 1, 0.5})}})
                          .model;
  EXPECT_TRUE(
      is_close(Module(model).forward({{"x", Tensor::floats({1, 1, 1, 7}, {0, 1, 2, 3, 4, 5, 6})}}).at("y"),
               Tensor::floats({1, 1, 1, 3}, {0, 3, 6}), 1e-6));
}

TEST_F(Singular, RunningStatisticsMoveEvenIfTheExportLostTheirMomentum) {
  const std::string text =
      "g (float[N, 1] x) => (float[N, 1] y) { y = BatchNormalization<momentum = 1.0>(x, a, b, m, v) }";
  const Tensor one = Tensor::floats({1}, {1});
  const TensorMap weights = {{"a", one}, {"b", one}, {"m", one}, {"v", one}};
  EXPECT_THAT(warnings(text, weights), HasSubstr("has the momentum 0 or 1"));
  EXPECT_THAT(warnings(std::string(text).replace(text.find("1.0"), 1, "0"), weights),
              HasSubstr("momentum=None"));
  Module module(import(text, weights).model);
  module.backward({{"y", module.forward({{"x", Tensor::floats({2, 1}, {10, 12})}}).at("y").clone()}});
  module.update(0);
  EXPECT_NEAR(module.save().at("m").at(0), 2, 1e-6);
}

TEST_F(Singular, ATieThatTheExportSplitIsNamed) {
  const std::string text =
      "g (int64[N] x) => (float[N, 3] y) { rows = Gather(table, x)  y = MatMul(rows, val_1) }";
  const Tensor table = Tensor::floats({3, 2}, {1, 2, 3, 4, 5, 6});
  EXPECT_THAT(warnings(text, {{"table", table}, {"val_1", Tensor::floats({2, 3}, {1, 3, 5, 2, 4, 6})}}),
              HasSubstr("split tied weights in two"));
  EXPECT_THAT(warnings(text, {{"table", table}, {"val_1", table.reshaped({2, 3})}}), Not(HasSubstr("tied")));
}

TEST_F(Singular, TheNodeThatMixesSamplesIsFound) {
  const auto mixer = [&](const std::string& node) {
    const Model model =
        import("g (float[N, 3] x) => (float[N, 3] y) { t = Tanh(x)  m = " + node + "  y = Sub(t, m) }").model;
    const Operation* found = find_sample_mixing(model, {{"x", {DType::f32, {4, 3}}}});
    return found == nullptr ? "" : found->type;
  };
  EXPECT_EQ(mixer("ReduceMean<axes = [0]>(t)"), "ReduceMean");
  EXPECT_EQ(mixer("Softmax<axis = 0>(t)"), "Softmax");
  EXPECT_EQ(mixer("ReduceMean<axes = [1]>(t)"), "");
}

TEST_F(Singular, AConstantKeepsTheNameOfItsOutputInTheNewestOpset) {
  const Model model = import(
                          "g (float[N, 1] x) => (float[N, 1] y, float[1] c) { c = Constant<value = float[1] "
                          "{2}>()  y = Mul(x, c) }",
                          {}, 26)
                          .model;
  EXPECT_TRUE(is_close(Module(model).forward({{"x", Tensor::floats({1, 1}, {3})}}, Mode::evaluation),
                       {{"y", Tensor::floats({1, 1}, {6})}, {"c", Tensor::floats({1}, {2})}}, 0));
}

}  // namespace
}  // namespace baton::test
