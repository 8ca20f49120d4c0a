// Agents with a GPU beside agents without. All but the last use the GPU that is simulated on the host.
#include <dlfcn.h>
#include <cstring>
#include <fstream>
#include "baton/engine/formats/file.h"
#include "baton/engine/platform/system.h"
#include "support/workbench.h"

namespace baton::test {
namespace {

const std::string kSplit = kBranchingExperiment + R"(devices: {cpu: {backend: eigen}, gpu: {launch: join}}
placement: [{device: cpu, until: stem}, {device: gpu}]
)";

class Gpus : public ::testing::Test {
 protected:
  /// `flaws` are those of BATON_SIMULATED_GPU, or null for this machine's own GPU.
  Workbench::Result run(const std::string& out, const char* flaws, const Names& flags,
                        const Names& assignments = {}, const std::string& experiment = kSplit) {
    Names arguments = overrides(assignments);
    arguments.insert(arguments.end(), settings.begin(), settings.end());
    ChildProcess& orchestrator = bench.start_run(experiment, out, arguments);
    const Variable simulated("BATON_SIMULATED_GPU", flaws);
    const Variable visible("CUDA_VISIBLE_DEVICES", nullptr);
    bench.start_agent(out, "gpu", flags);
    return bench.finish(orchestrator, out + ".log");
  }

  void expect_the_cpus_weights(const Workbench::Result& result) {
    ASSERT_EQ(result.status, 0) << result.output << bench.read("gpu.log");
    EXPECT_TRUE(is_close(bench.weights("run"), bench.train(kBranchingExperiment, "cpu", settings), 1e-4));
    bench.expect_each_step_once("run");
  }

  void expect_a_repeatable_split(const char* flaws) {
    expect_the_cpus_weights(run("run", flaws, {}));
    EXPECT_EQ(bench.summary("run")["devices"]["gpu"]["backend"], "cuda");
    EXPECT_EQ(bench.summary("run")["exact"], false);
    ASSERT_EQ(run("again", flaws, {"--backend", "cuda"}).status, 0);
    EXPECT_TRUE(same_bits(bench.weights("again"), bench.weights("run")));
  }

  /// It fails after its check and its profile, about halfway through the training.
  std::string failing_in_training() {
    const Scratch logs;
    run("half", ("log=" + logs.path().string()).c_str(), {}, {"train.epochs=4"});
    // The agent must time its kernels again, so that it does the same work.
    std::filesystem::remove_all(bench / "state-gpu");
    settings.emplace_back("--set=train.epochs=8");
    const std::string waits = read_text_file(logs / "waits.txt", 1 << 24);
    return fmt::format("lasts={}",
                       std::stoll(waits.substr(waits.rfind(" pieces ") + std::strlen(" pieces "))));
  }

