// Layers and losses against PyTorch's values, and against finite differences, on each back end.
#include <numeric>

#include "baton/engine/autodiff/autodiff.h"
#include "baton/engine/losses/loss.h"
#include "baton/engine/losses/soft_targets.h"
#include "baton/engine/primitives/ops.h"
#include "baton/engine/runtime/stage.h"
#include "support/gradient_check.h"

namespace baton::test {
namespace {

using Case = std::tuple<std::string, std::string>;

auto cases(const std::string& fixture) {
  return ::testing::Combine(::testing::ValuesIn(reference_cases(fixture)),
                            ::testing::ValuesIn(tested_backends()));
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
  const Tensor prediction = reference["prediction"].clone();
  TensorMap inputs = reference.group("given");
  const TensorMap targets = reference.group("target");
  Dataset data;
  Builder builder;
  Values values;
  for (const auto& [key, target] : targets) {
    loss.targets.push_back(
        {{key, true}, targets.size() == 1 ? 1 : reference["shares"].at(std::ssize(values))});
    values.push_back(builder.input(key, target.type()));
    inputs[key] = target;
  }
  for (const auto& [key, value] : inputs) data.fields.push_back({key, value});
  fit_loss(loss, prediction.type(), values[0].type());
  const double count = loss_count(loss, data, ops::count_to(prediction.shape()[0]));

  const auto given = [&](const std::string& key) { return builder.input(key, inputs.at(key).type()); };
  const Value x = builder.input("prediction", prediction.type());
  const Value sum = loss_sum(
      loss, {x, condense_targets(loss, values), loss.item_field.empty() ? Value() : given(loss.item_field),
             loss.adapter() != nullptr ? Values{given("weight"), given("bias")} : Values{}});
  builder.output(OutputKind::result, "sum", sum);
  builder.output(OutputKind::result, "gradient",
                 differentiate(builder, {{sum, builder.input("scale", {})}}, {x})[0]);
  const auto backend = make_backend(backend_name, 1);
  Stage stage(*backend, {});
  stage.add_graph(builder.finish());
  inputs["prediction"] = prediction;
  inputs["scale"] = Tensor::floats({}, {static_cast<float>(1 / count)});
  const auto mean = [&] {
    stage.run({}, inputs);
    return stage.run({.pass = Pass::forward, .micro_batch = 0}, inputs).at(0).value.at(0) / count;
  };

  // The terms for distillation are longer chains of rounded steps, and are scaled by the temperature's
  // square.
  const double tolerance = loss.kind > Loss::Kind::mse && !loss.traits().regresses ? 1e-5 : 1e-6;
  EXPECT_NEAR(mean(), reference["value"].at(0), tolerance * (1 + reference["value"].at(0)));
  const Tensor gradient = stage.run({.pass = Pass::backward, .micro_batch = 0}, inputs).at(0).value.clone();
  EXPECT_TRUE(is_close(gradient, reference["gradient"], tolerance));
  for (int64_t i = 0; i < prediction.elements(); ++i) {
    // Correlations curve sharply.
    const float step = loss.kind == Loss::Kind::dist ? 0.015625F : 0.0625F;
    float& value = prediction.values<float>()[i];
    value += step;
    const double above = mean();
    value -= 2 * step;
    EXPECT_NEAR((above - mean()) / (2 * step), gradient.at(i), 2e-3) << "element " << i;
    value += step;
  }
}

INSTANTIATE_TEST_SUITE_P(Reference, Losses, cases("losses"), case_name);

}  // namespace
}  // namespace baton::test
