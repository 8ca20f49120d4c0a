// Runs that are interrupted, killed or damaged, and go on with --resume.
#include <csignal>
#include "baton/engine/data/arrays/array_file.h"
#include "baton/engine/platform/system.h"
#include "baton/orchestrator/checkpoints/store.h"
#include "support/workbench.h"

namespace baton::test {
namespace {

namespace fs = std::filesystem;

const std::string kFour = kBranchingExperiment + "devices: {a: , b: , c: , d: }\n" + kFourStages;

class Resume : public ::testing::Test {
 protected:
  /// Leaves the folder of a run on four stages that was killed with a checkpoint of step 4, in mid-epoch.
  void stop_early(const std::string& out) {
    reference = bench.train(kBranchingExperiment, "unsplit");
    ChildProcess& run =
        bench.start_run(kFour, out,
                        {"--set", "recovery.checkpoint_every=2", "--set", "faults=[{at_step: 5, freeze: a}]",
                         "--set", "recovery.heartbeat_timeout=1h"});
    wait_until(
        [&] {
          return !bench.events(out, "checkpoint").empty() &&
                 bench.events(out, "checkpoint").back()["step"] == 4;
        },
        "the checkpoint");
    kill(run.pid(), SIGKILL);
    bench.finish(run, out + ".log");
  }

  Workbench::Result resume(const std::string& experiment, const std::string& out,
                           const std::string& assignment = "seed=5") {
    return bench.run(experiment, out, {"--resume", "--set", assignment});
  }

