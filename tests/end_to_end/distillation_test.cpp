// Teachers and students through the real binaries.
#include <csignal>
#include "baton/engine/data/arrays/array_file.h"
#include "baton/engine/formats/safetensors.h"
#include "baton/engine/onnx/import.h"
#include "support/puppet.h"
#include "support/workbench.h"

namespace baton::test {
namespace {

using ::testing::ContainsRegex;
using ::testing::Not;

/// The teacher is the run "teacher", which has batch normalisation, dropout and its own normalisation.
const std::string kTaught = R"(
data: {train: {arrays: {input: x.npy, label: y.npy}}, test: {arrays: {input: x.npy, label: y.npy}, limit: 21}}
models:
  big: {run: teacher, frozen: true}
  net:
    layers: [{type: conv, filters: 3, kernel: 3, stride: 2, name: map}, relu, {type: flatten, name: flat}, dropout, {type: dense, units: 5}]
losses:
  - {type: cross_entropy, prediction: net, weight: 0.1}
  - {type: kd, prediction: net, target: big, weight: 0.9, ramp_epochs: 1}
  - {type: hint, prediction: net.map, target: big.late}
train: {epochs: 3, batch_size: 16, micro_batches: 3, optimizer: {type: adam, lr: 0.01}, clip_norm: 0.5}
)";

const std::string kEachInTwo = R"(devices: {a: , b: , c: , d: }
placement: [{device: c, model: net, until: map}, {device: a, model: big, until: thinned}, {device: b, model: big}, {device: d, model: net}]
)";

class Distillation : public ::testing::Test {
 protected:
  Distillation() { bench.train(kBranchingExperiment, "teacher"); }

  TensorMap train(const std::string& experiment, const std::string& out, const Names& assignments = {}) {
    return bench.train(experiment, out, overrides(assignments));
  }
  TensorMap weights_of(const std::string& out, const std::string& model) const {
    return read_safetensors(bench / out / (model + ".safetensors")).tensors;
  }

  std::vector<double> terms(const std::string& out, const std::string& term) const {
    std::vector<double> values;
    for (const Json& line : bench.lines(out + "/metrics.jsonl")) {
      if (line.contains("terms")) values.push_back(line["terms"].at(term));
    }
    return values;
  }

  Workbench bench;
};

TEST_F(Distillation, OneAgentTwoAndEachCutInTwoGiveTheSameBitsEvenIfTheTeacherIsKilled) {
  const TensorMap one = train(kTaught, "one");
  EXPECT_EQ(keys_of(one), (Names{"4.bias", "4.weight", "map.bias", "map.weight"}))
      << "the adapter is no part of the student";
  EXPECT_TRUE(same_bits(
      train(kTaught + "devices: {a: , b: }\nplacement: [{device: a, model: big}, {device: b, model: net}]",
            "two"),
      one));
  EXPECT_TRUE(same_bits(train(kTaught + kEachInTwo, "four"), one));
  EXPECT_TRUE(same_bits(train(kTaught + kEachInTwo, "killed",
                              {"faults=[{at_step: 4, kill: a}]", "recovery.checkpoint_every=3"}),
                        one));
  EXPECT_EQ(bench.summary("killed")["recoveries"], 1);
  const Json first = bench.lines("one/metrics.jsonl")[0];
  EXPECT_DOUBLE_EQ(first["loss"], (0.1 * terms("one", "cross_entropy")[0]) + (0.3 * terms("one", "kd")[0]) +
                                      terms("one", "hint")[0])
      << "a third of the way up the ramp";
}

TEST_F(Distillation, ATeacherWithBatchNormAndDropoutNeverChanges) {
  train(kTaught, "run", {"train.optimizer.lr=0", "train.shuffle=false", "models.net.layers.3.p=0"});
  const std::vector<double> kd = terms("run", "kd");
  EXPECT_EQ(kd[0], kd[3]);
  EXPECT_EQ(kd[0], kd[6]);
  EXPECT_EQ(bench.summary("run")["models"]["big"]["loss"], bench.summary("teacher")["models"]["net"]["loss"]);
  EXPECT_FALSE(std::filesystem::exists(bench / "run/big.safetensors"));
}

