// Agents that die, freeze, stall and return. The run must end with the weights of an undisturbed one.
#include <csignal>
#include "baton/protocol/contracts/footprint.h"
#include "support/proxy.h"
#include "support/puppet.h"
#include "support/workbench.h"

namespace baton::test {
namespace {

const std::string kFour = kBranchingExperiment + "devices: {a: , b: , c: , d: }\n" + kFourStages;

/// With the ends pinned, the planner has no choice where a middle stage goes.
const std::string kPinnedEnds =
    "placement=[{device: a, until: early, pinned: true}, {device: b, until: thinned}, {device: c, until: "
    "late}, {device: d, pinned: true}]";

class Faults : public ::testing::Test {
 protected:
  void start(const std::string& experiment, const Names& assignments) {
    orchestrator = &bench.start_run(experiment, "run", overrides(assignments));
  }

  /// `assignments` are those that change the arithmetic.
  void expect_undisturbed_result(const Names& assignments = {}) {
    const auto result = bench.finish(*orchestrator, "run.log");
    ASSERT_EQ(result.status, 0) << result.output;
    EXPECT_TRUE(same_bits(bench.weights("run"),
                          bench.train(kBranchingExperiment, "unsplit", overrides(assignments))));
    EXPECT_EQ(bench.summary("run")["models"], bench.summary("unsplit")["models"]);
    EXPECT_EQ(bench.summary("run")["exact"], true);
    bench.expect_each_step_once("run");
  }

  /// The devices of each plan, such as "abcd abd".
  std::string plans() const {
    std::string text;
    for (const Json& line : bench.events("run", "planned")) {
      std::string devices;
      for (const Json& stage : line["stages"]) devices += stage["device"];
      if (!(" " + text).ends_with(" " + devices)) text += (text.empty() ? "" : " ") + devices;
    }
    return text;
  }

  /// For runs that last until the test has seen enough: stops at a checkpoint, and then finishes one step
  /// later.
  void stop_and_compare(const std::string& experiment) {
    kill(orchestrator->pid(), SIGINT);
    ASSERT_EQ(bench.finish(*orchestrator, "run.log").status, 130);
    const std::string steps = fmt::format("train.steps={}", bench.summary("run")["steps"].get<int64_t>() + 1);
    Names arguments = overrides({kEndless[0], kEndless[1], steps});
    arguments.emplace_back("--resume");
    orchestrator = &bench.start_run(experiment, "run", arguments);
    expect_undisturbed_result({kEndless[0], kEndless[1], steps});
  }

  void wait_for_more_steps() const {
    bench.wait_for_step("run", bench.lines("run/metrics.jsonl").back()["step"].get<int64_t>() + 10);
  }

