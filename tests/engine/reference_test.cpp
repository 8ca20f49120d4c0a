// Layers and losses against PyTorch's values, and against finite differences, on each back end.
#include <numeric>

#include "baton/engine/autodiff/autodiff.h"
#include "baton/engine/losses/loss.h"
#include "support/gradient_check.h"

namespace baton::test {
namespace {

using Case = std::tuple<std::string, std::string>;

auto cases(const std::string& fixture) {
  return ::testing::Combine(::testing::ValuesIn(reference_cases(fixture)),
                            ::testing::ValuesIn(backend_names()));
}

std::string case_name(const ::testing::TestParamInfo<Case>& info) {
  return std::get<0>(info.param) + "_" + std::get<1>(info.param);
}

class Layers : public ::testing::TestWithParam<Case> {};

TEST_P(Layers, MatchPyTorchAndFiniteDifferences) {
  constexpr double kTolerance = 2e-5;
  const auto& [name, backend] = GetParam();
  ReferenceCase reference("layers", name);
  const TensorMap inputs = reference.group("input");
  Model model = build_model(reference.settings.at("layers"), {{{"input", inputs.at("input").type()}}});
  EXPECT_EQ(assign_weights(model, reference.group("weight")), Names{});
  const std::string& output = model.outputs[0];

  Module module(model, {.backend = backend});
  EXPECT_TRUE(is_close(module.forward(inputs).at(output), reference["output"], kTolerance));
  EXPECT_TRUE(is_close(module.backward({{output, reference["error"]}}), reference.group("input_gradient"),
                       kTolerance));
  EXPECT_TRUE(is_close(module.gradients(), reference.group("gradient"), kTolerance));
  module.update(0);
  for (const auto& [statistic, value] : reference.group("statistic")) {
    EXPECT_TRUE(is_close(module.save().at(statistic), value, kTolerance)) << statistic;
  }
  EXPECT_TRUE(
      is_close(module.forward(inputs, Mode::evaluation).at(output), reference["evaluation"], kTolerance));
  expect_gradients_match_differences(model, inputs, backend);
}

INSTANTIATE_TEST_SUITE_P(Reference, Layers, cases("layers"), case_name);

class Losses : public ::testing::TestWithParam<Case> {};

TEST_P(Losses, MatchPyTorchAndFiniteDifferences) {
  const auto& [name, backend_name] = GetParam();
  ReferenceCase reference("losses", name);
  Loss loss = read_loss(reference.settings.at("loss"));
  loss.target = {"target", true};
  const Tensor prediction = reference["prediction"].clone();
  const Tensor& target = reference["target"];
  fit_loss(loss, prediction.type(), target.type());
  Ints rows(target.shape()[0]);
  std::iota(rows.begin(), rows.end(), 0);
  const double count = loss_count(loss, {{{"target", target}}}, rows);

  Builder builder;
  const Value x = builder.input("prediction", prediction.type());
  const Value sum = loss_sum(loss, x, builder.input("target", target.type()));
  builder.output(OutputKind::result, "sum", sum);
  builder.output(OutputKind::result, "gradient",
                 differentiate(builder, {{sum, builder.input("scale", {})}}, {x})[0]);
  const auto backend = make_backend(backend_name, 1);
  Stage stage(*backend, {});
  stage.add_graph(builder.finish());
  const TensorMap inputs = {{"prediction", prediction},
                            {"target", target},
                            {"scale", Tensor::floats({}, {static_cast<float>(1 / count)})}};
  const auto mean = [&] {
    stage.run({}, inputs);
    return stage.run({.pass = Pass::forward, .micro_batch = 0}, inputs).at(0).value.at(0) / count;
  };

  EXPECT_NEAR(mean(), reference["value"].at(0), 1e-6 * (1 + reference["value"].at(0)));
  const Tensor gradient = stage.run({.pass = Pass::backward, .micro_batch = 0}, inputs).at(0).value.clone();
  EXPECT_TRUE(is_close(gradient, reference["gradient"], 1e-6));
  for (int64_t i = 0; i < prediction.elements(); ++i) {
    constexpr float kStep = 0.0625F;
    float& value = prediction.values<float>()[i];
    value += kStep;
    const double above = mean();
    value -= 2 * kStep;
    EXPECT_NEAR((above - mean()) / (2 * kStep), gradient.at(i), 2e-3) << "element " << i;
    value += kStep;
  }
}

INSTANTIATE_TEST_SUITE_P(Reference, Losses, cases("losses"), case_name);

}  // namespace
}  // namespace baton::test