TEST_F(Distillation, TheTeacherWorksAheadAndSendsOnlyItsTopScores) {
  const std::string two = kTaught +
                          "devices: {a: {launch: join}, b: {launch: join}}\nplacement: [{device: a, model: "
                          "big}, {device: b, model: net}]";
  const Names top = overrides({"losses=[{type: kd, top_k: 2}]"});
  EXPECT_THAT(bench.baton({"check", bench.write("e.yaml", two), top[0], top[1]}).output,
              AllOf(ContainsRegex("b +training +activation[^\n]*int64 \\[6, 2\\]"),
                    Not(HasSubstr("float32 [6, 5]")), Not(HasSubstr("external error"))));
  bench.start_run(two, "run", top);
  bench.start_agent("run", "b");
  wait_until([&] { return !bench.events("run", "joined").empty(); }, "the student");
  // The student is stopped as soon as it is ready, so it finishes no step that the teacher could wait for.
  int64_t furthest = 0;
  Puppet(bench.token("run"), "a").run([&](const Job& job) -> Puppet::Fate {
    if (const auto* task = std::get_if<TaskJob>(&job);
        task != nullptr && std::exchange(furthest, task->call.step) == 0)
      kill(bench.pid_of("run", "b"), SIGSTOP);
    return {.halts = furthest == 3};
  });
  EXPECT_EQ(furthest, 3);
  EXPECT_TRUE(bench.lines("run/metrics.jsonl").empty());
}

TEST_F(Distillation, TheCacheGivesTheLiveLossesOrIsDeclinedWithAReason) {
  const TensorMap live = train(kTaught, "live");
  const TensorMap cached = train(kTaught + kEachInTwo, "cached", {"models.big.cache=true"});
  EXPECT_THAT(bench.read("cached.log"), HasSubstr("Filling the cache"));
  EXPECT_TRUE(is_close(cached, live, 1e-5));
  EXPECT_THAT(terms("cached", "kd"), ::testing::Pointwise(::testing::DoubleNear(1e-5), terms("live", "kd")));

  const Names spilled = {"models.big.cache={memory: 1KiB}", "faults=[{at_step: 5, kill: d}]",
                         "train.epochs=2"};
  train(kTaught + kEachInTwo, "refilled", spilled);
  EXPECT_TRUE(same_bits(bench.train(kTaught, "refilled", {"--resume", "--set", spilled[0]}), cached));

  const std::string flips = "data.transforms=[random_flip]";
  EXPECT_TRUE(same_bits(train(kTaught, "declined", {flips, "models.big.cache=true"}),
                        train(kTaught + kEachInTwo, "flipped", {flips})));
  EXPECT_THAT(bench.read("declined.log"),
              HasSubstr("gets no cache, because of 'big': random_flip makes its input differ"));
  EXPECT_FALSE(is_close(bench.weights("flipped"), live, 1e-3));
}

TEST_F(Distillation, BothSeeTheSameAugmentedSampleAtTheirOwnSize) {
  train(kTaught, "same",
        {"data.transforms=[random_flip]", "models.net={run: teacher, frozen: ['!scores.*']}",
         "losses=[{type: mse, prediction: net.early, target: big.early}, {type: cross_entropy, prediction: "
         "net}]"});
  EXPECT_THAT(terms("same", "mse"), ::testing::Each(0));
  train(kTaught, "sized", {"models.net.transforms=[{type: resize, size: 5}, {type: normalize, std: 2}]"});
  EXPECT_EQ(bench.weights("sized").at("4.weight").shape(), (Shape{5, 12}));
  EXPECT_THAT(bench.baton({"export", bench / "sized", "--output", bench / "s.onnx"}).output,
              AllOf(HasSubstr("[batch, 2, 8, 8]"), HasSubstr("'resize'")));
}