  /// Adam would magnify the rounding of gradients that should be zero.
  Names settings =
      overrides({"train.optimizer={type: sgd, lr: 0.05, momentum: 0.9}", "recovery.checkpoint_every=2"});
  Workbench bench;
};

TEST_F(Gpus, WithoutADriverCudaIsAClearErrorAndAutoFallsBack) {
  if (dlopen("libcuda.so.1", RTLD_LAZY) != nullptr) GTEST_SKIP() << "this machine has a driver";
  expect_the_cpus_weights(run("run", nullptr, {}));
  EXPECT_THAT(bench.read("gpu.log"),
              HasSubstr("computing on the CPU, because this machine has no NVIDIA driver"));
  const auto asked = bench.finish(bench.start_agent("run", "gpu", {"--backend", "cuda"}), "gpu.log");
  EXPECT_EQ(asked.status, 2);
  EXPECT_THAT(asked.output, HasSubstr("error[unsupported]: this machine has no NVIDIA driver"));
  EXPECT_THAT(bench.run(kBranchingExperiment + "devices: {a: {backend: cuda}}", "local").output,
              HasSubstr("no NVIDIA driver"));
}

TEST_F(Gpus, ASplitIsWithinRoundingOfTheCpuAndRepeats) { expect_a_repeatable_split(""); }

TEST_F(Gpus, LinkCodecsRunOnIt) {
  ASSERT_EQ(run("run", "", {}, {"links={activations: fp16, gradients: int8}"}).status, 0);
  EXPECT_TRUE(is_close(bench.weights("run"), bench.train(kBranchingExperiment, "cpu", settings), 0.02));
}

TEST_F(Gpus, OneThatFailsIsALostDeviceAndItsStageMovesToACpu) {
  expect_the_cpus_weights(run("run", failing_in_training().c_str(), {"--backend", "cuda"}));
  const Json lost = bench.events("run", "lost").at(0);
  EXPECT_THAT(lost["detail"], HasSubstr("the GPU failed"));
  EXPECT_GT(lost["step"], 0);
  EXPECT_EQ(bench.events("run", "joined").size(), 2U) << "it must not come back to fail again";
  EXPECT_EQ(bench.summary("run")["recoveries"], 1);
}

TEST_F(Gpus, OneThatRunsOutOfMemoryWhileItIsMeasuredIsLeftOut) {
  expect_the_cpus_weights(run("run", "memory=1MiB", {"--backend", "cuda"}, {"placement="}));
  EXPECT_THAT(bench.events("run", "lost").at(0)["detail"], HasSubstr("the GPU has no room"));
}

TEST_F(Gpus, OneThatFailsDuringItsCheckIsLostToo) {
  expect_the_cpus_weights(run("run", "lasts=100", {"--backend", "cuda"}));
  EXPECT_THAT(bench.events("run", "lost").at(0)["detail"], HasSubstr("the GPU failed"));
}

const Names kWide =
    overrides({"models.net.layers=[flatten, {type: dense, units: 30000}, {type: dense, units: 5}]",
               "train.steps=2", "train.epochs="});

TEST_F(Gpus, LocalAgentsShareItsMemoryAndARefusalNamesIt) {
  const Variable simulated("BATON_SIMULATED_GPU", "memory=16MiB");
  const auto result =
      bench.run(kBranchingExperiment + "devices: {a: {backend: cuda}, b: {backend: cuda}}", "run", kWide);
  EXPECT_EQ(result.status, 2);
  EXPECT_THAT(result.output, AllOf(HasSubstr("free on its GPU, and would take its CPU with 'backend: "),
                                   ::testing::ContainsRegex("'a' is limited to 4[0-4]")));
}

TEST_F(Gpus, WithAutoAStageThatIsTooLargeForItGoesToTheCpu) {
  const std::string experiment = kBranchingExperiment + "devices: {a: }";
  const TensorMap expected = bench.train(experiment, "cpu", kWide);
  const Variable simulated("BATON_SIMULATED_GPU", "memory=16MiB");
  const auto result = bench.run(experiment, "run", kWide);
  ASSERT_EQ(result.status, 0) << result.output;
  EXPECT_THAT(result.output, HasSubstr("'a' takes its CPU, because its GPU has too little memory"));
  EXPECT_TRUE(same_bits(bench.weights("run"), expected));
  EXPECT_EQ(bench.summary("run")["exact"], true);
}

TEST_F(Gpus, AloneAStepIsOneGraphAndOneWaitAndTheRunIsNotCalledExact) {
  const std::string alone = kBranchingExperiment + "devices: {gpu: {launch: join}}\n";
  const Scratch logs;
  const Names more =
      overrides({"train.clip_norm=0.5", "train.epochs=", "train.steps=40", "recovery.checkpoint_every=1000"});
  settings.insert(settings.end(), more.begin(), more.end());
  expect_the_cpus_weights(run("run", ("log=" + logs.path().string()).c_str(), {}, {}, alone));
  EXPECT_THAT(bench.summary("run").dump(), HasSubstr("a GPU orders its sums by where the model is cut"));
  // Each line is a wait, and has the launches so far.
  std::ifstream waits(logs.path() / "waits.txt");
  Ints launches;
  for (std::string line; std::getline(waits, line);)
    launches.push_back(std::stoll(line.substr(line.find(' '))));
  int longest = 0;
  for (int index = 1, steady = 0; index < std::ssize(launches); ++index)
    longest = std::max(longest, steady = launches[index] == launches[index - 1] + 1 ? steady + 1 : 0);
  EXPECT_GE(longest, 25);
}

TEST_F(Gpus, AValueThatIsNotFiniteIsTracedAsOnACpu) {
  const Names wild = overrides({"train.optimizer={type: sgd, lr: 1e30}", "train.epochs=", "train.steps=6"});
  const auto first_cause = [&](const std::string& out) {
    const std::string output = bench.run(kBranchingExperiment + "devices: {a: }", out, wild).output;
    const size_t start = output.find("finite");
    return start == std::string::npos ? output : output.substr(start, output.find('\n', start) - start);
  };
  const std::string expected = first_cause("cpu");
  const Variable simulated("BATON_SIMULATED_GPU", "");
  EXPECT_THAT(expected, ::testing::StartsWith("finite"));
  EXPECT_EQ(first_cause("run"), expected);
}

TEST_F(Gpus, AFastPathThatIsWrongIsDoneWithout) {
  expect_the_cpus_weights(run("run", "wrong-convolutions", {}));
  EXPECT_EQ(bench.summary("run")["devices"]["gpu"]["backend"], "cuda");
  EXPECT_THAT(bench.read("gpu.log"), HasSubstr("doing without cuDNN's convolutions on the GPU"));
}

TEST_F(Gpus, AFastPathThatTheUserNamesIsNotEvenTried) {
  const Variable without("BATON_GPU_WITHOUT", "graphs, cuDNN's convolutions");
  expect_the_cpus_weights(run("run", "wrong-convolutions", {}));
  EXPECT_EQ(bench.summary("run")["devices"]["gpu"]["backend"], "cuda");
  EXPECT_THAT(bench.read("gpu.log"), ::testing::Not(HasSubstr("doing without")));
}

TEST_F(Gpus, AnUnknownFastPathIsRefusedWithTheKnownOnes) {
  const Variable simulated("BATON_SIMULATED_GPU", "");
  const Variable without("BATON_GPU_WITHOUT", "graph");
  const auto result = bench.run(kBranchingExperiment + "devices: {a: {backend: cuda}}", "run");
  EXPECT_NE(result.status, 0);
  EXPECT_THAT(result.output, HasSubstr("names 'graph', which is not among the fast paths: graphs, "));
}

TEST_F(Gpus, TwoOfThemReplicateAStage) {
  const Variable simulated("BATON_SIMULATED_GPU", "");
  const auto result = bench.run(kBranchingExperiment + R"(devices: {a: {backend: cuda}, b: {backend: cuda}}
placement: [{devices: [a, b]}]
)",
                                "run", settings);
  ASSERT_EQ(result.status, 0) << result.output;
  EXPECT_EQ(bench.summary("run")["recoveries"], 0);
  const Variable none("BATON_SIMULATED_GPU", nullptr);
  EXPECT_TRUE(is_close(bench.weights("run"), bench.train(kBranchingExperiment, "cpu", settings), 1e-4));
}

