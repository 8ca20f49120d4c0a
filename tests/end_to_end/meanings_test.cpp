// Imported models through the real binaries: outputs that are probabilities, steps that are not finite, and
// layouts.
#include <zip.h>
#include "baton/engine/data/arrays/array_file.h"
#include "baton/engine/formats/safetensors.h"
#include "support/data_files.h"
#include "support/onnx_text.h"
#include "support/workbench.h"

namespace baton::test {
namespace {

class Meanings : public ::testing::Test {
 protected:
  Meanings() {
    write_npy(bench / "x.npy", random_floats({16, 4}));
    write_npy(bench / "y.npy", random_labels({16}, 2));
  }

  /// `ending` leads from the logits `s` to `y`.
  Workbench::Result run(const std::string& out, int64_t outputs, const std::string& ending,
                        const Names& more = {}) {
    bench.write(out + ".onnx",
                onnx_bytes(fmt::format("g (float[N, 4] x) => (float[N, {}] y) {{ s = MatMul(x, w)  {} }}",
                                       outputs, ending),
                           {{"w", random_floats({4, outputs}, "w")},
                            {"last", Tensor::integers({1}, {1})},
                            {"gate", Tensor::floats({1}, {0})},
                            {"one", Tensor::floats({}, {1})}}));
    return bench.run(
        fmt::format(
            "data: {{train: &all {{arrays: {{input: x.npy, label: y.npy}}}}, test: *all}}\n"
            "models: {{net: {{onnx: {}.onnx}}}}\ntrain: {{epochs: 3, optimizer: {{type: sgd, lr: 0.5}}}}\n",
            out),
        out, overrides(more));
  }

  void mark_as_of_first_release(const std::string& out) {
    Json sources = Json::parse(bench.read(out + "/sources.json"));
    sources["version"] = 1;
    sources.erase("of_first_release");
    bench.write(out + "/sources.json", sources.dump());
  }

  double first_probability(const std::string& source, const std::string& input = "x.npy") {
    const auto result =
        bench.baton({"predict", bench / source, "--input", bench / input, "--output", bench / "p.csv"});
    EXPECT_EQ(result.status, 0) << result.output;
    const std::string text = bench.read("p.csv");
    return std::stod(text.substr(text.rfind(',', text.find('\n', text.find('\n') + 1)) + 1));
  }

  void expect_all_like_logits(int64_t outputs, const Names& endings, const Names& more = {}) {
    ASSERT_EQ(run("logits", outputs, "y = Identity(s)", more).status, 0);
    const Json scores = bench.summary("logits")["models"]["net"];
    for (size_t index = 0; index < endings.size(); ++index) {
      SCOPED_TRACE(endings[index]);
      const std::string out = fmt::format("run{}", index);
      const auto result = run(out, outputs, endings[index], more);
      ASSERT_EQ(result.status, 0) << result.output;
      EXPECT_TRUE(is_close(bench.weights(out).at("w"), bench.weights("logits").at("w"), 1e-5));
      EXPECT_EQ(bench.summary(out)["models"]["net"]["accuracy"], scores["accuracy"]);
      EXPECT_NEAR(first_probability(out), first_probability("logits"), 1e-4);
    }
  }