TEST_F(Distillation, TheControlIsTheStudentOnLabelsAloneAndOnlyTheStudentIsExported) {
  const Names few = {"data.train.labelled=20", "models.net.layers.3.p=0"};
  const TensorMap taught = train(kTaught + kEachInTwo, "run", {few[0], few[1], "control=net"});
  EXPECT_TRUE(same_bits(taught, train(kTaught, "without", few)))
      << "the control changes nothing for the student";
  EXPECT_TRUE(same_bits(weights_of("run", "net-alone"),
                        train(kTaught, "alone", {few[0], few[1], "losses=[cross_entropy]"})));
  EXPECT_THAT(bench.read("run.log"),
              ContainsRegex("big +teacher +[0-9.]+% +981 .* ms\n +net-alone +alone .*\n +net +taught"));
  ASSERT_EQ(bench.baton({"export", bench / "run", "--output", bench / "s.onnx"}).status, 0);
  EXPECT_TRUE(same_bits(import_onnx(bench / "s.onnx").model.state(), taught));
  for (const char* model : {"big", "net", "net-alone"}) {
    EXPECT_EQ(Json::parse(bench.baton({"eval", bench / "run", "--model", model, "--json"}).output)["loss"],
              bench.summary("run")["models"][model]["loss"])
        << model;
  }
}

TEST_F(Distillation, UnlabelledSamplesCountOnlyForTheTeachersTerms) {
  write_npy(bench / "more.npy", random_floats({21, 2, 8, 8}, "more"));
  train(kTaught, "run", {"data.unlabelled=more.npy", "train.shuffle=false", "train.epochs=1"});
  ASSERT_EQ(bench.summary("run")["steps"], 4);
  EXPECT_EQ(terms("run", "cross_entropy").back(), 0);
  EXPECT_GT(terms("run", "kd").back(), 0);
  train(kTaught, "none", {"data.train.arrays={input: more.npy}", "losses=[kd]"});
  EXPECT_TRUE(bench.summary("none")["models"]["net"].contains("accuracy") &&
              bench.summary("none")["models"]["net"].contains("agreement"));
}

TEST_F(Distillation, ARegressionSkipsItsUnlabelledSamples) {
  write_npy(bench / "values.npy", random_floats({43, 5}));
  train(kTaught, "run",
        {"data={train: {arrays: {input: x.npy, label: values.npy}}, labelled: 10}", "losses=[mse, kd]"});
  EXPECT_THAT(terms("run", "mse"), ::testing::Each(::testing::Lt(10)));
}

TEST_F(Distillation, EvalUsesTheTrainedAdapterAndRefusesAChangedTeacher) {
  train(kTaught, "run",
        {"data={train: &all {arrays: {input: x.npy}}, test: *all}",
         "losses=[{type: hint, prediction: net.map, target: big.late}]"});
  EXPECT_EQ(Json::parse(bench.baton({"eval", bench / "run", "--json"}).output)["loss"],
            bench.summary("run")["models"]["net"]["loss"]);
  std::filesystem::remove_all(bench / "teacher");
  bench.train(kBranchingExperiment, "teacher", {"--set", "seed=6"});
  EXPECT_THAT(bench.baton({"eval", bench / "run"}).output,
              HasSubstr("the frozen weights of 'big' have changed"));
  EXPECT_THAT(bench.baton({"export", bench / "run", "--model", "big", "--output", bench / "t.onnx"}).output,
              HasSubstr("have changed"));
}

TEST_F(Distillation, PeersThatTeachEachOtherWithTheirOwnOptimizersRunOnSeveralAgents) {
  const Names mutual = {
      "models.peer={layers: [flatten, {type: dense, units: 5}], optimizer: {type: sgd, lr: 0.1}}",
      "losses=[{type: kd, prediction: net, target: {peer: 1, big: 3}}, {type: kd, prediction: peer, target: "
      "net, temperature: 1}, {type: dkd, prediction: peer, target: big}]"};
  const TensorMap one = train(kTaught, "one", mutual);
  EXPECT_TRUE(same_bits(train(kTaught + "devices: {a: , b: , c: }\nplacement: [{device: a, model: net}, "
                                        "{device: b, model: peer}, {device: c, model: big}]",
                              "three", mutual),
                        one));
  EXPECT_TRUE(same_bits(weights_of("three", "peer"), weights_of("one", "peer")));
  const TensorMap saved = read_safetensors(bench / "one/checkpoints/step-000000009.safetensors").tensors;
  EXPECT_TRUE(saved.contains("net.4.weight/exp_avg") && !saved.contains("peer.1.weight/exp_avg"));
  EXPECT_THAT(bench.baton({"export", bench / "one", "--output", bench / "s.onnx"}).output,
              HasSubstr("--model"));
}

