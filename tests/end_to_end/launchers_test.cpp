// ssh and Slurm, each stood in for by a script that does what its manual says. scripts/launch-check has the
// real ones.
#include <csignal>
#include <cstdlib>
#include "baton/engine/platform/system.h"
#include "support/workbench.h"

namespace baton::test {
namespace {

const std::string kOddName = "it's $(touch made) `touch made`;";

class Launchers : public ::testing::Test {
 protected:
  /// Each of its calls adds its words to the file `words`.
  void program(const std::string& name, const std::string& body) {
    const auto file =
        bench.write(name, fmt::format("#!/bin/sh\ncd {}\nprintf '%s\\n' {} \"$@\" >>words\n{}\n",
                                      shell_word(bench.path()), name, body));
    std::filesystem::permissions(file, std::filesystem::perms::owner_all);
  }

  Workbench::Result run(Json device) {
    device["flags"] = {"--state", bench / kOddName};
    const Json devices = {{kOddName, device}, {"here", Json::object()}};
    const Json placement = {{{"device", kOddName}, {"until", "early"}}, {{"device", "here"}}};
    return bench.run(
        fmt::format("{}devices: {}\nplacement: {}\n", kBranchingExperiment, devices.dump(), placement.dump()),
        "run");
  }

  void expect_it_to_train(const Json& device) {
    const auto result = run(device);
    ASSERT_EQ(result.status, 0) << result.output;
    EXPECT_TRUE(same_bits(bench.weights("run"), bench.train(kBranchingExperiment, "unsplit")));
    EXPECT_THAT(bench.read("words"), ::testing::Not(HasSubstr("baton1-")));
    EXPECT_TRUE(exists(bench / kOddName / "key"));
    EXPECT_FALSE(exists(bench / "made"));
    wait_until([&] { return !is_running(bench.pid_of("run", kOddName)); }, "the agent to end");
  }

  Workbench bench;
  Variable path{"PATH", fmt::format("{}:{}:/usr/bin:/bin", bench.path().string(),
                                    own_executable().parent_path().string())
                            .c_str()};
  Variable outside_an_allocation{"SLURM_JOB_ID", nullptr};
};

TEST_F(Launchers, SshGetsQuotedWordsAndTheTokenAsInput) {
  program("ssh", R"(for last; do :; done; exec sh -c "$last")");
  expect_it_to_train({{"launch", "ssh"}, {"host", "me@far"}, {"options", {"-p", "2222"}}});
  EXPECT_THAT(bench.read("words"), AllOf(HasSubstr("ssh\n-p\n2222\n"), HasSubstr("\n--\nme@far\n")));
}

TEST_F(Launchers, OutsideAnAllocationAJobIsSubmitted) {
  program("sbatch", "cat >job; cat job >>words; exec sh job");
  program("scancel", "");
  expect_it_to_train(
      {{"launch", "slurm"}, {"threads", 1}, {"memory", "1GiB"}, {"options", {"--partition=small"}}});
  EXPECT_THAT(bench.read("words"),
              AllOf(HasSubstr("\n--requeue\n"), HasSubstr("\n--mem=1024M\n"),
                    HasSubstr("\n--cpus-per-task=1\n"), HasSubstr("\n--partition=small\n")));
}

TEST_F(Launchers, InsideAnAllocationAStepIsStarted) {
  const Variable allocation("SLURM_JOB_ID", "7");
  program("srun", R"(while [ "${1#--}" != "$1" ]; do shift; done; exec "$@")");
  expect_it_to_train({{"launch", "slurm"}});
}

TEST_F(Launchers, AFailedSshGivesItsCauseAndARemedy) {
  program("ssh", "echo 'me@far: Permission denied (publickey).' >&2; exit 255");
  const auto result = run({{"launch", "ssh"}, {"host", "me@far"}});
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.output,
              AllOf(HasSubstr("Permission denied (publickey)"), HasSubstr("works without a question")));
}

TEST_F(Launchers, ARefusedJobGivesItsCauseAndARemedy) {
  program("sbatch",
          "echo 'sbatch: error: invalid partition specified: big' >&2; echo 'sbatch: error: Batch job "
          "submission failed' >&2; exit 1");
  program("scancel", "");
  const auto result = run({{"launch", "slurm"}});
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.output, AllOf(HasSubstr("invalid partition specified: big"), HasSubstr("sinfo")));
}

TEST_F(Launchers, ARequeuedAgentWaitsForTheLockOfItsEarlierSelf) {
  ChildProcess& run =
      bench.start_run(kBranchingExperiment + "devices: {a: {launch: join}, b: {launch: join}}", "run");
  ChildProcess& earlier = bench.start_agent("run", "a");
  bench.wait_for_event("run", "joined", 1);
  const Variable requeued("SLURM_RESTART_COUNT", "1");
  bench.start("baton-agent", {"--join", bench.token("run"), "--name", "a", "--state", bench / "state-a"},
              "later.log");
  wait_until([&] { return bench.read("later.log").find("earlier agent") != std::string::npos; }, "the wait");
  earlier.send_signal(SIGKILL);
  bench.wait_for_event("run", "joined", 2);
  bench.start_agent("run", "b");
  EXPECT_EQ(bench.finish(run, "run.log").status, 0);
}

TEST_F(Launchers, AMissingProgramIsNamed) {
  const Variable empty("PATH", bench.path().c_str());
  const auto result = run({{"launch", "ssh"}, {"host", "far"}});
  EXPECT_NE(result.status, 0);
  EXPECT_THAT(result.output, AllOf(HasSubstr("ssh"), HasSubstr("install that program")));
}

}  // namespace
}  // namespace baton::test