  Workbench bench;
};

TEST_F(Meanings, ASoftmaxIsNeverAppliedTwice) {
  expect_all_like_logits(
      2, {"y = Softmax(s)", "p = Softmax(s)  y = Identity(p)", "l = LogSoftmax(s)  y = Exp(l)",
          "e = Exp(s)  z = ReduceSum(e, last)  y = Div(e, z)"});
}

TEST_F(Meanings, AMixtureOfSoftmaxesIsProbabilities) {
  expect_all_like_logits(2,
                         {"p = Softmax(s)  share = Sigmoid(gate)  rest = Sub(one, share)  a = Mul(p, share)  "
                          "b = Mul(p, rest)  y = Add(a, b)"});
}

TEST_F(Meanings, AnOwnersStoredProbabilitiesCountAsSuch) {
  std::vector<float> soft;
  for (int row = 0; row < 16; ++row) soft.insert(soft.end(), {0.98F, 0.01F});
  write_npy(bench / "soft.npy", Tensor::floats({16, 2}, soft));
  const std::string experiment = R"(data: {train: {arrays: {input: x.npy, soft: soft.npy}}}
models: {net: {layers: [{type: dense, units: 2}]}}
losses: [{type: kd, prediction: net, target: soft, temperature: 1}]
train: {epochs: 3, optimizer: {type: sgd, lr: 0.5}}
devices: {a: })";
  const TensorMap of_probabilities = bench.train(experiment, "here");
  EXPECT_TRUE(same_bits(bench.train(experiment, "owned", overrides({"data.device=a"})), of_probabilities));
  for (float& value : soft) value = std::log(value);
  write_npy(bench / "soft.npy", Tensor::floats({16, 2}, soft));
  EXPECT_TRUE(is_close(bench.train(experiment, "logits"), of_probabilities, 1e-5));
}

TEST_F(Meanings, AModelKeepsItsOrderOfAxes) {
  write_npy(bench / "x.npy", random_floats({16, 6, 5, 3}));
  const std::string rest = "test: *all}\ntrain: {optimizer: {type: sgd, lr: 1e-12}}\nmodels: {net: ";
  bench.train("data: {train: &all {arrays: {input: x.npy, label: y.npy}, channels: last}, " + rest +
                  "{layers: [flatten, {type: dense, units: 2}]}}",
              "first");
  bench.train("data: {train: &all {arrays: {input: x.npy, label: y.npy}}, " + rest + "{run: first}}", "next");
  EXPECT_NEAR(bench.summary("next")["models"]["net"]["loss"], bench.summary("first")["models"]["net"]["loss"],
              1e-6);
}

TEST_F(Meanings, ASigmoidIsNeverAppliedTwice) {
  expect_all_like_logits(1, {"y = Sigmoid(s)", "n = Neg(s)  e = Exp(n)  d = Add(e, one)  y = Div(one, d)"},
                         {"losses=[binary_cross_entropy]"});
}

TEST_F(Meanings, AStepThatIsNotFiniteNamesItsFirstNode) {
  const std::map<std::string, Names> runs = {
      {"whole", {}},
      {"in-parts", {"train.micro_batches=3"}},
      {"split", {"devices={a: , b: }", "placement=[{device: a, until: l}, {device: b}]"}}};
  for (const auto& [out, settings] : runs) {
    const auto result = run(out, 2, "t = Tanh(s)  l = Log(t)  y = Relu(l)", settings);
    EXPECT_EQ(result.status, 1);
    EXPECT_THAT(result.output, AllOf(HasSubstr("the first such value came from"), HasSubstr("(Log)")));
  }
}

TEST_F(Meanings, AModelMayTakeItsChannelsLast) {
  // It scores each channel by its mean, so without training it tells red from blue only if they are in place.
  bench.write(
      "m.onnx",
      onnx_bytes(
          "g (float[N, 6, 5, 3] x) => (float[N, 3] y) { m = ReduceMean<axes = [1, 2], keepdims = 0>(x)  "
          "y = Mul(m, w) }",
          {{"w", Tensor::floats({3}, {1, 1, 1})}}));
  for (int channel = 0; channel < 3; ++channel) {
    std::filesystem::create_directories(bench / fmt::format("all/{}", channel));
    bench.write(fmt::format("all/{}/1.png", channel),
                png_of(painted({6, 5}, [&](int64_t, int64_t, int own) { return own == channel ? 255 : 0; })));
  }
  bench.train("data: {train: &all {images: all}, test: *all}\nmodels: {net: {onnx: m.onnx}}\n", "run");
  EXPECT_EQ(bench.summary("run")["models"]["net"]["accuracy"], 1);
  ASSERT_EQ(
      bench.baton({"predict", bench / "run", "--input", bench / "all/2/1.png", "--output", bench / "p.csv"})
          .status,
      0);
  EXPECT_THAT(bench.read("p.csv"), HasSubstr("1.png,2,"));
}

TEST_F(Meanings, AStudentThatEqualsItsTeacherHasNoLossUnderTopK) {
  write_safetensors(bench / "w.safetensors", {{{"0.weight", random_floats({100, 4})}}});
  const std::string experiment = R"(data: {train: {arrays: {input: x.npy}}}
models:
  teacher: {layers: &layers [{type: dense, units: 100, bias: false}], weights: w.safetensors, frozen: true}
  student: {layers: *layers, weights: w.safetensors}
losses: [{type: kd, prediction: student, target: teacher, top_k: 8}]
train: {steps: 1})";
  ASSERT_EQ(bench.run(experiment, "run").status, 0);
  EXPECT_NEAR(bench.lines("run/metrics.jsonl").at(0)["loss"], 0, 1e-4);
  EXPECT_EQ(bench.summary("run")["exact"], true);

