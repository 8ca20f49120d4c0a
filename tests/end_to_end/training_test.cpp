// What the real binaries compute: the same bits under every placement, and PyTorch's weights.
#include <algorithm>
#include <cmath>

#include "baton/engine/data/arrays/array_file.h"
#include "baton/engine/formats/safetensors.h"
#include "baton/engine/runtime/backend.h"
#include "baton/orchestrator/experiment/yaml.h"
#include "support/workbench.h"

namespace baton::test {
namespace {

std::string devices(const Names& names, const std::string& options) {
  std::string text = "devices:\n";
  for (const std::string& name : names) text += fmt::format("  {}: {{{}}}\n", name, options);
  return text;
}

bool all_finite(const TensorMap& weights) {
  return std::ranges::all_of(weights, [](const auto& entry) {
    return std::ranges::all_of(entry.second.template values<float>(),
                               [](float value) { return std::isfinite(value); });
  });
}

class Exactness : public ::testing::TestWithParam<std::string> {};

TEST_P(Exactness, OneTwoAndFourAgentsOnOneThreadOrTwoGiveTheSameBits) {
  Workbench bench;
  // Large enough that kernels have several tiles for two threads to share.
  write_npy(bench / "x.npy", random_floats({43, 2, 24, 24}));
  const auto options = [&](int threads) {
    return fmt::format("threads: {}, backend: {}", threads, GetParam());
  };
  const TensorMap unsplit = bench.train(kBranchingExperiment + devices({"a"}, options(1)), "unsplit");
  EXPECT_GT(bench.lines("unsplit/metrics.jsonl")[0]["gradient_norm"], 0.5) << "clipping must be at work";
  const std::map<std::string, std::string> splits = {
      {"one-2", devices({"a"}, options(2))},
      {"two-1", devices({"a", "b"}, options(1)) + "placement: [{device: a, until: thinned}, {device: b}]"},
      {"u-shape-2", devices({"a", "b"}, options(2)) +
                        "placement: [{device: a, until: stem}, {device: b, until: flat}, {device: a}]"},
      {"four-1", devices({"a", "b", "c", "d"}, options(1)) + kFourStages},
      {"four-2", devices({"a", "b", "c", "d"}, options(2)) + kFourStages},
  };
  for (const auto& [name, split] : splits) {
    EXPECT_TRUE(same_bits(bench.train(kBranchingExperiment + split, name), unsplit)) << name;
    EXPECT_EQ(bench.summary(name)["models"], bench.summary("unsplit")["models"]) << name;
    EXPECT_EQ(bench.summary(name)["exact"], true);
  }
  EXPECT_FALSE(same_bits(
      bench.train(kBranchingExperiment + devices({"a"}, options(1)), "reseeded", {"--set", "seed=6"}),
      unsplit));
}

INSTANTIATE_TEST_SUITE_P(BackEnds, Exactness, ::testing::ValuesIn(backend_names()),
                         [](const auto& test) { return test.param; });

TEST(Cuts, SeventeenSamplesInBatchesOfEightAsThreeMicroBatchesOverFourStages) {
  Workbench bench;
  const Names settings = {"--set", "data.train.limit=17", "--set", "train.batch_size=8"};
  const TensorMap unsplit = bench.train(kBranchingExperiment, "unsplit", settings);
  EXPECT_TRUE(same_bits(
      bench.train(kBranchingExperiment + devices({"a", "b", "c", "d"}, "") + kFourStages, "split", settings),
      unsplit));
  EXPECT_EQ(bench.summary("split")["steps"], 9) << "the seventeenth sample is a step of its own";
}

TEST(Cuts, EveryLayerOnAStageOfItsOwnGivesTheSameBits) {
  Workbench bench;
  std::string placement = "placement:\n";
  int index = 0;
  for (const char* layer :
       {"stem", "1", "early", "3", "thinned", "5", "late", "7", "8", "flat", "10", "scores"}) {
    placement += fmt::format("  - {{device: {}, until: {}}}\n", "abc"[index++ % 3], layer);
  }
  EXPECT_TRUE(same_bits(bench.train(kBranchingExperiment + devices({"a", "b", "c"}, "") + placement, "split"),
                        bench.train(kBranchingExperiment, "unsplit")));
}

TEST(Cuts, TwoLossTermsOnDifferentStagesGiveTheSameBits) {
  Workbench bench;
  write_npy(bench / "z.npy", random_floats({43, 8, 8, 8}, "z"));
  const std::string experiment =
      kBranchingExperiment +
      "losses: [cross_entropy, {type: mse, prediction: net.thinned, target: z, weight: 0.3}]\n";
  const Names settings = {"--set", "data.train.arrays.z=z.npy", "--set", "data.test.arrays.z=z.npy"};
  EXPECT_TRUE(
      same_bits(bench.train(experiment + devices({"a", "b", "c", "d"}, "") + kFourStages, "split", settings),
                bench.train(experiment, "unsplit", settings)));
  const Json line = bench.lines("split/metrics.jsonl")[0];
  EXPECT_DOUBLE_EQ(line["loss"],
                   line["terms"]["cross_entropy"].get<double>() + (0.3 * line["terms"]["mse"].get<double>()));
}

class TenSteps : public ::testing::TestWithParam<std::tuple<std::string, std::string>> {};

TEST_P(TenSteps, EndWithinATenThousandthOfPyTorch) {
  const auto& [name, backend] = GetParam();
  ReferenceCase reference("training", name);
  Workbench bench;
  write_npy(bench / "x.npy", reference["input"]);
  write_npy(bench / "y.npy", reference["label"]);
  write_safetensors(bench / "start.safetensors", {reference.group("weight")});
  Setting experiment = yaml(R"(
data: {train: &all {arrays: {input: x.npy, label: y.npy}}, test: *all}
models: {net: {weights: start.safetensors}}
placement: [{device: a, until: pool}, {device: b}]
)" + devices({"a", "b"}, "backend: " + backend));
  experiment.at("models").at("net").set("layers", reference.settings.at("layers"));
  experiment.set("train", reference.settings.at("train"));

  EXPECT_TRUE(is_close(bench.train(to_yaml(experiment), "run"), reference.group("final"), 2e-5));
  std::vector<float> losses;
  for (const Json& line : bench.lines("run/metrics.jsonl")) {
    if (line.contains("loss")) losses.push_back(line["loss"]);
  }
  EXPECT_TRUE(is_close(Tensor::floats({std::ssize(losses)}, losses), reference["losses"], 2e-5));
  const Json test = bench.summary("run")["models"]["net"];
  EXPECT_NEAR(test["loss"], reference["test_loss"].at(0), 2e-5);
  EXPECT_NEAR(test["accuracy"], reference["accuracy"].at(0), 1e-6);
}

INSTANTIATE_TEST_SUITE_P(Reference, TenSteps,
                         ::testing::Combine(::testing::ValuesIn(reference_cases("training")),
                                            ::testing::ValuesIn(backend_names())),
                         [](const auto& test) {
                           return std::get<0>(test.param) + "_" + std::get<1>(test.param);
                         });

TEST(FieldCases, SoftmaxBeforeCrossEntropyStaysFiniteWhenSaturated) {
  Workbench bench;
  const auto result = bench.run(
      kBranchingExperiment, "run",
      {"--set",
       "models.net.layers=[flatten, {type: dense, units: 5, init: {type: normal, std: 100}}, softmax]"});
  EXPECT_EQ(result.status, 0);
  // A second softmax would keep the loss below log(4 + e).
  EXPECT_GT(bench.summary("run")["models"]["net"]["loss"], 10);
  for (const Json& line : bench.lines("run/metrics.jsonl"))
    EXPECT_TRUE(line.value("test", line)["loss"].is_number()) << line;
}

TEST(FieldCases, BatchNormOverALastBatchOfOneSampleKeepsWeightsFinite) {
  Workbench bench;
  EXPECT_TRUE(all_finite(bench.train(
      kBranchingExperiment, "run",
      {"--set", "data.train.limit=17", "--set",
       "models.net.layers=[flatten, {type: dense, units: 6}, batch_norm, {type: dense, units: 5}]"})));
  EXPECT_EQ(bench.summary("run")["skipped_steps"], 0);
}

TEST(NonFinite, OneBadSampleSkipsItsStepsOnEveryStage) {
  Workbench bench;
  const Tensor x = random_floats({43, 2, 8, 8});
  x.values<float>()[(7 * 128) + 3] = NAN;
  write_npy(bench / "x.npy", x);
  const TensorMap split =
      bench.train(kBranchingExperiment + devices({"a", "b", "c", "d"}, "") + kFourStages, "split");
  EXPECT_TRUE(all_finite(split));
  EXPECT_TRUE(same_bits(split, bench.train(kBranchingExperiment, "unsplit")));
  EXPECT_EQ(bench.summary("split")["skipped_steps"], 3);
  EXPECT_THAT(bench.read("split.log"), HasSubstr("in sample 7"));
}

TEST(NonFinite, ALossThatStaysSoStopsTheRun) {
  Workbench bench;
  const auto result = bench.run(kBranchingExperiment, "run",
                                {"--set", "train.optimizer.lr=1e30", "--set", "train.epochs=1000"});
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.output,
              HasSubstr("error[diverged]: the loss or its gradient stayed non-finite for 20 steps"));
  EXPECT_EQ(bench.summary("run")["status"], "failed");
  EXPECT_FALSE(std::filesystem::exists(bench / "run/net.safetensors"));
  EXPECT_EQ(bench.run(kBranchingExperiment, "short", {"--set", "train.optimizer.lr=1e30"}).status, 1)
      << "it ends before the twentieth";
}

}  // namespace
}  // namespace baton::test
