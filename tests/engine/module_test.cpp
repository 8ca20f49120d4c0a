// The engine as a library user drives it, and its kernels at sizes that need several tiles.
#include "baton/engine/runtime/module.h"

#include <cmath>

#include "baton/engine/primitives/formulas.h"
#include "baton/engine/runtime/backend.h"
#include "support/gradient_check.h"

namespace baton::test {
namespace {

TensorMap everything_from_one_step(const Model& model, const Tensor& x, const ModuleOptions& options) {
  Module module(model, options);
  TensorMap results = module.forward({{"input", x}});
  const std::string& output = model.outputs[0];
  results.merge(module.backward({{output, random_floats(results.at(output).shape(), "error")}}));
  for (const auto& [name, value] : module.gradients()) results["gradient of " + name] = value;
  module.update(0.01);
  results.merge(module.save());
  return results;
}

TEST(Kernels, GiveTheSameBitsOnAnyNumberOfThreadsAndAgreeAcrossBackEnds) {
  const Shape shape = {12, 3, 30, 30};
  const Model model =
      layers_model(R"([{type: conv, filters: 24, kernel: 3, padding: 1, bias: no}, batch_norm, gelu,
      {type: conv, filters: 24, kernel: 3, groups: 24}, dropout, {type: conv, filters: 40, kernel: 3, stride: 2, groups: 2},
      {type: avg_pool, kernel: 2}, flatten, {type: dense, units: 700}, tanh, {type: dense, units: 300}])",
                   shape);
  const Tensor x = random_floats(shape);
  const TensorMap portable = everything_from_one_step(model, x, {.backend = "eigen"});
  for (const std::string& backend : tested_backends()) {
    const TensorMap alone = everything_from_one_step(model, x, {.backend = backend});
    EXPECT_TRUE(is_close(alone, portable, 2e-4)) << backend;
    for (const int threads : {2, 5}) {
      EXPECT_TRUE(
          same_bits(everything_from_one_step(model, x, {.backend = backend, .threads = threads}), alone))
          << backend;
    }
  }
}

TEST(Kernels, FormulasAreAccurateOverTheirWholeRange) {
  for (int i = -8700; i <= 8800; ++i) {
    const float x = static_cast<float>(i) / 100;
    ASSERT_NEAR(formula::exp(x) / std::exp(double{x}), 1, 3e-7) << x;
    const float small = x / 16;
    ASSERT_NEAR(formula::tanh(small), std::tanh(double{small}), 5e-7 * std::abs(std::tanh(small))) << small;
    ASSERT_NEAR(formula::erf(small), std::erf(double{small}), 4e-7) << small;
  }
  EXPECT_EQ(formula::exp(-INFINITY), 0);
  EXPECT_EQ(formula::exp(89), INFINITY);
  EXPECT_EQ(formula::tanh(-INFINITY), -1);
  EXPECT_EQ(formula::sigmoid(-500), 0);
  EXPECT_TRUE(std::isnan(formula::exp(NAN)) && std::isnan(formula::tanh(NAN)) &&
              std::isnan(formula::erf(NAN)));
}

TEST(Kernels, BatchNormKeepsItsPrecisionFarFromZero) {
  const Tensor x = random_floats({4096, 1});
  for (float& value : x.values<float>()) value += 10'000;
  const Model model = layers_model("[batch_norm]", x.shape());
  const Tensor y = Module(model).forward({{"input", x}}).at(model.outputs[0]);
  double squares = 0;
  for (const float value : y.values<float>()) squares += value * value;
  EXPECT_NEAR(squares / 4096, 1, 1e-3);
}

TEST(Dropout, DropsItsShareInTrainingAndNothingInEvaluation) {
  const Tensor x = random_floats({100, 200});
  const Model model = layers_model("[{type: dropout, p: 0.25}]", x.shape());
  const std::string& output = model.outputs[0];
  Module module(model);
  EXPECT_TRUE(is_close(module.forward({{"input", x}}, Mode::evaluation).at(output), x, 0));
  const Tensor y = module.forward({{"input", x}}).at(output);
  int dropped = 0;
  for (int64_t i = 0; i < x.elements(); ++i) {
    dropped += y.at(i) == 0 ? 1 : 0;
    ASSERT_TRUE(y.at(i) == 0 || std::abs(y.at(i) - (x.at(i) / 0.75)) < 1e-6);
  }
  EXPECT_NEAR(dropped, 5000, 200);
  EXPECT_TRUE(is_close(module.backward({{output, x}}).at("input"), y, 0))
      << "the backward pass draws the same mask";
  module.update(0);
  EXPECT_FALSE(is_close(module.forward({{"input", x}}).at(output), y, 0)) << "the next step draws another";
  for (const std::string& backend : backend_names())
    expect_gradients_match_differences(model, {{"input", x.rows(0, 2)}}, backend);
}