  mark_as_of_first_release("run");
  const auto resumed = bench.run(experiment, "run", {"--resume", "--set", "train.steps=2"});
  EXPECT_THAT(resumed.output, HasSubstr("computed the loss 'kd' wrongly"));
  EXPECT_EQ(bench.summary("run")["exact"], false);
}

TEST_F(Meanings, ARunOfTheFirstReleaseGoesOnTrainingWhatItTookForParameters) {
  bench.write(
      "m.onnx",
      onnx_bytes("g (float[N, 4] x) => (float[N, 2] y) { c = Sub(x, running_mean)  y = MatMul(c, w) }",
                 {{"w", random_floats({4, 2})}, {"running_mean", random_floats({4})}}));
  const std::string experiment = R"(data: {train: {arrays: {input: x.npy, label: y.npy}}}
models: {net: {onnx: m.onnx, frozen: ['!*', '!running_mean']}}
train: {steps: 1})";
  // That release trained it without being asked.
  const TensorMap before = bench.train(experiment, "run");
  mark_as_of_first_release("run");
  std::string stored = bench.read("run/experiment.yaml");
  const size_t line = stored.find("    frozen:");
  bench.write("run/experiment.yaml", stored.erase(line, stored.find('\n', line) + 1 - line));
  const auto resumed = bench.baton(
      {"run", bench / "run/experiment.yaml", "--resume", "--set=train.steps=2", "--metrics=127.0.0.1:0"});
  ASSERT_EQ(resumed.status, 0) << resumed.output;
  EXPECT_FALSE(is_close(bench.weights("run").at("running_mean"), before.at("running_mean"), 0));
}

TEST_F(Meanings, PredictTakesAnArchiveWithOneArray) {
  ASSERT_EQ(run("run", 2, "y = Identity(s)").status, 0);
  const double expected = first_probability("run");
  zip_t* archive = zip_open((bench / "x.npz").c_str(), ZIP_CREATE, nullptr);
  zip_file_add(archive, "rows.npy", zip_source_file(archive, (bench / "x.npy").c_str(), 0, 0), 0);
  ASSERT_EQ(zip_close(archive), 0);
  EXPECT_EQ(first_probability("run", "x.npz"), expected);
}

TEST_F(Meanings, WeightsMayComeInShards) {
  const TensorMap weights = {{"fc.weight", random_floats({2, 4})}, {"fc.bias", random_floats({2})}};
  write_safetensors(bench / "1.safetensors", {{{"fc.weight", weights.at("fc.weight")}}});
  write_safetensors(bench / "2.safetensors", {{{"fc.bias", weights.at("fc.bias")}}});
  bench.write("model.safetensors.index.json",
              R"({"weight_map": {"fc.weight": "1.safetensors", "fc.bias": "2.safetensors"}})");
  EXPECT_TRUE(is_close(bench.train(R"(data: {train: {arrays: {input: x.npy, label: y.npy}}}
models: {net: {layers: [{type: dense, units: 2, name: fc}], weights: model.safetensors.index.json}}
train: {optimizer: {type: sgd, lr: 1e-12}})",
                                   "run"),
                       weights, 1e-9));
  EXPECT_EQ(
      bench.baton({"predict", bench / "run", "--input", bench / "x.npy", "--output", bench / "2.safetensors"})
          .status,
      2);
}

}  // namespace
}  // namespace baton::test