  Workbench bench;
  TensorMap reference;
};

TEST_F(Resume, SavedOnFourStagesItGoesOnWithOneTwoOrThree) {
  stop_early("run");
  EXPECT_THAT(bench.baton({"status", bench / "run"}).output,
              AllOf(HasSubstr("stopped"), ::testing::ContainsRegex("checkpoint_step +4")));
  const Names placements = {"[{device: a}]", "[{device: b, until: late}, {device: a}]",
                            "[{device: c, until: stem}, {device: b, until: flat}, {device: a}]"};
  for (const int count : {1, 2, 3}) {
    const std::string out = fmt::format("on{}", count);
    fs::copy(bench / "run", bench / out, fs::copy_options::recursive);
    const auto result = resume(kFour, out, "placement=" + placements[count - 1]);
    ASSERT_THAT(result.output, HasSubstr("Resuming after step 4"));
    EXPECT_TRUE(same_bits(bench.weights(out), reference)) << count;
    bench.expect_each_step_once(out);
  }
}

TEST_F(Resume, AfterKillsInMidCheckpointAgentsStartedByHandFindItAgain) {
  const std::string by_hand = kBranchingExperiment +
                              "devices: {a: {launch: join}, b: {launch: join}}\nplacement: [{device: a, "
                              "until: late}, {device: b}]\nrecovery: {checkpoint_every: 1}\n";
  const Names arguments = {"--set", "train.epochs=100", "--resume"};
  ChildProcess* run = &bench.start_run(by_hand, "run", arguments);
  const std::string token = bench.token("run");
  ChildProcess& a = bench.start_agent("run", "a");
  bench.start_agent("run", "b");
  for (const int step : {10, 40, 70}) {
    bench.wait_for_step("run", step);
    kill(run->pid(), step == 40 ? SIGINT : SIGKILL);
    EXPECT_EQ(bench.finish(*run, "run.log").status, step == 40 ? 130 : -SIGKILL);
    run = &bench.start_run(by_hand, "run", arguments);
  }
  ASSERT_EQ(bench.finish(*run, "run.log").status, 0);
  EXPECT_EQ(bench.finish(a, "a.log").status, 0);
  EXPECT_EQ(bench.token("run"), token);
  EXPECT_TRUE(same_bits(bench.weights("run"),
                        bench.train(kBranchingExperiment, "unsplit", {arguments[0], arguments[1]})));
  bench.expect_each_step_once("run");
  EXPECT_EQ(FolderDisk(bench / "run/checkpoints").list().size(), 2U);
}

TEST_F(Resume, CtrlCSavesTheLastStepAndOnlyOneOrchestratorHasTheFolder) {
  const std::string endless = "train.epochs=100000";
  ChildProcess& run = bench.start_run(kFour, "run", {"--set", endless});
  bench.wait_for_step("run", 3);
  const auto second = bench.baton({"run", bench / "run/experiment.yaml", "--resume"});
  EXPECT_EQ(second.status, 2);
  EXPECT_THAT(second.output, HasSubstr("another orchestrator is running"));
  kill(run.pid(), SIGINT);
  EXPECT_EQ(bench.finish(run, "run.log").status, 130);
  EXPECT_EQ(bench.summary("run")["status"], "interrupted");
  EXPECT_EQ(bench.events("run", "checkpoint").back()["step"], bench.summary("run")["steps"]);
  bench.expect_no_agent_left("run");
}

TEST_F(Resume, AFinishedRunIsLeftAloneUnlessItGetsMoreEpochs) {
  const std::string constant = "train.lr_schedule=constant";
  bench.train(kBranchingExperiment, "run", {"--set", constant});
  const std::string events = bench.read("run/events.jsonl");
  EXPECT_EQ(resume(kBranchingExperiment, "run", constant).status, 0);
  EXPECT_EQ(bench.read("run/events.jsonl"), events);
  fs::remove(bench / "run/net.safetensors");
  EXPECT_EQ(resume(kBranchingExperiment, "run", constant).status, 0);
  EXPECT_TRUE(fs::exists(bench / "run/net.safetensors")) << "lost weights are written again";
  const Names longer = {"--set", constant, "--set", "train.epochs=5", "--resume"};
  EXPECT_TRUE(
      same_bits(bench.train(kFour, "run", longer), bench.train(kBranchingExperiment, "at-once", longer)));
  bench.expect_each_step_once("run");
}

TEST_F(Resume, AChangedExperimentIsRefusedNamingTheDifference) {
  bench.train(kBranchingExperiment, "run");
  const std::string summary = bench.read("run/summary.json");
  write_npy(bench / "other.npy", random_floats({43, 2, 8, 8}, "other"));
  const std::vector<Names> cases = {
      {"models.net.layers.scores.units=6", "models.net.layers.11.units is 6, but was 5"},
      {"train.batch_size=8", "train.batch_size is 8, but was 16"},
      {"train.clip_norm=", "train.clip_norm was 0.5, but is not set"},
      {"data.train.arrays.input=other.npy", "the content of data.train.input has changed"},
      {"train.epochs=1", "already done 9 steps"},
  };
  for (const Names& entry : cases) {
    const auto result = resume(kBranchingExperiment, "run", entry[0]);
    EXPECT_EQ(result.status, 2) << entry[0];
    EXPECT_THAT(result.output, HasSubstr(entry[1]));
  }
  EXPECT_EQ(resume(kBranchingExperiment, "run", "train.optimizer.lr=1e-2").status, 0) << "the same number";
  EXPECT_EQ(bench.read("run/summary.json"), summary);
}

TEST_F(Resume, ADamagedCheckpointIsPassedOverAndANewerFormatRefused) {
  stop_early("run");
  const std::string name = "/checkpoints/step-000000004.safetensors";
  const std::string sound = bench.read("run" + name);
  std::string flipped = sound;
  flipped[flipped.size() - 9] ^= 1;
  std::string newer = sound;
  newer[newer.find(R"("baton_checkpoint":"1")") + 20] = '7';
  for (const auto& [out, content] :
       {std::pair{"flipped", flipped}, {"truncated", sound.substr(0, sound.size() / 2)}}) {
    fs::copy(bench / "run", bench / out, fs::copy_options::recursive);
    bench.write(out + name, content);
    EXPECT_THAT(
        resume(kBranchingExperiment, out).output,
        AllOf(HasSubstr("step-000000004.safetensors is damaged"), ::testing::Not(HasSubstr("after step 4"))));
    EXPECT_TRUE(same_bits(bench.weights(out), reference));
    bench.expect_each_step_once(out);
  }
  bench.write("run" + name, newer);
  const auto result = resume(kBranchingExperiment, "run");
  EXPECT_EQ(result.status, 2);
  EXPECT_THAT(result.output, HasSubstr("version 7, and this Baton reads up to version 3"));
}

TEST_F(Resume, FailedWritesLeaveTheLastGoodCheckpointAndTheRunGoesOn) {
  stop_early("run");
  const std::string good = bench.read("run/checkpoints/step-000000004.safetensors");
  // A limit on file sizes that the weights meet, but a checkpoint, with Adam's state, does not.
  const std::string command = fmt::format(
      "ulimit -f 24; exec {} run {} --resume --set faults=[] --metrics 127.0.0.1:0",
      own_executable().replace_filename("baton").string(), (bench / "run/experiment.yaml").string());
  ChildProcess run({"/bin/sh", "-c", command}, bench / "limited.log");
  const auto result = bench.finish(run, "limited.log");
  EXPECT_THAT(result.output,
              AllOf(HasSubstr("checkpoints are not being saved"), HasSubstr("File too large")));
  EXPECT_TRUE(same_bits(bench.weights("run"), reference));
  EXPECT_EQ(bench.read("run/checkpoints/step-000000004.safetensors"), good);
  for (const std::string& name : FolderDisk(bench / "run/checkpoints").list())
    EXPECT_FALSE(name.ends_with(".partial"));
}

TEST(StoredFormats, AKeptShareOfVersionOneIsEvaluatedAndGoesOn) {
  Workbench bench;
  fs::copy(source_path("tests/fixtures/kept-1"), bench / "run", fs::copy_options::recursive);
  EXPECT_THAT(bench.baton({"eval", bench / "run"}).output, HasSubstr("0.5223"));
  const auto result = bench.baton({"run", bench / "run/experiment.yaml", "--resume", "--set", "train.steps=3",
                                   "--metrics", "127.0.0.1:0"});
  EXPECT_EQ(result.status, 0);
  EXPECT_THAT(result.output, HasSubstr("Resuming after step 2"));
}

TEST(StoredFormats, AnExportOfVersionOneAnswersWithNames) {
  Workbench bench;
  const auto result =
      bench.baton({"predict", source_path("tests/fixtures/export-1.onnx"), "--input",
                   source_path("tests/fixtures/kept-1/t.csv"), "--output", bench / "answers.csv"});
  ASSERT_EQ(result.status, 0) << result.output;
  EXPECT_THAT(bench.read("answers.csv"), AllOf(HasSubstr("row 2,small,0.99"), HasSubstr("row 5,large,0.99")));
}

TEST(StoredFormats, ARunFolderOfVersionOneStillOpensAndGoesOn) {
  Workbench bench;
  fs::copy(source_path("tests/fixtures/run-1"), bench / "run", fs::copy_options::recursive);
  EXPECT_EQ(Json::parse(bench.baton({"status", bench / "run", "--json"}).output)["checkpoint_step"], 2);
  EXPECT_EQ(bench.baton({"export", bench / "run", "--output", bench / "net.onnx"}).status, 0);
  const auto result = bench.baton({"run", bench / "run/experiment.yaml", "--resume", "--set", "train.steps=3",
                                   "--metrics", "127.0.0.1:0"});
  EXPECT_EQ(result.status, 0);
  EXPECT_THAT(result.output, HasSubstr("Resuming after step 2"));
  bench.expect_each_step_once("run");
  const Json summary = Json::parse(bench.read("run/summary.json"));
  EXPECT_EQ(summary["exact"], false);
  EXPECT_THAT(summary["inexact_because"].dump(), HasSubstr("the arithmetic has changed"));
}

}  // namespace

}  // namespace baton::test
