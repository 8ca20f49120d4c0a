// Starting agents without holding up the run's loop. Shell scripts stand in for agents, ssh and Slurm.
#include "baton/orchestrator/launch/launched_agents.h"

#include <csignal>
#include <sstream>
#include "baton/engine/formats/file.h"
#include "baton/orchestrator/launch/own_host.h"
#include "support/workbench.h"

namespace baton::test {
namespace {

using ::testing::Contains;
using ::testing::Not;
using Cause = AgentExit::Cause;

class Launching : public ::testing::Test {
 protected:
  Launching() {
    experiment.recovery.wait_ms = 60'000;
    scratch.write("token", "token\n");
    scratch.write("calls", "");
  }

  /// Each of its calls adds its name to the file `calls`.
  void program(const std::string& name, const std::string& body) {
    const auto file = scratch.write(
        name, fmt::format("#!/bin/sh\ncd {}\necho {} >>calls\n{}\n", shell_word(scratch.path()), name, body));
    std::filesystem::permissions(file, std::filesystem::perms::owner_all);
  }

  int64_t calls() const { return std::ranges::count(scratch.read("calls"), '\n'); }

  Device& add(Device::Launch launch, const std::string& backend = "auto") {
    Device device{.name = fmt::format("d{}", experiment.devices.size()),
                  .launch = launch,
                  .threads = 1,
                  .backend = backend};
    device.remote = {.host = "me@far", .agent = scratch / "agent"};
    return experiment.devices.emplace_back(device);
  }

  void start_all() {
    for (const Device& device : experiment.devices) agents.start(experiment, device);
  }

  void poll_until(const std::function<bool()>& condition) {
    wait_until(
        [&] {
          std::ranges::move(agents.poll(), std::back_inserter(exits));
          return condition();
        },
        "the launcher");
  }

  AgentExit first_exit() {
    poll_until([&] { return !exits.empty(); });
    return exits[0];
  }

  Names command_of(size_t device) {
    return launch_of(experiment, experiment.devices.at(device), run).command;
  }

  Scratch scratch;
  Variable path{"PATH", (scratch.path().string() + ":/usr/bin:/bin").c_str()};
  Variable outside_an_allocation{"SLURM_JOB_ID", nullptr};
  Variable outside_a_step{"SLURM_STEP_ID", nullptr};
  Experiment experiment;
  Rendezvous run{.folder = scratch.path(),
                 .token_file = scratch / "token",
                 .listening = {.host = "127.0.0.1", .port = 1}};
  LaunchedAgents agents{run};
  std::vector<AgentExit> exits;
};

TEST_F(Launching, OnePollStartsOnlyAFewOfManyAgents) {
  program("agent", "");
  for (int count = 0; count < 20; ++count) add(Device::Launch::local);
  start_all();
  EXPECT_FALSE(exists(scratch / "agents"));
  exits = agents.poll();
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(scratch / "agents"), {}), 2);
  poll_until([&] { return exits.size() == 20; });
}

TEST_F(Launching, AMissingProgramIsReportedByPoll) {
  add(Device::Launch::local);
  start_all();
  const AgentExit exit = first_exit();
  EXPECT_EQ(exit.cause, Cause::launch);
  EXPECT_THAT(exit.failure.value().render(),
              AllOf(HasSubstr("device 'd0'"), HasSubstr("install that program")));
}

TEST_F(Launching, ACrashComesWithTheLastWordsOfTheLog) {
  program("agent", "echo 'terminate called after a throw'; echo '  what(): no threads'; kill -TERM $$");
  add(Device::Launch::local);
  start_all();
  const AgentExit exit = first_exit();
  EXPECT_EQ(exit.cause, Cause::signal);
  EXPECT_EQ(exit.status, SIGTERM);
  EXPECT_THAT(exit.how, HasSubstr("no threads"));
}

TEST_F(Launching, AScriptedKillIsToldFromACrash) {
  program("agent", "exec sleep 600");
  add(Device::Launch::local);
  start_all();
  poll_until([&] { return calls() == 1; });
  agents.inflict(experiment, {.action = Fault::Action::kill, .device = "d0"});
  EXPECT_EQ(first_exit().cause, Cause::scripted);
}

TEST_F(Launching, OnlyAFewSshsLogInToOneHostAtATime) {
  program("ssh", "until [ -e open ]; do sleep 0.02; done; echo dialling the orchestrator");
  for (int count = 0; count < 20; ++count) add(Device::Launch::ssh);
  start_all();
  for (int count = 0; count < 20; ++count) EXPECT_TRUE(agents.poll().empty());
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(scratch / "agents"), {}), 4);
  scratch.write("open", "");
  poll_until([&] { return exits.size() == 20; });
}

