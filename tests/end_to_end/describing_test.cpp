// A run whose owners have yet to describe their data has the tools, timeouts and last words of any other.
#include <csignal>

#include "support/puppet.h"
#include "support/workbench.h"

namespace baton::test {
namespace {

const std::string kOwned = kBranchingExperiment + R"(devices: {phone: {launch: join}, server: }
placement: [{device: phone, until: early}, {device: server, until: late}, {device: phone}]
)";

class Describing : public ::testing::Test {
 protected:
  ChildProcess& start(Names assignments = {}) {
    assignments.emplace_back("data.device=phone");
    return bench.start_run(kOwned, "run", overrides(assignments));
  }
  ChildProcess& start_phone() { return bench.start_agent("run", "phone", {"--data", bench.path()}); }
  Json status() { return Json::parse(bench.baton({"status", bench / "run", "--json"}).output); }

  Workbench bench;
};

TEST_F(Describing, StatusSaysForWhomTheRunWaitsAndTheOwnerJoinsOnce) {
  ChildProcess& run = start();
  bench.wait_for_event("run", "waiting", 1);
  EXPECT_EQ(status()["status"], "waiting");
  EXPECT_EQ(status()["devices"]["phone"], Json({{"state", "awaited"}, {"detail", "it owns data"}}));
  EXPECT_EQ(bench.events("run", "serving").size(), 1);

  ChildProcess& phone = start_phone();
  ASSERT_EQ(bench.finish(run, "run.log").status, 0) << bench.read("run.log");
  EXPECT_THAT(bench.finish(phone, "phone.log").output, ::testing::Not(HasSubstr("dialling again")));
  EXPECT_EQ(bench.events("run", "joined").size(), 2);
  EXPECT_FALSE(std::filesystem::exists(bench / "run/starting"));
  EXPECT_TRUE(same_bits(bench.weights("run"), bench.train(kBranchingExperiment, "unsplit")));
}

TEST_F(Describing, AnOwnerThatFreezesIsWaitedForNoLongerThanAnyDevice) {
  ChildProcess& run = start({"recovery={heartbeat_timeout: 1s, wait: 3s}"});
  Puppet frozen(bench.token("run"), "phone");
  frozen.run([](const Job&) -> Puppet::Fate { return {.halts = true}; });
  const auto result = bench.finish(run, "run.log");
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.output,
              AllOf(HasSubstr("Lost 'phone'"), HasSubstr("'phone' did not return within 3000 ms")));
  EXPECT_EQ(bench.summary("run")["status"], "failed");
  EXPECT_EQ(status()["error"]["code"], "lost");
}

TEST_F(Describing, TheNameOfAWipedOwnerCanBeReleased) {
  ChildProcess& run = start();
  Puppet(bench.token("run"), "phone").run([](const Job&) -> Puppet::Fate { return {.halts = true}; });
  wait_until([&] { return std::filesystem::exists(bench / "run/identity/devices/phone"); }, "its binding");
  EXPECT_EQ(bench.baton({"release", bench / "run", "phone"}).status, 0);
  start_phone();
  EXPECT_EQ(bench.finish(run, "run.log").status, 0) << bench.read("run.log");
}

TEST_F(Describing, AMistakeThatShowsOnlyAfterwardsReachesTheOwnerAndLeavesTheFolderFree) {
  ChildProcess& run = start({"placement.0.until=erly"});
  const auto told = bench.finish(start_phone(), "phone.log");
  EXPECT_EQ(bench.finish(run, "run.log").status, 2);
  EXPECT_EQ(told.status, 1);
  EXPECT_THAT(told.output, AllOf(HasSubstr("the orchestrator says"), HasSubstr("erly")));

  ChildProcess& again = start();
  start_phone();
  EXPECT_EQ(bench.finish(again, "run.log").status, 0) << bench.read("run.log");
  EXPECT_EQ(bench.events("run", "finished").size(), 1);
}

TEST_F(Describing, AFailedLaunchIsToldToTheAgentsThatHaveJoined) {
  // With no ssh on the path, the launch fails before anything is dialled.
  const Variable no_ssh("PATH", bench.path().c_str());
  ChildProcess& run = start({"devices.server={launch: ssh, host: localhost}"});
  const auto told = bench.finish(start_phone(), "phone.log");
  EXPECT_EQ(told.status, 1);
  EXPECT_THAT(told.output, AllOf(HasSubstr("the orchestrator says"), HasSubstr("cannot run ssh")));
  EXPECT_NE(bench.finish(run, "run.log").status, 0);
  EXPECT_EQ(bench.summary("run")["status"], "failed");
}

TEST_F(Describing, AFinishedRunWhoseOwnerMustBeAskedAgainStaysFinished) {
  ChildProcess& run = start();
  ChildProcess& phone = start_phone();
  ASSERT_EQ(bench.finish(run, "run.log").status, 0);
  bench.finish(phone, "phone.log");
  const std::string summary = bench.read("run/summary.json");
  const std::string metrics = bench.read("run/metrics.jsonl");

  std::filesystem::remove_all(bench / "run/identity");
  std::filesystem::remove(bench / "run/join-token");
  ChildProcess& again = bench.start_run(kOwned, "run", {"--set", "data.device=phone", "--resume"});
  start_phone();
  const auto result = bench.finish(again, "run.log");
  EXPECT_EQ(result.status, 0);
  EXPECT_THAT(result.output, HasSubstr("has already finished its 9 steps"));
  EXPECT_EQ(bench.read("run/summary.json"), summary);
  EXPECT_EQ(bench.read("run/metrics.jsonl"), metrics);
}

TEST_F(Describing, AStartThatFailedDoesNotFreeTheNextToReplaceItsExperiment) {
  ChildProcess& run = start();
  bench.wait_for_event("run", "waiting", 1);
  kill(run.pid(), SIGINT);
  bench.finish(run, "run.log");
  const std::string mended =
      "data: {train: {arrays: {input: ../x.npy, label: ../y.npy}}}\n"
      "models: {net: {layers: [flatten, {type: dense, units: 5}]}}\n";
  const auto result =
      bench.baton({"run", bench.write("run/experiment.yaml", mended), "--out", bench / "run"});
  EXPECT_THAT(result.output, AllOf(HasSubstr("error[usage]"), HasSubstr("experiment.yaml")));
  EXPECT_EQ(bench.read("run/experiment.yaml"), mended);
}

TEST_F(Describing, AnInterruptEndsItWithASummary) {
  ChildProcess& run = start();
  bench.wait_for_event("run", "waiting", 1);
  kill(run.pid(), SIGINT);
  EXPECT_EQ(bench.finish(run, "run.log").status, 130);
  EXPECT_EQ(bench.summary("run")["status"], "interrupted");
}

}  // namespace
}  // namespace baton::test
