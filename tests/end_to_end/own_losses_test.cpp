// Losses that the user brings, and those that read more than a prediction and a target, through the real
// binaries.
#include <cmath>
#include <numeric>

#include "baton/engine/data/arrays/array_file.h"
#include "baton/engine/formats/safetensors.h"
#include "support/onnx_text.h"
#include "support/workbench.h"

namespace baton::test {
namespace {

using ::testing::DoubleNear;
using ::testing::Not;
using ::testing::Pointwise;

const std::string kRegression = R"(
data: {train: {arrays: {input: x.npy, label: t.npy}}, test: {arrays: {input: x.npy, label: t.npy}, limit: 21}}
models:
  net: {layers: [flatten, {type: dense, units: 6, name: code}, tanh, {type: dense, units: 3, name: last}]}
train: {steps: 5, batch_size: 16, micro_batches: 3, optimizer: {type: sgd, lr: 0.1}}
)";

const std::string kCut = "devices: {a: , b: }\nplacement: [{device: a, until: code}, {device: b}]\n";

class OwnLosses : public ::testing::Test {
 protected:
  OwnLosses() {
    write_npy(bench / "t.npy", random_floats({43, 3}, "targets"));
    bench.write("mean.onnx", onnx_bytes(R"(loss (float[N, 3] p, float[N, 3] t) => (float l) {
      d = Sub(p, t) s = Mul(d, d) l = ReduceMean<keepdims = 0>(s) })"));
    bench.write("each.onnx",
                onnx_bytes(R"(loss (float[N, 3] t, float[N, 6] z, float[N, 3] p) => (float[N] l) {
      d = Sub(p, t) s = Mul(d, d) a = ReduceMean<keepdims = 0, axes = [1]>(s)
      q = Mul(z, z) b = ReduceMean<keepdims = 0, axes = [1]>(q) l = Add(a, b) })"));
  }

  std::vector<double> losses(const std::string& experiment, const std::string& out,
                             const Names& assignments) {
    bench.train(experiment, out, overrides(assignments));
    std::vector<double> values;
    for (const Json& line : bench.lines(out + "/metrics.jsonl")) {
      if (line.contains("lr")) values.push_back(line["loss"]);
    }
    return values;
  }

  std::string refusal(const Names& assignments) {
    Names words = {"check", bench.write("e.yaml", kRegression)};
    std::ranges::copy(overrides(assignments), std::back_inserter(words));
    const Workbench::Result result = bench.baton(words);
    EXPECT_EQ(result.status, 2) << result.output;
    return result.output;
  }