TEST_F(Distillation, AMovingAverageFollowsItsStudent) {
  const auto run = [&](const std::string& out, int steps, const std::string& more) {
    return train(kTaught + more, out,
                 {"models.big={average: {of: net, decay: 0.75}}",
                  "losses=[cross_entropy, {type: mse, target: big}]", fmt::format("train.steps={}", steps)});
  };
  run("four", 4, "");
  const TensorMap student =
      run("five", 5, "devices: {a: , b: }\nplacement: [{device: a, model: big}, {device: b, model: net}]");
  TensorMap expected = weights_of("four", "big");
  for (auto& [name, value] : expected) {
    for (int64_t i = 0; i < value.elements(); ++i)
      value.values<float>()[i] = static_cast<float>((0.75 * value.at(i)) + (0.25 * student.at(name).at(i)));
  }
  EXPECT_TRUE(is_close(weights_of("five", "big"), expected, 1e-7));
  EXPECT_FALSE(is_close(expected, student, 1e-4));
}

TEST_F(Distillation, PhasesHaveTheirOwnLossesFrozenPartsAndOptimizersAndResumeWorksAcrossThem) {
  const std::string phased = kTaught + R"(phases:
  - {name: teach, losses: [{type: cross_entropy, prediction: big}], models: {big: {frozen: false}}, train: {steps: 4}}
  - {name: hints, losses: [{type: hint, prediction: net.map, target: big.late}], train: {epochs: 1, batch_size: 8, optimizer: sgd}}
  - {name: logits, models: {net: {frozen: [map.*]}}, train: {epochs: 2}}
)";
  const TensorMap whole = train(phased, "whole");
  EXPECT_EQ(bench.summary("whole")["steps"], 16);
  EXPECT_FALSE(same_bits(weights_of("whole", "big"), bench.weights("teacher")));
  const TensorMap last = read_safetensors(bench / "whole/checkpoints/step-000000016.safetensors").tensors;
  EXPECT_EQ(last.at("net.4.weight/updates").at(0), 6);
  EXPECT_FALSE(last.contains("net.map.weight/updates") || last.contains("big.scores.weight/exp_avg"));
  for (const int step : {4, 7, 10}) {
    const std::string out = fmt::format("stopped{}", step);
    bench.run(phased + kEachInTwo, out,
              overrides({"placement.1.pinned=true", "recovery={wait: 2s, checkpoint_every: 2}",
                         fmt::format("faults=[{{at_step: {}, kill: a}}]", step)}));
    EXPECT_EQ(bench.summary(out)["status"], "failed");
    EXPECT_TRUE(same_bits(bench.train(phased, out, {"--resume"}), whole)) << step;
    bench.expect_each_step_once(out);
  }
}

TEST_F(Distillation, MistakesAreRefusedBeforeTraining) {
  const std::vector<Names> cases = {
      {"losses.2.target=big.lat", "did you mean 'big.late'?"},
      {"models.net.layers.4.units=6", "6 classes against 5"},
      {"losses.2.target=big.flat",
       "no adapter joins these: the prediction is [6, 3, 3, 3], and the target [6, 128]"},
      {"losses.1.temperature=0", "'temperature' must be at least"},
      {"models.big.frozen=", "nothing to train in the model 'big'"},
      {"losses.1.mask=input", "needs 1 value(s) of 'input' for each sample"},
      {"placement=[{device: local, model: net}]", "no stage for the model 'big'"},
      {"losses.1={type: kd, prediction: big, target: net}", "its prediction, 'big', is frozen"},
      {"models.big.frozen=[stem.*]", "nothing to train in the model 'big'"},
      {"control=nett", "did you mean 'net'?"},
      {"data.train.labelled=44", "only 43 samples"},
  };
  for (const Names& entry : cases) {
    const auto result = bench.run(kTaught, "run", {"--set", entry[0]});
    EXPECT_EQ(result.status, 2) << entry[0];
    EXPECT_THAT(result.output, HasSubstr(entry[1]));
  }
}

}  // namespace

}  // namespace baton::test
