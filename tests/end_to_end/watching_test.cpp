// Validation data, early stopping and the best weights.

#include "support/clients.h"

namespace baton::test {
namespace {

/// Its labels are random, so the validation loss soon rises.
const Names kWatched = {"data.validation=0.3", "train.epochs=40", "train.lr_schedule=constant",
                        "train.early_stopping={patience: 2}"};

class Watching : public ::testing::Test {
 protected:
  TensorMap train(const std::string& experiment, const std::string& out, const Names& more = {},
                  const Names& flags = {}) {
    Names words = overrides(kWatched);
    for (const Names& part : {overrides(more), flags}) words.insert(words.end(), part.begin(), part.end());
    return bench.train(experiment, out, words);
  }

  /// Expects the run to have stopped two evaluations after its best, and to have kept and tested the weights
  /// of that step.
  void expect_best_kept(const std::string& experiment) {
    const TensorMap kept = train(experiment, "run");
    const Json summary = bench.summary("run");
    std::vector<Json> lines = bench.lines("run/metrics.jsonl");
    EXPECT_EQ(lines.back()["step"], summary["steps"]);
    EXPECT_EQ(std::ranges::count_if(lines, [](const Json& line) { return line.contains("test"); }), 1);
    std::erase_if(lines, [](const Json& line) { return !line.contains("validation"); });
    const auto best =
        std::ranges::min_element(lines, {}, [](const Json& line) { return line["validation"]["loss"]; });
    EXPECT_EQ(lines.end() - best, 3);
    EXPECT_EQ((*best)["validation"]["samples"], 13);
    EXPECT_EQ(summary["stopped_early"], true);
    EXPECT_EQ(summary["best"]["step"], (*best)["step"]);
    EXPECT_EQ(summary["models"]["net"]["validation"]["loss"], (*best)["validation"]["loss"]);
    EXPECT_TRUE(same_bits(
        train(experiment, "short", {"train.early_stopping=", "train.steps=" + (*best)["step"].dump()}),
        kept));
    EXPECT_EQ(summary["models"]["net"]["loss"], bench.summary("short")["models"]["net"]["loss"]);
  }

  Workbench bench;
};

TEST_F(Watching, StopsEarlyAndKeepsTheBestWeights) {
  expect_best_kept(kBranchingExperiment);
  EXPECT_THAT(bench.baton({"run", bench / "run/experiment.yaml", "--resume"}).output,
              HasSubstr("has already finished"));
  EXPECT_FALSE(
      is_close(train(kBranchingExperiment, "last", {"train.keep_best=false"}), bench.weights("run"), 1e-4));
}

TEST_F(Watching, DoesSoWithClients) { expect_best_kept(kThreeClients); }

TEST_F(Watching, DecidesAlikeAfterKillsOnAnOwnerAndWhenResumed) {
  const TensorMap expected = train(kBranchingExperiment, "whole");
  const std::string split = kBranchingExperiment + "devices: {a: , b: , c: , d: }\n" + kFourStages;
  EXPECT_TRUE(same_bits(train(split, "killed",
                              {"faults=[{at_step: 2, kill: b}, {at_step: 5, kill: c}, {at_step: 6, kill: a}, "
                               "{at_step: 70, start: a}]"}),
                        expected));
  EXPECT_TRUE(same_bits(train(split, "owned", {"data.device=a", "data.send=[label]"}), expected));
  train(kBranchingExperiment, "resumed", {"train.epochs=2"});
  EXPECT_TRUE(same_bits(train(kBranchingExperiment, "resumed", {}, {"--resume"}), expected));
  for (const char* out : {"killed", "owned", "resumed"})
    EXPECT_EQ(bench.summary(out)["best"], bench.summary("whole")["best"]) << out;
}

TEST_F(Watching, NeedsValidationDataAndAScoreThatTheModelHas) {
  EXPECT_THAT(bench.run(kBranchingExperiment, "none", overrides({"train.keep_best=true"})).output,
              HasSubstr("needs validation data"));
  EXPECT_THAT(bench
                  .run(kBranchingExperiment, "map",
                       overrides({"train.keep_best=true", "data.validation=0.2", "train.watch=map"}))
                  .output,
              HasSubstr("unknown watch 'map'"));
}

}  // namespace

}  // namespace baton::test