  Workbench bench;
};

TEST_F(OwnLosses, AFileThatGivesTheMeanSquareTrainsAsMseDoesInUnequalMicroBatches) {
  const std::vector<double> built_in = losses(kRegression, "mse", {"losses=[mse]", "control=net"});
  EXPECT_THAT(losses(kRegression, "file", {"losses=[{type: onnx, file: mean.onnx}]", "control=net"}),
              Pointwise(DoubleNear(1e-6), built_in));
  EXPECT_TRUE(is_close(bench.weights("file"), bench.weights("mse"), 1e-6));
  EXPECT_NEAR(bench.summary("file")["models"]["net-alone"]["loss"],
              bench.summary("mse")["models"]["net-alone"]["loss"], 1e-6);
  EXPECT_THAT(bench.read("file.log"), HasSubstr("can compare only the samples of one micro-batch"));
}

TEST_F(OwnLosses, AFileTakesSeveralLayersAcrossACutAndAnOwner) {
  write_npy(bench / "zeros.npy", Tensor::zeros({DType::f32, {43, 6}}));
  const Names file = {"losses=[{type: onnx, file: each.onnx, inputs: {p: net, z: net.code, t: label}}]",
                      "data.test="};
  EXPECT_THAT(
      losses(kRegression, "file", file),
      Pointwise(DoubleNear(1e-6), losses(kRegression, "terms",
                                         {"losses=[mse, {type: mse, prediction: net.code, target: zeros}]",
                                          "data.train.arrays.zeros=zeros.npy", "data.test="})));
  EXPECT_THAT(bench.read("file.log"), Not(HasSubstr("micro-batch with")));
  losses(kRegression + kCut, "cut", {file[0], file[1], "data.device=a", "data.send=[label]"});
  EXPECT_TRUE(same_bits(bench.weights("cut"), bench.weights("file")));
}

TEST_F(OwnLosses, AChangedFileIsNotResumedWith) {
  const Names words = overrides({"losses=[{type: onnx, file: mean.onnx}]"});
  bench.train(kRegression, "run", words);
  bench.write("mean.onnx", onnx_bytes("loss (float[N, 3] p, float[N, 3] t) => (float l) { d = Sub(p, t) l = "
                                      "ReduceMean<keepdims = 0>(d) }"));
  EXPECT_THAT(
      bench.run(kRegression, "run", {words[0], words[1], "--resume", "--set", "train.steps=6"}).output,
      HasSubstr("the file of the loss 'onnx' has changed"));
}

TEST_F(OwnLosses, AModelsOutputIsItsLossWhetherItIsOneValueOrOneForEachSample) {
  const TensorMap weight = {{"w", random_floats({3, 3})}};
  const auto model = [&](const char* type, const char* axes) {
    return onnx_bytes(
        fmt::format(
            "net (float[N, 3] input, float[N, 3] label) => ({} l) {{ p = MatMul(input, w) d = Sub(p, label) "
            "s = Mul(d, d) l = ReduceMean<keepdims = 0{}>(s) }}",
            type, axes),
        weight);
  };
  bench.write("one.onnx", model("float", ""));
  bench.write("all.onnx", model("float[N]", ", axes = [1]"));
  write_npy(bench / "x.npy", random_floats({43, 3}));
  const std::vector<double> built_in =
      losses(kRegression, "mse", {"models.net={onnx: one.onnx, until: p}", "losses=[mse]"});
  for (const std::string name : {"one", "all"}) {
    EXPECT_THAT(losses(kRegression, name, {"models.net={onnx: " + name + ".onnx}", "losses=[output]"}),
                Pointwise(DoubleNear(1e-6), built_in));
  }
}

TEST_F(OwnLosses, OneThatCannotTrainIsRefusedWithItsCause) {
  bench.write(
      "flat.onnx",
      onnx_bytes("loss (float[N, 3] p) => (float l) { r = Round(p) l = ReduceMean<keepdims = 0>(r) }"));
  bench.write("fixed.onnx",
              onnx_bytes("loss (float[6, 3] p) => (float l) { l = ReduceMean<keepdims = 0>(p) }"));
  EXPECT_THAT(refusal({"losses=[mse, {type: onnx, file: flat.onnx}]"}),
              HasSubstr("'onnx' is not differentiable"));
  EXPECT_THAT(refusal({"losses=[mse, {type: onnx, file: mean.onnx, inputs: [label, label]}]"}),
              HasSubstr("reaches no weight"));
  EXPECT_THAT(refusal({"losses=[mse, {type: l1, prediction: net.0, target: net.0}]"}),
              HasSubstr("'l1' reaches no weight"));
  EXPECT_THAT(refusal({"losses=[{type: onnx, file: fixed.onnx}]"}), HasSubstr("only one size of batch"));
  EXPECT_THAT(refusal({"losses=[{type: onnx, file: each.onnx}]"}), HasSubstr("needs 'inputs'"));
  EXPECT_THAT(refusal({"losses=[output]"}), HasSubstr("one float, or one for each sample"));
}

TEST_F(OwnLosses, ContrastivePairsTrainBothSidesOnTwoDevicesAndStartAtTheirFormula) {
  const Names towers = {"models.other={layers: [{type: dense, units: 3, from: label}]}",
                        "train.micro_batches=1",
                        "losses=[{type: contrastive, prediction: net, with: other, temperature: 0.5}]"};
  Names still = towers;
  still.insert(still.end(), {"train.optimizer.lr=0", "train.shuffle=false", "train.batch_size=43"});
  const double first = losses(kRegression, "still", still)[0];
  bench.baton(
      {"predict", bench / "still", "--model=net", "--input", bench / "x.npy", "--output", bench / "a.npy"});
  bench.baton(
      {"predict", bench / "still", "--model=other", "--input", bench / "t.npy", "--output", bench / "b.npy"});
  const Tensor a = read_array(bench / "a.npy").values;
  const Tensor b = read_array(bench / "b.npy").values;
  const auto score = [&](int64_t i, int64_t j) {
    const auto dot = [](const Tensor& x, int64_t row, const Tensor& y, int64_t other) {
      return std::inner_product(x.values<float>().begin() + (3 * row),
                                x.values<float>().begin() + (3 * row) + 3,
                                y.values<float>().begin() + (3 * other), 0.0);
    };
    return dot(a, i, b, j) / std::sqrt(dot(a, i, a, i) * dot(b, j, b, j)) / 0.5;
  };
  double expected = 0;
  for (int64_t i = 0; i < 43; ++i) {
    double row = 0;
    double column = 0;
    for (int64_t j = 0; j < 43; ++j) {
      row += std::exp(score(i, j));
      column += std::exp(score(j, i));
    }
    expected += ((std::log(row * column) / 2) - score(i, i)) / 43;
  }
  EXPECT_NEAR(first, expected, 1e-5);

  losses(kRegression, "one", towers);
  losses(kRegression + "devices: {a: , b: }\nplacement: [{device: a, model: net}, {device: b, model: other}]",
         "two", towers);
  for (const std::string model : {"net", "other"}) {
    const auto weights = [&](const std::string& out) {
      return read_safetensors(bench / out / (model + ".safetensors")).tensors;
    };
    EXPECT_TRUE(same_bits(weights("two"), weights("one")));
    EXPECT_FALSE(is_close(weights("one"), weights("still"), 1e-3));
  }
}

}  // namespace
}  // namespace baton::test
