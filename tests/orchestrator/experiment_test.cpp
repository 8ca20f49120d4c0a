// Reading experiment files.
#include "baton/engine/data/arrays/array_file.h"
#include "baton/engine/formats/safetensors.h"
#include "baton/orchestrator/experiment/yaml.h"
#include "baton/orchestrator/planner/deployment.h"
#include "support/workbench.h"

namespace baton::test {
namespace {

class ExperimentFile : public ::testing::Test {
 protected:
  Experiment load(const std::string& text, const Names& overrides = {}) {
    return load_experiment(bench.write("e.yaml", text), overrides);
  }

  /// The error for the branching experiment with one piece of its text replaced.
  std::string error_with(const std::string& old_text, const std::string& new_text) {
    std::string text = kBranchingExperiment + "devices: {a: , b: , c: , d: }\n" + kFourStages;
    text.replace(text.find(old_text), old_text.size(), new_text);
    return error_of([&] {
      const Experiment experiment = load(text);
      const RunSchedule schedule(experiment);
    });
  }

  Workbench bench;
};

TEST_F(ExperimentFile, MistakesAreRefusedWithTheirPlaceAndValues) {
  write_npy(bench / "short.npy", random_labels({42}, 5));
  write_npy(bench / "wide.npy", random_floats({43, 2, 8, 9}));
  write_npy(bench / "pairs.npy", random_labels({43, 2}, 5));
  write_npy(bench / "ignored.npy", Tensor::integers({43}, Ints(43, -100)));
  bench.write("cut.npy", bench.read("x.npy").substr(0, 1000));
  const std::vector<Names> cases = {
      {"batch_size", "batchsize", "e.yaml:23:3: error[key]: unknown key 'batchsize'",
       "did you mean 'batch_size'?"},
      {"units: 5", "unit: 5", "e.yaml:20:23: error[key]", "did you mean 'units'?"},
      {"batch_norm\n", "batchnorm\n", "e.yaml:10:9: error[value]", "did you mean 'batch_norm'?"},
      {"clip_norm: 0.5", "epochs: 4",
       "e.yaml:27:3: error[key]: key 'epochs' is repeated; it is also on line 22"},
      {"lr: 0.01", "lr: 0.0.1", "e.yaml:25:31: error[value]", "'0.0.1' is not a number"},
      {"batch_size: 16", "batch_size: 1.5", "e.yaml:23:15:", "whole number, but is 1.5"},
      {"batch_size: 16", "batch_size: 0", "at least 1, but is 0"},
      {"batch_size: 16", "batch_size: 2", "a batch of 2 cannot be split into 3"},
      {"p: 0.2", "p: 1", "below 1, but is 1"},
      {"{type: flatten, name: flat}", "relu", "e.yaml:20:9: error[shape]: layer 'scores' (dense)", "[6, 128]",
       "[6, 8, 4, 4]"},
      {"units: 5", "units: 5, inputs: 100", "layer 'scores' (dense): expects [6, 100], but gets [6, 128]"},
      {"kernel: 2}", "kernel: 9}", "e.yaml:17:9: error[shape]: layer '8' (max_pool)", "[9, 9]", "[8, 8]"},
      {"groups: 8", "groups: 3", "3 groups", "8 channels"},
      {"filters: 8, kernel: 1", "filters: 4, kernel: 1", "layer '5' (residual)", "[6, 4, 8, 8]",
       "[6, 8, 8, 8]"},
      {"[early, late]", "[erly, late]", "did you mean 'early'?"},
      {"name: late", "name: early", "'early' is taken"},
      {"units: 5", "units: 4", "e.yaml:3:", "y.npy has the label 4 in sample",
       "layer 'scores' (dense) gives 4 classes"},
      {"units: 5", "units: 2000000000", "e.yaml:20:9", "layer 'scores' (dense)", "error[limit]"},
      {"y.npy}}", "pairs.npy}}", "pairs.npy"},
      {"y.npy}}", "short.npy}}", "e.yaml:3:41: error[data]", "42 samples", "has 43"},
      {"x.npy", "absent.npy", "e.yaml:3:27: error[file]", "absent.npy: No such file"},
      {"x.npy", "cut.npy", "e.yaml:3:27: error[data]", "cut.npy: is truncated"},
      {"x.npy", "wide.npy", "e.yaml:4:", "[2, 8, 8]", "[2, 8, 9]"},
      {"[0.1, -0.1]", "[1, 2, 3]", "'mean' has 3 values", "with 2 along"},
      {"device: c", "device: phone", "e.yaml:32:14: error[placement]: unknown device 'phone'"},
      {"until: late", "until: lat", "e.yaml:32:24: error[placement]", "did you mean 'late'?"},
      {"until: late", "until: stem", "this stage is empty"},
      {"{device: d}", "{device: d, until: flat}", "the placement ends before layer '10' (dropout)"},
      {"{a: ,", "{../a: ,", "cannot name a device"},
      {"seed: 5", "links: {activations: int2}", "'int2'"},
      {"seed: 5", "links: {activations: bf16, send_changes: true}", "int4 or int8"},
      {"{a: ,", "{a: {emulate: {latency: 2s}},", "device 'a' would seem lost"},
      {"y.npy}}", "ignored.npy}}", "every label in", "is -100"},
      {"  epochs: 3", "  epochs:\u00a03", "non-breaking spaces"},
      {"seed: 5", "version: 2", "version 2", "version 1"},
      {"seed: 5", "losses: [{type: mse}]", "layer 'scores' (dense)", "[6, 5]", "[6]"},
      {"seed: 5", "losses: [{type: cross_entropy, prediction: net.score}]", "did you mean 'net.scores'?"},
      {"seed: 5", "losses: [{type: mse, prediction: input, target: input}]", "nothing to train"},
      {"  epochs", "\tepochs", "error[syntax]", "tabs"},
  };
  for (const Names& entry : cases) {
    const std::string message = error_with(entry[0], entry[1]);
    for (const std::string& expected : std::span(entry).subspan(2)) EXPECT_THAT(message, HasSubstr(expected));
  }
}

TEST_F(ExperimentFile, LabelsOfTheWrongShapeNameTheLayerAndBothShapes) {
  write_npy(bench / "y.npy", random_labels({43, 2}, 5));
  EXPECT_THAT(error_of([&] { load(kBranchingExperiment); }),
              AllOf(HasSubstr("e.yaml:20:9"), HasSubstr("layer 'scores' (dense)"), HasSubstr("[6, 5]"),
                    HasSubstr("[6, 2]")));
}

TEST_F(ExperimentFile, WhatWouldTrainNothingUsefulIsRefusedOrWarnedOf) {
  const Experiment lone =
      load(kBranchingExperiment,
           {"train.micro_batches=16", "models.net.layers=[flatten, batch_norm, {type: dense, units: 5}]"});
  EXPECT_THAT(error_of([&] { RunSchedule{lone}; }),
              HasSubstr("layer '1' (batch_norm) gets one value for each channel"));
  write_npy(bench / "x.npy", random_floats({43, 8, 8}));
  const Names flat = {
      "data.transforms=[]",
      "models.net.layers=[{type: conv, filters: 2, kernel: 3}, flatten, {type: dense, units: 5}]"};
  EXPECT_THAT(load(kBranchingExperiment, flat).warnings.at(0).message, HasSubstr("shape: [1, 8, 8]"));
  write_npy(bench / "y.npy", random_floats({43, 5}));
  EXPECT_THAT(error_of([&] { load(kBranchingExperiment, flat); }), HasSubstr("holds probabilities"));
}

TEST_F(ExperimentFile, AWeightsFileWithATensorMissingOrMisshapenIsRefusedByName) {
  TensorMap weights = load(kBranchingExperiment).objective.model.state();
  const auto attempt = [&] {
    write_safetensors(bench / "w.safetensors", {weights});
    return error_of([&] { load(kBranchingExperiment, {"models.net.weights=w.safetensors"}); });
  };
  EXPECT_EQ(attempt(), "no error");
  weights["scores.bias"] = random_floats({6});
  EXPECT_THAT(
      attempt(),
      HasSubstr("w.safetensors: tensor 'scores.bias' is float32 [6], but the model needs float32 [5]"));
  weights.erase("scores.bias");
  EXPECT_THAT(attempt(), HasSubstr("tensor 'scores.bias', of shape [5], is missing"));
}

TEST_F(ExperimentFile, AByteOrderMarkAndCrlfChangeNothing) {
  std::string windows = "\xef\xbb\xbf";
  for (const char letter : kBranchingExperiment) windows += letter == '\n' ? "\r\n" : std::string(1, letter);
  EXPECT_EQ(to_yaml(load(windows).document), to_yaml(load(kBranchingExperiment).document));
}

TEST_F(ExperimentFile, TheFilledInExperimentReadsAsItself) {
  const std::string filled = to_yaml(load(kBranchingExperiment).document);
  EXPECT_THAT(filled, AllOf(HasSubstr("betas: [0.9, 0.999]"), HasSubstr("heartbeat_timeout: 5s"),
                            HasSubstr(bench.path().filename())));
  EXPECT_EQ(to_yaml(read_experiment(yaml(filled), "/elsewhere").document), filled);
}

TEST_F(ExperimentFile, MistakesInGroupsAndWarmUpAreRefused) {
  const auto error_for = [&](const std::string& change) {
    return error_of([&] { load(kBranchingExperiment, {"models.net.frozen=['scores.bias']", change}); });
  };
  const std::map<std::string, std::string> groups = {
      {"{match: [scores.weight, '*.bais'], lr: 0}", "'*.bais' matches no parameter that is trained"},
      {"{match: scores.bias, lr: 0}", "'scores.bias' matches no parameter that is trained"},
      {"{match: '*.running_mean', lr: 0}", "matches no parameter that is trained"},
      {"{match: ['*', '!*.bias'], lr: 0}", "cannot exclude here"},
      {"{match: [], lr: 0}", "the list of patterns is empty"},
      {"{match: [''], lr: 0}", "a pattern is empty"},
      {"{match: '*'}", "needs 'lr' or 'weight_decay'"},
      {"{lr: 0}", "'match'"},
      {"{match: '*', lr: -1}, {match: '*', lr: 1}", "-1"}};
  for (const auto& [group, message] : groups)
    EXPECT_THAT(error_for("train.optimizer.groups=[" + group + "]"), HasSubstr(message));
  EXPECT_THAT(error_for("train.lr_schedule.warmup=0.1"),
              HasSubstr("only one of 'warmup' and 'warmup_steps'"));
  EXPECT_THAT(error_for("train.lr_schedule={type: linear, warmup: 100}"), HasSubstr("100"));
}

TEST_F(ExperimentFile, WarmUpIsAShareOfTheSteps) {
  const auto schedule_of = [&](const std::string& setting) {
    return load(kBranchingExperiment, {"train.epochs=100", "train.steps=100", "train.lr_schedule=" + setting})
        .phases[0]
        .training.schedules.at(0);
  };
  EXPECT_EQ(schedule_of("{type: linear, warmup: 0.07}").warmup_steps, 7);
  EXPECT_EQ(schedule_of("{type: cosine, warmup: 0.071}").warmup_steps, 8);
  EXPECT_DOUBLE_EQ(schedule_of("{type: one_cycle, warmup_steps: 0}").peak_step, 30);
  EXPECT_DOUBLE_EQ(schedule_of("{type: one_cycle, warmup_steps: 9}").peak_step, 9);
}

TEST_F(ExperimentFile, GroupsReachTheAdaptersOfLosses) {
  const Experiment experiment = load(
      kBranchingExperiment,
      {"models.teacher={layers: [flatten, {type: dense, units: 9}], frozen: true}",
       "losses=[{type: hint, prediction: net, target: teacher}]",
       "train.optimizer={type: sgd, lr: 0.5, groups: [{match: '*', lr: 0.25}, {match: 'adapter/*', lr: 2}]}",
       "train.lr_schedule={type: linear, min_lr: 0.3}"});
  const Phase& phase = experiment.phases[0];
  const OptimizerGroups& optimizers = phase.training.optimizers;
  EXPECT_EQ(optimizers.of(phase.objective.losses[0].adapter()->weights.at(0)).rate, 2);
  EXPECT_EQ(optimizers.of("net.scores.bias").rate, 0.25);
  EXPECT_EQ(optimizers.highest_rate(0, {0, 9, 1, 2}), 2);
  EXPECT_THAT(experiment.warnings.back().message, HasSubstr("that group's rate will rise"));
}

TEST_F(ExperimentFile, EachModelAndPhaseHasItsOwnGroups) {
  const Experiment experiment =
      load(kBranchingExperiment,
           {"control=net", "phases=[{models: {net: {frozen: ['scores.*']}}}, {}]",
            "models.teacher={layers: [flatten, {type: dense, units: 5}], frozen: true}",
            "losses=[{type: cross_entropy, prediction: net}, {type: kd, prediction: net, target: teacher}]",
            "train.optimizer={type: adamw, lr: 0.5, groups: [{match: 'scores.*', lr: 0.25}]}",
            "train.lr_schedule=constant"});
  for (const Phase& phase : experiment.phases) {
    const Training& training = phase.training;
    std::vector<double> rates;
    for (const Part& part : experiment.objective.parts) {
      if (part.name == "teacher") continue;
      for (const char* name : {"scores.bias", "1.weight"})
        rates.push_back(training.schedules.at(training.optimizers.index_of(part.prefix + name)).rate(1));
    }
    EXPECT_EQ(rates, (std::vector{0.25, 0.5, 0.25, 0.5}));
  }
}

TEST_F(ExperimentFile, OverridesReachIntoMapsListsAndBareWords) {
  const Experiment experiment =
      load(kBranchingExperiment,
           {"train.optimizer=sgd", "train.optimizer.lr=1e-1", "train.steps=4",
            "models.net.layers.scores.units=7", "models.net.layers.1.eps=0.5", "devices.w.count=2"});
  const Phase& phase = experiment.phases.at(0);
  EXPECT_EQ(phase.training.optimizers.of("").kind, Optimizer::Kind::sgd);
  EXPECT_EQ(phase.training.optimizers.of("").rate, 0.1);
  EXPECT_EQ(experiment.steps(), 4);
  EXPECT_EQ(phase.objective.losses[0].classes, 7);
  EXPECT_EQ(experiment.objective.model.operations[1].attributes.real("epsilon"), 0.5);
  EXPECT_EQ(names_of(experiment.devices), (Names{"w-0", "w-1"}));
  EXPECT_THAT(error_of([&] { load(kBranchingExperiment, {"train.epoch=1"}); }),
              AllOf(HasSubstr("--set train.epoch=1: "), HasSubstr("'epochs'")));
  EXPECT_THAT(error_of([&] { load(kBranchingExperiment, {"models.net.layers.12.p=1"}); }),
              HasSubstr("has 12 items"));
}

TEST(Yaml, AnchorsAndMergesResolveWithOwnKeysWinning) {
  EXPECT_EQ(to_yaml(yaml("a: &a {x: 1, y: 2}\nb: &b {y: 3, z: 4}\nc: {x: 0, <<: [*a, *b]}\nd: *b").at("c")),
            "{x: 0, y: 2, z: 4}\n");
}

TEST(Yaml, FilesPastTheLimitsAreRefused) {
  EXPECT_THAT(error_of([] { yaml(std::string(100'000, '[')); }), HasSubstr("more than 64 levels"));
  EXPECT_THAT(error_of([] { yaml("a: &a [*a]"); }), HasSubstr("contains it"));
  EXPECT_THAT(error_of([] { yaml("a: 1\n---\nb: 2"); }), HasSubstr("second YAML document"));
  std::string bomb = "a0: &a0 x\n";
  for (int level = 1; level < 40; ++level)
    bomb += fmt::format("a{0}: &a{0} [*a{1}, *a{1}]\n", level, level - 1);
  EXPECT_THAT(error_of([&] { yaml(bomb); }), HasSubstr("more than 200000 values"));
  const Scratch scratch;
  EXPECT_THAT(error_of([&] { load_yaml(scratch.write("big", std::string(kMaxYamlBytes + 1, '#'))); }),
              HasSubstr("the limit is 1.0 MiB"));
}

}  // namespace
}  // namespace baton::test