TEST_F(Launching, AnSshThatTheServerDropsIsTriedAgainWithoutAReport) {
  program("ssh", "[ $(wc -l <calls) = 3 ] && exit 7; echo 'Connection closed by 10.0.0.1 port 22'; exit 255");
  add(Device::Launch::ssh);
  start_all();
  EXPECT_EQ(first_exit().status, 7);
}

TEST_F(Launching, AnUnreachableHostIsFinalAtFirst) {
  program("ssh", "echo 'ssh: connect to host far port 22: Connection refused'; exit 255");
  add(Device::Launch::ssh);
  start_all();
  EXPECT_THAT(first_exit().how, HasSubstr("Connection refused"));
  EXPECT_EQ(calls(), 1);
}

TEST_F(Launching, AHostThatWasReachedIsWaitedFor) {
  program("ssh", R"(case $(wc -l <calls) in
1) echo dialling the orchestrator; echo 'Timeout, server far not responding.';;
2) echo 'ssh: connect to host far port 22: Connection refused';;
*) exit 7;;
esac; exit 255)");
  add(Device::Launch::ssh);
  start_all();
  EXPECT_EQ(first_exit().status, 7);
  EXPECT_THAT(command_of(0), Contains("ServerAliveInterval=15"));
}

TEST_F(Launching, ASlowScancelHoldsUpItsOwnJobButNoCall) {
  program("scancel", "until [ -e open ]; do sleep 0.02; done; echo cancelled >>calls");
  program("sbatch", "exec sleep 600");
  add(Device::Launch::slurm);
  start_all();
  poll_until([&] { return calls() == 1; });
  scratch.write("open", "");
  poll_until([&] { return calls() == 3; });
  agents.discard("d0");
  poll_until([&] { return calls() == 5; });
  EXPECT_EQ(scratch.read("calls"), "scancel\ncancelled\nsbatch\nscancel\ncancelled\n");
  EXPECT_TRUE(exits.empty());
}

TEST_F(Launching, StepsOverlapOnlyIfTheOrchestratorIsAStep) {
  const Variable allocation("SLURM_JOB_ID", "7");
  add(Device::Launch::slurm);
  EXPECT_THAT(command_of(0), Not(Contains("--overlap")));
  const Variable step("SLURM_STEP_ID", "0");
  EXPECT_THAT(command_of(0), Contains("--overlap"));
}

TEST_F(Launching, StepsShareOutTheGpusOfTheirJob) {
  const Variable allocation("SLURM_JOB_ID", "7");
  const Variable gpus("SLURM_GPUS", "a100:2");
  for (const char* backend : {"eigen", "auto", "auto", "cuda"}) add(Device::Launch::slurm, backend);
  EXPECT_THAT(command_of(0), Contains("--gres=none"));
  EXPECT_THAT(command_of(1), Contains("--gres=gpu:1"));
  EXPECT_THAT(command_of(2), Contains("--gres=none"));
  EXPECT_THAT(command_of(3), Contains("--gres=gpu:1"));
}

TEST(OwnHost, TheDefaultRouteWithTheLowestMetricCounts) {
  std::istringstream ipv4(R"(Iface Destination Gateway Flags RefCnt Use Metric Mask MTU Window IRTT
docker0 000011AC 00000000 0001 0 0 0 0000FFFF 0 0 0
wlan0 00000000 0101A8C0 0003 0 0 600 00000000 0 0 0
eth0 00000000 0100000A 0003 0 0 100 00000000 0 0 0
)");
  EXPECT_EQ(default_interface(ipv4, false), "eth0");
  std::istringstream ipv6(
      fmt::format("{0} 00 {0} 00 {0} 00000400 00000002 00000000 00000003 eth1\n{0} 00 {0} 00 {0} 00000001 "
                  "00000001 00000000 00200200 lo\n",
                  std::string(32, '0')));
  EXPECT_EQ(default_interface(ipv6, true), "eth1");
}

TEST(OwnHost, AContainersBridgeComesLast) {
  const std::vector<InterfaceAddress> addresses = {
      {"docker0", "172.17.0.1"}, {"eth0", "fd00::2"}, {"eth0", "10.0.0.2"}, {"wlan0", "192.168.1.2"}};
  EXPECT_EQ(most_reachable(addresses, "wlan0", "eth0"), "192.168.1.2");
  EXPECT_EQ(most_reachable(addresses, "", "eth0"), "fd00::2");
  EXPECT_EQ(most_reachable(addresses, "", ""), "10.0.0.2");
}

}  // namespace
}  // namespace baton::test