TEST(Module, TwoHalvesJoinedByExternalErrorsEqualTheWholeAtEverySequenceLength) {
  const ModuleOptions options{.optimizer = {.kind = Optimizer::Kind::adam}};
  const Model first = layers_model("[{type: dense, units: 6, name: a}, tanh]", {2, 5, 4});
  const Model second = layers_model("[{type: dense, units: 3, name: b}]", {2, 5, 6});
  const Model both =
      layers_model("[{type: dense, units: 6, name: a}, tanh, {type: dense, units: 3, name: b}]", {2, 5, 4});
  Module head(first, options);
  Module tail(second, options);
  Module whole(both, options);
  for (const int64_t length : {128, 129, 7, 128}) {
    const Tensor x = random_floats({2, length, 4});
    const Tensor error = random_floats({2, length, 3}, "error");
    whole.forward({{"input", x}});
    whole.backward({{both.outputs[0], error}});
    tail.forward({{"input", head.forward({{"input", x}}).at(first.outputs[0])}});
    head.backward({{first.outputs[0], tail.backward({{second.outputs[0], error}}).at("input")}});
    for (Module* module : {&head, &tail, &whole}) module->update(0.01);
  }
  TensorMap joined = head.save();
  joined.merge(tail.save());
  EXPECT_TRUE(same_bits(joined, whole.save()));
}

TEST(Module, WithoutCopiesItGivesTheSameBitsAndChangesNoInputOrOutput) {
  const Shape shape = {3, 5, 7, 7};
  // Element-wise layers at the ends would like to work in place, and a lone flatten gives its input back.
  for (const char* layers : {"[tanh, {type: conv, filters: 6, kernel: 3}, batch_norm, relu]", "[flatten]",
                             "[relu, flatten, {type: dense, units: 9}, dropout, sigmoid]"}) {
    const Model model = layers_model(layers, shape);
    const Tensor x = random_floats(shape);
    const Tensor unchanged = x.clone();
    for (const std::string& backend : tested_backends()) {
      EXPECT_TRUE(same_bits(everything_from_one_step(model, x, {.backend = backend, .avoids_copies = true}),
                            everything_from_one_step(model, x, {.backend = backend})))
          << layers << " on " << backend;
      EXPECT_TRUE(same_bits({{"x", x}}, {{"x", unchanged}}));
    }
  }
}

TEST(Module, WithoutCopiesItsKernelsReadTheCallersOwnTensors) {
  const Model model = layers_model("[{type: dense, units: 2, bias: no}, tanh]", {1, 1});
  const std::string& name = model.outputs[0];
  Module module(model, {.backend = "cpu", .avoids_copies = true});
  const Tensor x = Tensor::floats({1, 1}, {1});
  const Tensor y = module.forward({{"input", x}}).at(name);
  x.values<float>()[0] = 5;
  std::ranges::fill(y.values<float>(), 0);
  module.backward({{name, Tensor::floats({1, 2}, {1, 2})}});
  EXPECT_THAT(module.gradients().begin()->second.values<float>(), ::testing::ElementsAre(5, 10));
}

TEST(Module, GoesOnFromASavedStateWithTheSameBits) {
  const Tensor x = random_floats({6, 4});
  const Model model = layers_model("[{type: dense, units: 4}, batch_norm, dropout]", x.shape());
  const auto step = [&](Module& module) {
    module.backward(module.forward({{"input", x}}));
    module.update(0.05);
  };
  const ModuleOptions options{.optimizer = {.kind = Optimizer::Kind::adamw}};
  Module original(model, options);
  step(original);
  Module copy(model, options);
  copy.restore(original.save());
  step(original);
  step(copy);
  EXPECT_TRUE(same_bits(copy.save(), original.save()));
}

TEST(Module, RefusesCallsOutOfOrderAndErrorsOfTheWrongShape) {
  const Model model = layers_model("[{type: dense, units: 3}]", {2, 4});
  Module module(model);
  EXPECT_THAT(error_of([&] { module.backward({}); }), HasSubstr("must follow forward()"));
  EXPECT_THAT(error_of([&] {
                module.forward({{"input", random_floats({2, 5})}});
              }),
              AllOf(HasSubstr("layer '0' (dense)"), HasSubstr("[2, 5]"), HasSubstr("[4, 3]")));
  module.forward({{"input", random_floats({2, 4})}});
  EXPECT_THAT(error_of([&] { module.update(0.1); }), HasSubstr("must follow backward()"));
  EXPECT_THAT(error_of([&] {
                module.backward({{model.outputs[0], random_floats({2, 2})}});
              }),
              HasSubstr("must be float32 [2, 3]"));
}

TEST(Initialization, HasTheStatedSpread) {
  const auto deviation = [](const std::string& init, const std::string& tensor = "0.weight") {
    const Tensor values =
        layers_model("[{type: dense, units: 600, init: " + init + "}]", {1, 200}).state().at(tensor);
    double squares = 0;
    for (const float value : values.values<float>()) squares += value * value;
    return std::sqrt(squares / static_cast<double>(values.elements()));
  };
  const std::map<std::string, double> variances = {
      {"default", 1.0 / 600},
      {"kaiming_uniform", 2.0 / 200},
      {"kaiming_normal", 2.0 / 200},
      {"xavier_uniform", 2.0 / 800},
      {"xavier_normal", 2.0 / 800},
      {"{type: normal, std: 0.02}", 0.0004},
      {"zeros", 0},
      {"{type: uniform, bound: 3}", 3.0},
  };
  for (const auto& [init, variance] : variances)
    EXPECT_NEAR(deviation(init), std::sqrt(variance), 0.01 * std::sqrt(variance)) << init;
  EXPECT_NEAR(deviation("default", "0.bias"), std::sqrt(1.0 / 600), 0.003);
  EXPECT_EQ(deviation("xavier_normal", "0.bias"), 0);
}

}  // namespace
}  // namespace baton::test