  const Names kEndless = {"train.epochs=100000", "train.lr_schedule=constant"};
  Workbench bench;
  ChildProcess* orchestrator = nullptr;
};

class MiddleStage : public Faults,
                    public ::testing::WithParamInterface<std::tuple<std::string, std::string>> {};

TEST_P(MiddleStage, GoesAwayAtAnExactTask) {
  const std::string moment = std::get<1>(GetParam());
  const bool freezes = std::get<0>(GetParam()) == "freeze";
  start(kFour, {kPinnedEnds, "devices.c.launch=join", "recovery.checkpoint_every=2",
                freezes ? "recovery.heartbeat_timeout=1s" : "recovery.heartbeat_timeout=1h"});
  std::optional<Puppet> middle(std::in_place, bench.token("run"), "c");
  middle->run([&](const Job& job) -> Puppet::Fate {
    if (moment == "checkpoint")
      return {.halts = std::holds_alternative<SaveJob>(job) && std::get<SaveJob>(job).step == 4};
    const auto* task = std::get_if<TaskJob>(&job);
    return {.halts = task != nullptr && task->call.step == 5 && task->call.micro_batch == 1 &&
                     task->call.pass == (moment == "forward" ? Pass::forward : Pass::backward)};
  });
  if (!freezes) middle.reset();
  expect_undisturbed_result();
  EXPECT_EQ(plans(), "abcd abd");
  EXPECT_THAT(bench.events("run", "lost").at(0)["detail"], HasSubstr(freezes ? "silent" : "closed"));
  EXPECT_EQ(bench.summary("run")["recoveries"], 1);
}

INSTANTIATE_TEST_SUITE_P(Faults, MiddleStage,
                         ::testing::Combine(::testing::Values("kill", "freeze"),
                                            ::testing::Values("forward", "backward", "checkpoint")),
                         [](const auto& test) {
                           return std::get<0>(test.param) + "_" + std::get<1>(test.param);
                         });

TEST_F(Faults, FourAgentsDieDownToOneAndOneOfThemDuringARecovery) {
  // The planner prefers b, and then a.
  start(kFour, {"devices.b.launch=join", "devices.a.emulate.slowdown=10", "devices.c.emulate.slowdown=100",
                "recovery.checkpoint_every=2", "faults=[{at_step: 3, kill: d}, {at_step: 7, kill: a}]"});
  int loads = 0;
  Puppet(bench.token("run"), "b").run([&](const Job& job) -> Puppet::Fate {
    const auto* load = std::get_if<LoadJob>(&job);
    return {.halts = load != nullptr && ++loads > 1 &&
                     std::ranges::count(load->plan.replicas, Names{"d"}, &Replicas::devices) == 0};
  });
  expect_undisturbed_result();
  EXPECT_THAT(plans(), ::testing::MatchesRegex("abcd [ac]*b[ac]* c?ac? c"));
  bench.expect_no_agent_left("run");
}

TEST_F(Faults, ASpareTakesTheLostStageAsItIs) {
  start(kFour, {"devices.e={}", "devices.a.launch=join", "faults=[{at_step: 4, kill: b}]"});
  bench.wait_for_event("run", "joined", 4);
  bench.start_agent("run", "a");
  expect_undisturbed_result();
  EXPECT_EQ(plans(), "abcd aecd");
}

TEST_F(Faults, SparesThatCannotTakeAStageAreLeftOut) {
  start(kFour, {kPinnedEnds, "devices.small={memory: 1KiB}", "devices.wrong={launch: join, backend: onednn}",
                "devices.a.launch=join", "faults=[{at_step: 4, kill: b}]"});
  bench.start_agent("run", "wrong", {"--backend", "eigen"});
  bench.wait_for_event("run", "joined", 5);
  bench.start_agent("run", "a");
  expect_undisturbed_result();
  EXPECT_EQ(plans(), "abcd acd");
}

TEST_F(Faults, ALocalAgentThatDiesBeforeTheFirstPlanIsNotWaitedFor) {
  start(kFour, {"devices.c.launch=join"});
  bench.wait_for_event("run", "joined", 3);
  kill(bench.pid_of("run", "a"), SIGKILL);
  bench.start_agent("run", "c");
  expect_undisturbed_result();
}

TEST_F(Faults, APinnedStageIsWaitedForAndAfterTheWaitTheRunFailsWithAGoodCheckpoint) {
  start(kFour, {"placement.1.pinned=true", "recovery={checkpoint_every: 2, wait: 2s}",
                "faults=[{at_step: 2, kill: b}, {at_step: 3, start: b}, {at_step: 7, kill: b}]"});
  const auto result = bench.finish(*orchestrator, "run.log");
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.output, AllOf(HasSubstr("Waiting for 'b', because a stage is pinned to it"),
                                   HasSubstr("'b' did not return"), HasSubstr("--resume")));
  EXPECT_EQ(plans(), "abcd");
  orchestrator = &bench.start_run(kFour, "run", {"--resume"});
  expect_undisturbed_result();
  EXPECT_GE(bench.events("run", "resumed").at(0)["step"], 4);
}

TEST_F(Faults, AModelThatNoLongerFitsWaitsForItsDevice) {
  const std::string two =
      kBranchingExperiment + "devices: {a: , b: }\nplacement: [{device: a, until: flat}, {device: b}]\n";
  start(two, {fmt::format("devices.b.memory={}KiB", (kAgentBytes >> 10) + 400),
              "faults=[{at_step: 4, kill: a}, {at_step: 5, start: a}]"});
  expect_undisturbed_result();
  EXPECT_THAT(bench.events("run", "waiting").at(0)["detail"],
              AllOf(HasSubstr("does not fit"), HasSubstr("'b' is limited to")));
}

TEST_F(Faults, AStepOfFiveTimeoutsEvictsNobody) {
  start(kFour, {"devices.c.launch=join", "recovery.heartbeat_timeout=1s"});
  EXPECT_EQ(Puppet(bench.token("run"), "c").run([](const Job& job) -> Puppet::Fate {
    const auto* task = std::get_if<TaskJob>(&job);
    return {task != nullptr && task->call.step == 2 && task->call.pass == Pass::finish ? 5000.0 : 0};
  }),
            0);
  expect_undisturbed_result();
  EXPECT_EQ(bench.events("run", "planned").size(), 1U);
}

TEST_F(Faults, ACheckpointOfFiveTimeoutsEvictsNobody) {
  // With Adam's state, about 3 MB.
  const Names wide = {"models.net.layers=[flatten, {type: dense, units: 1900}, {type: dense, units: 5}]"};
  start(kBranchingExperiment, {wide[0], "devices.a.launch=join", "recovery.heartbeat_timeout=1s"});
  const Proxy slow(Token::parse(bench.token("run")).address.port, 600'000);
  bench.start_agent("run", "a", {"--orchestrator", slow.address().text()});
  expect_undisturbed_result(wide);
  EXPECT_EQ(bench.events("run", "planned").size(), 1U);
}

TEST_F(Faults, WeightsAndCheckpointsCrossALinkThatBreaksWithinEachOfTheirTensors) {
  const Names wide = {
      "models.net.layers=[flatten, {type: dense, units: 1200}, {type: dense, units: 1200}, {type: dense, "
      "units: 5}]",
      "train.steps=2", "train.optimizer=sgd"};
  Names by_hand = wide;
  by_hand.insert(by_hand.end(), {"devices.a.launch=join", "recovery.heartbeat_timeout=1s"});
  start(kBranchingExperiment, by_hand);
  // The largest weight has 5.8 MB.
  const Proxy fragile(Token::parse(bench.token("run")).address.port, 20e6, 4'000'000);
  bench.start_agent("run", "a", {"--orchestrator", fragile.address().text()});
  expect_undisturbed_result(wide);
  EXPECT_GE(bench.events("run", "lost").size(), 2U);
}

TEST_F(Faults, AStuckEngineIsFoundThoughItsHeartbeatsGoOn) {
  start(kFour, {"devices.c.launch=join", "recovery.progress_timeout=2s"});
  EXPECT_EQ(Puppet(bench.token("run"), "c").run([](const Job& job) -> Puppet::Fate {
    return {std::holds_alternative<TaskJob>(job) && std::get<TaskJob>(job).call.step == 5 ? INFINITY : 0};
  }),
            1);
  expect_undisturbed_result();
  EXPECT_THAT(bench.events("run", "lost").at(0)["detail"], HasSubstr("finished no kernel for 2000 ms"));
}

TEST_F(Faults, ALinkDropsSilentlyAndTheAgentReturnsBeforeOrAfterItsEviction) {
  start(kFour, {kEndless[0], kEndless[1], "devices.c.launch=join", "recovery.heartbeat_timeout=1s"});
  Proxy proxy(Token::parse(bench.token("run")).address.port);
  bench.start_agent("run", "c", {"--orchestrator", proxy.address().text()});
  bench.wait_for_step("run", 3);
  // Only the connection for tensors, so heartbeats go on.
  proxy.swallow(1);
  bench.wait_for_event("run", "stalled", 1);
  bench.wait_for_event("run", "recovered", 1);
  proxy.hang_up();
  bench.wait_for_event("run", "recovered", 2);
  EXPECT_THAT(bench.events("run", "lost").at(0)["detail"], HasSubstr("dialled again"));
  wait_for_more_steps();
  proxy.swallow();
  bench.wait_for_event("run", "recovered", 3);
  wait_until([&] { return plans().ends_with("abcd") && bench.events("run", "joined").size() >= 10; },
             "its return");
  wait_for_more_steps();
  stop_and_compare(kBranchingExperiment);
}

TEST_F(Faults, AFrozenAgentThatWakesWithAnOldPlanChangesNothingAndWorksAgain) {
  start(kFour, {kEndless[0], kEndless[1], kPinnedEnds, "recovery.heartbeat_timeout=1s",
                "faults=[{at_step: 5, freeze: b}, {at_step: 12, thaw: b}]"});
  wait_until([&] { return plans() == "abcd acd abcd"; }, "its return");
  wait_for_more_steps();
  stop_and_compare(kBranchingExperiment);
}

TEST_F(Faults, AnAgentHandsOverOnSigtermAndALateOneIsPutToWorkWithNothingReplayed) {
  start(
      kBranchingExperiment +
          "devices: {a: {emulate: {slowdown: 100}}, b: {launch: join}, late: {launch: join, optional: true}}",
      kEndless);
  ChildProcess& b = bench.start_agent("run", "b");
  bench.wait_for_step("run", 3);
  kill(b.pid(), SIGTERM);
  EXPECT_EQ(bench.finish(b, "b.log").status, 0);
  wait_until([&] { return plans() == "b a"; }, "the hand-over");
  bench.start_agent("run", "late");
  wait_until([&] { return plans() == "b a late"; }, "the late agent");
  wait_for_more_steps();
  const Json status = Json::parse(bench.baton({"status", bench / "run", "--json"}).output);
  EXPECT_EQ(status["status"], "running");
  EXPECT_EQ(status["devices"]["b"]["state"], "left");
  EXPECT_EQ(status["devices"]["late"]["state"], "working");
  EXPECT_EQ(status["recoveries"], 0);
  stop_and_compare(kBranchingExperiment);
}

}  // namespace

}  // namespace baton::test
