// Recurrent layers as loops, in the forms for which ONNX's own cases have no gradient or no example.
#include <algorithm>

#include "baton/engine/model/lowering.h"
#include "baton/engine/onnx/import.h"
#include "baton/engine/runtime/stage.h"
#include "support/gradient_check.h"
#include "support/onnx_text.h"

namespace baton::test {
namespace {

constexpr int64_t kBatch = 2;
constexpr int64_t kUnits = 3;

struct Form {
  std::string cell;
  int64_t gates = 1;
  std::string attributes;
};

class Recurrences : public ::testing::TestWithParam<Form> {
 protected:
  /// In both directions, with first states and lengths. Its outputs are the sequence and the last states.
  Model model() const {
    const Form& form = GetParam();
    const bool is_lstm = form.cell == "LSTM";
    const int64_t rows = form.gates * kUnits;
    TensorMap weights = {{"w", random_floats({2, rows, 4}, "w")},
                         {"r", random_floats({2, rows, kUnits}, "r")},
                         {"b", random_floats({2, 2 * rows}, "b")}};
    if (is_lstm) weights["p"] = random_floats({2, 3 * kUnits}, "p");
    const std::string text = fmt::format(
        R"(g (float[T, 2, 4] x, int32[2] lengths, float[2, 2, 3] first) => (float[T, 2, 2, 3] y, float[2, 2, 3] h{}) {{
          y, h{} = {}<hidden_size = 3, direction = "bidirectional"{}>(x, w, r, b, lengths, first{})
        }})",
        is_lstm ? ", float[2, 2, 3] c" : "", is_lstm ? ", c" : "", form.cell, form.attributes,
        is_lstm ? ", first, p" : "");
    return import_onnx(scratch_.write("model.onnx", onnx_bytes(text, weights))).model;
  }

  static TensorMap inputs(int64_t steps, const Ints& lengths) {
    return {{"x", random_floats({steps, kBatch, 4}, "x")},
            {"lengths", Tensor::integers({kBatch}, lengths)},
            {"first", random_floats({2, kBatch, kUnits}, "first")}};
  }

 private:
  Scratch scratch_;
};

TEST_P(Recurrences, GradientsMatchFiniteDifferences) {
  for (const char* backend : {"auto", "simulated"}) {
    expect_gradients_match_differences(model(), inputs(4, {4, 2}), backend);
    expect_gradients_match_differences(model(), inputs(1, {1, 1}), backend);
  }
}

TEST_P(Recurrences, StepsBeyondTheLengthsChangeNothing) {
  const TensorMap padded = Module(model()).forward(inputs(5, {3, 3}), Mode::evaluation);
  const TensorMap exact = Module(model()).forward(inputs(3, {3, 3}), Mode::evaluation);
  EXPECT_TRUE(is_close(padded.at("h"), exact.at("h"), 1e-6));
  EXPECT_TRUE(is_close(padded.at("y").rows(0, 3), exact.at("y"), 1e-6));
  EXPECT_TRUE(is_close(padded.at("y").rows(3, 2), Tensor::zeros({DType::f32, {2, 2, kBatch, kUnits}}), 0));
}

TEST_P(Recurrences, TheGraphDoesNotGrowWithTheSequence) {
  const Model recurrent = model();
  const auto nodes = [&](int64_t steps) {
    Builder builder;
    Lowering lowering(builder, recurrent, Mode::training);
    for (const auto& [name, value] : inputs(steps, {1, 1}))
      lowering.bind(name, builder.input(name, value.type()));
    lowering.run();
    return builder.graph().nodes.size();
  };
  EXPECT_EQ(nodes(1000), nodes(5));
}

// An agent that reports nothing for a while is taken for stuck.
TEST_P(Recurrences, EveryStepOfTheSequenceCountsAsProgress) {
  const Model recurrent = model();
  const TensorMap given = inputs(500, {1, 1});
  Builder builder;
  Lowering lowering(builder, recurrent, Mode::evaluation);
  for (const auto& [name, value] : given) lowering.bind(name, builder.input(name, value.type()));
  lowering.run();
  builder.output(OutputKind::result, "y", lowering.value("y"));
  int reports = 0;
  const auto backend = make_backend("auto", 1);
  Stage stage(*backend, {.progress = [&](const std::string& /*kernel*/) { ++reports; }});
  stage.add_graph(builder.finish());
  for (const auto& [name, value] : recurrent.state()) stage.restore(name, value);
  stage.run({.pass = Pass::prepare}, given);
  stage.run({.pass = Pass::forward, .micro_batch = 0}, given);
  EXPECT_GE(reports, 1000);
}

INSTANTIATE_TEST_SUITE_P(Cells, Recurrences,
                         ::testing::Values(Form{"LSTM", 4, ""}, Form{"LSTM", 4, ", input_forget = 1"},
                                           Form{"GRU", 3, ""}, Form{"GRU", 3, ", linear_before_reset = 1"},
                                           Form{"RNN", 1, R"(, activations = ["Softsign", "Tanh"])"}),
                         [](const auto& test) { return test.param.cell + std::to_string(test.index); });

}  // namespace
}  // namespace baton::test