TEST_F(Gpus, ARefusalByItsLibrariesCostsOnlySpeed) {
  expect_the_cpus_weights(run("run", "refuses", {}));
  EXPECT_EQ(bench.summary("run")["recoveries"], 0);
  EXPECT_THAT(bench.read("gpu.log"), HasSubstr("with a slow kernel, because cuDNN refuses it"));
}

TEST_F(Gpus, AnAgentWhoseGpuFailsGoesOnWithItsCpu) {
  expect_the_cpus_weights(run("run", failing_in_training().c_str(), {}, {"placement.1.pinned=true"}));
  EXPECT_THAT(bench.read("gpu.log"), HasSubstr("computing on the CPU, because its GPU is given up"));
}

TEST_F(Gpus, OneThatComputesWronglyIsPassedOver) {
  expect_the_cpus_weights(run("run", "wrong", {}));
  EXPECT_THAT(bench.read("gpu.log"), HasSubstr("computing on the CPU, because its GPU fails its check of"));
}

TEST_F(Gpus, OneThatIsAskedForDoesNotOfferWhatItGetsWrong) {
  const auto result = run("run", "wrong", {"--backend", "cuda"});
  EXPECT_NE(result.status, 0);
  EXPECT_THAT(result.output, HasSubstr("'gpu'"));
  EXPECT_THAT(bench.read("gpu.log"), HasSubstr("not offering MatMul"));
  EXPECT_TRUE(bench.lines("run/metrics.jsonl").empty());
}

TEST_F(Gpus, ThePlannerCountsItsMemory) {
  const std::string wide =
      kBranchingExperiment +
      "devices: {cpu: {backend: eigen, emulate: {slowdown: 200}}, gpu: {launch: join}}\n";
  const auto result =
      run("run", "memory=12MiB", {"--backend", "cuda"},
          {"models.net.layers=[flatten, {type: dense, units: 30000}, {type: dense, units: 5}]",
           "train.steps=1", "train.epochs="},
          wide);
  ASSERT_EQ(result.status, 0) << result.output;
  EXPECT_TRUE(bench.events("run", "lost").empty()) << result.output;
  EXPECT_EQ(bench.summary("run")["stages"][0]["device"], "cpu");
}

TEST_F(Gpus, ARealOneIsWithinRoundingOfTheCpuAndRepeats) {
  if (!why_no_gpu().empty()) GTEST_SKIP() << why_no_gpu();
  expect_a_repeatable_split(nullptr);
}

TEST(CudaLibrary, LoadsWhereItWasBuiltAndSaysWhyItHasNoGpu) {
  const std::filesystem::path file = own_executable().parent_path() / "../lib/libbaton_cuda.so";
  if (!exists(file)) GTEST_SKIP() << "this build had no CUDA toolkit";
  void* library = dlopen(file.c_str(), RTLD_NOW);
  ASSERT_NE(library, nullptr) << dlerror();
  const auto make =
      reinterpret_cast<void* (*)(const char*, const char*, int)>(dlsym(library, "baton_cuda_backend"));
  ASSERT_NE(make, nullptr);
  EXPECT_THAT(error_of([&] { make("0.0.0", "cuda", 0); }), HasSubstr("and this is 0.0.0"));
  EXPECT_THAT(error_of([&] { make(BATON_VERSION, "cuda", 1000); }),
              AllOf(HasSubstr("error[unsupported]"), HasSubstr("no GPU")));
}

}  // namespace
}  // namespace baton::test
