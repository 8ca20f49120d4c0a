// Whatever ends a run does so at once, leaves a summary, and tells every agent.
#include <sys/stat.h>

#include <csignal>
#include <fstream>
#include <sstream>

#include "baton/engine/data/arrays/array_file.h"
#include "baton/engine/platform/system.h"
#include "support/clients.h"

namespace baton::test {
namespace {

using Endings = ClientsTest;

TEST_F(Endings, ARunDoesNotWaitForALocalAgentThatNobodyCanStartAgain) {
  ChildProcess& run = bench.start_run(kBranchingExperiment, "run", overrides({"train.epochs=100000"}));
  bench.wait_for_step("run", 2);
  kill(bench.pid_of("run", "local"), SIGKILL);
  const auto result = bench.finish(run, "run.log");
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.output,
              AllOf(HasSubstr("no device is left"), HasSubstr("'local' was killed by signal 9")));
  EXPECT_EQ(bench.summary("run")["status"], "failed");
}

TEST_F(Endings, ACacheWithoutRoomFailsTheRunAndNotTheOrchestrator) {
  write_npy(bench / "many.npy", random_floats({4000, 2}));
  write_npy(bench / "labels.npy", random_labels({4000}, 5));
  const std::filesystem::path file = bench.write("e.yaml", R"(
data: {train: {arrays: {input: many.npy, label: labels.npy}}}
models:
  teacher: {frozen: true, cache: {memory: 1KiB}, layers: [{type: dense, units: 512}]}
  student: {layers: [{type: dense, units: 512}]}
losses: [{type: mse, prediction: student, target: teacher}]
devices: {a: {launch: join}}
)");
  // The cache needs 8 MB, and the limit on the size of a file stands for a full disk.
  ChildProcess& run = bench.start("/usr/bin/prlimit",
                                  {"--fsize=2000000", own_executable().replace_filename("baton"), "run", file,
                                   "--out", bench / "run", "--metrics=127.0.0.1:0"},
                                  "run.log");
  const auto told = bench.finish(bench.start_agent("run", "a"), "a.log");
  EXPECT_EQ(bench.finish(run, "run.log").status, 1);
  EXPECT_THAT(told.output, AllOf(HasSubstr("the orchestrator says"), HasSubstr("cannot keep a cache")));
  EXPECT_EQ(bench.summary("run")["error"]["code"], "write");
}

TEST_F(Endings, AgentsAreNotToldThatARunHasFinishedIfItsWeightsCannotBeWritten) {
  ChildProcess& run = bench.start_run(kBranchingExperiment, "run", overrides({"devices.a.launch=join"}));
  bench.token("run");
  std::filesystem::create_directories(bench / "run/net.safetensors/in-the-way");
  const auto told = bench.finish(bench.start_agent("run", "a"), "a.log");
  EXPECT_THAT(told.output, AllOf(HasSubstr("the orchestrator says"), HasSubstr("net.safetensors")));
  EXPECT_THAT(bench.finish(run, "run.log").output, HasSubstr("Step 9 is saved"));
  EXPECT_EQ(bench.summary("run")["status"], "failed");

  std::filesystem::remove_all(bench / "run/net.safetensors");
  EXPECT_TRUE(same_bits(bench.train(kBranchingExperiment, "run", {"--resume"}),
                        bench.train(kBranchingExperiment, "calm")));
}

TEST_F(Endings, ASpareWhoseKeyCannotBeRecordedEndsNothing) {
  ChildProcess& run = bench.start_run(
      kBranchingExperiment, "run",
      overrides({"devices={a: {launch: join}, spare: {launch: join}}", "placement=[{device: a}]"}));
  // By then it has read the keys of earlier starts.
  bench.wait_for_event("run", "waiting", 1);
  std::filesystem::create_directories(bench / "run/identity/devices/spare/in-the-way");
  bench.start_agent("run", "spare");
  bench.wait_for_event("run", "binding_failed", 1);
  bench.start_agent("run", "a");
  EXPECT_EQ(bench.finish(run, "run.log").status, 0) << bench.read("run.log");
}

TEST_F(Endings, ARunSaysThatItWaitsForItsResultsToBeWritten) {
  ChildProcess& run = bench.start_run(
      kBranchingExperiment, "run",
      overrides({"devices.a.launch=join", "recovery={heartbeat_timeout: 1s, progress_timeout: 2s}"}));
  bench.token("run");
  // Writing into a FIFO blocks until someone reads it, as on a disk that hangs.
  ASSERT_EQ(mkfifo((bench / "run/net.safetensors").c_str(), 0600), 0);
  bench.start_agent("run", "a");
  wait_until([&] { return bench.read("run.log").find("writing the results has taken") != std::string::npos; },
             "the line about slow work");
  std::ostringstream weights;
  weights << std::ifstream(bench / "run/net.safetensors").rdbuf();
  EXPECT_EQ(bench.finish(run, "run.log").status, 0) << bench.read("run.log");
}

TEST_F(Endings, EachMissingClientIsNamedOnce) {
  constexpr size_t kClients = 6;
  ChildProcess& run = bench.start_run(kThreeClients, "run",
                                      overrides({"devices.c={count: 6, launch: join}", "train.epochs=1"}));
  bench.wait_for_event("run", "waiting", kClients);
  for (size_t index = 0; index < kClients; ++index) bench.start_agent("run", fmt::format("c-{}", index));
  ASSERT_EQ(bench.finish(run, "run.log").status, 0);
  EXPECT_EQ(std::ranges::count_if(bench.events("run", "waiting"),
                                  [](const Json& line) { return line["device"] != "server"; }),
            kClients);
}

}  // namespace
}  // namespace baton::test
