// Clients that die, are late, leave and come back, and what else fails in a run with clients.
#include <csignal>
#include "support/clients.h"
#include "support/puppet.h"

namespace baton::test {
namespace {

class AbsentClients : public ClientsTest, public ::testing::WithParamInterface<std::string> {
 protected:
  /// Three rounds of three steps.
  static Names with(Names assignments) {
    assignments.insert(assignments.begin(), {"train.batch_size=5", "clients.scheme=" + GetParam()});
    return assignments;
  }

  static bool is_task(const Job& job, int64_t step, Pass pass) {
    const auto* task = std::get_if<TaskJob>(&job);
    return task != nullptr && task->call.step == step && task->call.pass == pass;
  }

  /// Starts a run whose client c-1 is left to the test.
  ChildProcess& start_without_one(const Names& assignments) {
    Names all = with(assignments);
    all.emplace_back("devices.c.launch=join");
    ChildProcess& run = bench.start_run(kThreeClients, "run", overrides(all));
    for (const char* name : {"c-0", "c-2"}) bench.start_agent("run", name);
    return run;
  }
};

TEST_P(AbsentClients, OneThatDiesBetweenForwardAndBackwardIsLeftOutAndNobodyGoesBack) {
  ChildProcess& run = start_without_one({});
  Puppet(bench.token("run"), "c-1").run([](const Job& job) -> Puppet::Fate {
    return {.halts = is_task(job, 5, Pass::backward)};
  });
  const auto result = bench.finish(run, "run.log");
  ASSERT_EQ(result.status, 0) << result.output;
  EXPECT_THAT(result.output, HasSubstr("Round 2 went on without 'c-1'"));
  const std::vector<Json> rounds = bench.events("run", "round");
  ASSERT_EQ(rounds.size(), 3);
  EXPECT_FALSE(rounds[0].contains("missing"));
  EXPECT_EQ(rounds[1]["clients"], Json({{"c-0", 15}, {"c-2", 14}}));
  EXPECT_EQ(rounds[2]["missing"], Json({{"c-1", "it was not there"}}));
  const Json summary = bench.summary("run");
  EXPECT_EQ(summary["exact"], false);
  EXPECT_EQ(summary["incomplete_rounds"], 2);
  EXPECT_EQ(summary["recoveries"], 0);
  EXPECT_EQ(bench.events("run", "planned").size(), 1);
  bench.expect_each_step_once("run");
}

TEST_P(AbsentClients, ScoresWithoutTheTestRowsOfOneThatLeftSaySo) {
  write_shards({15, 14, 14});
  Names arguments =
      overrides(with({kOwnFiles, "data.test={arrays: {input: 'x{index}.npy', label: 'y{index}.npy'}}",
                      "faults=[{at_step: 2, kill: c-1}]"}));
  const auto result = bench.run(kThreeClients, "run", arguments);
  ASSERT_EQ(result.status, 0) << result.output;
  EXPECT_THAT(result.output, HasSubstr("the scores are on 29 of the 43 test samples"));
  EXPECT_EQ(bench.summary("run")["test_samples"], 29);
}

TEST_P(AbsentClients, OneThatIsLateMissesThatRoundAndTakesPartAgain) {
  ChildProcess& run = start_without_one({"clients.deadline=1s"});

  // It sleeps on until the orchestrator has said that it is late.
  Puppet late(bench.token("run"), "c-1");
  late.run([&](const Job& job) -> Puppet::Fate { return {.halts = is_task(job, 2, Pass::backward)}; });
  bench.wait_for_event("run", "late", 1);
  late.run([](const Job&) { return Puppet::Fate{}; });
  ASSERT_EQ(bench.finish(run, "run.log").status, 0);
  const std::vector<Json> rounds = bench.events("run", "round");
  EXPECT_EQ(rounds.at(0)["missing"], Json({{"c-1", "it missed the deadline"}}));
  EXPECT_EQ(rounds.at(2)["clients"].size(), 3);
  EXPECT_TRUE(bench.events("run", "lost").empty());
  const Json here = Json::parse(bench.baton({"eval", bench / "run", "--json"}).output);
  EXPECT_NEAR(here["loss"], bench.summary("run")["models"]["net"]["loss"], 1e-5)
      << "it has the common weights again";
}

TEST_P(AbsentClients, OneThatIsLateForAnEvaluationStillTrainsFromTheCommonWeights) {
  ChildProcess& run = start_without_one({"clients.deadline=1s"});
  Puppet late(bench.token("run"), "c-1");
  // It stops once it has uploaded its first turn, and so before it has loaded the average.
  int uploads = 0;
  late.run([&](const Job& job) -> Puppet::Fate {
    const auto* upload = std::get_if<UploadJob>(&job);
    const bool halts = uploads > 0;
    uploads += upload != nullptr &&
                       std::ranges::count(std::get<UploadState>(upload->order.work).names, "stem.weight") > 0
                   ? 1
                   : 0;
    return {.halts = halts, .is_void = halts};
  });
  bench.wait_for_event("run", "late", 1);
  late.run([](const Job&) { return Puppet::Fate{}; });
  ASSERT_EQ(bench.finish(run, "run.log").status, 0);
  EXPECT_TRUE(same_bits(bench.weights("run"), train("calm", with({}))));
}

TEST_P(AbsentClients, ARunResumesWithoutAnOwnerThatHasLeftForGood) {
  write_shards({15, 14, 14});
  const auto start = [&](const std::string& epochs) -> ChildProcess& {
    Names arguments = overrides(with(
        {kOwnFiles, "devices.c.launch=join", "recovery.heartbeat_timeout=1s", "train.epochs=" + epochs}));
    arguments.emplace_back("--resume");
    return bench.start_run(kThreeClients, "run", arguments);
  };
  for (const auto& [epochs, names] :
       std::map<std::string, Names>{{"1", {"c-0", "c-1", "c-2"}}, {"2", {"c-0", "c-2"}}}) {
    ChildProcess& run = start(epochs);
    std::vector<ChildProcess*> agents;
    for (const std::string& name : names)
      agents.push_back(&bench.start_agent("run", name, {"--data", bench.path()}));
    ASSERT_EQ(bench.finish(run, "run.log").status, 0);
    for (ChildProcess* agent : agents) bench.finish(*agent, "c-0.log");
  }
  EXPECT_EQ(bench.summary("run")["incomplete_rounds"], 1);
  EXPECT_THAT(bench.finish(start("2"), "run.log").output, HasSubstr("has already finished"));
  EXPECT_EQ(Json::parse(bench.baton({"status", bench / "run", "--json"}).output)["devices"]["c-2"]["state"],
            "was working");
}

TEST_P(AbsentClients, WithAllClientsNeededEveryFailureLeavesTheSameWeights) {
  const TensorMap expected = train("calm", with({}));
  EXPECT_TRUE(same_bits(train("client", with({"clients.min_clients=3",
                                              "faults=[{at_step: 4, kill: c-2}, {at_step: 8, start: c-2}]"})),
                        expected));
  EXPECT_THAT(bench.read("client.log"), HasSubstr("Waiting for 'c-2', because a round needs 3 client(s)"));
  EXPECT_EQ(bench.summary("client")["exact"], true);
  EXPECT_TRUE(same_bits(train("server", with({"devices.spare={}", "faults=[{at_step: 5, kill: server}]"})),
                        expected));
  bench.expect_each_step_once("server");
}

TEST_P(AbsentClients, OneThatComesBackJoinsAtTheEndOfARound) {
  ChildProcess& run = bench.start_run(
      kThreeClients, "run",
      overrides(with({"train.epochs=100000", "faults=[{at_step: 2, kill: c-0}, {at_step: 7, start: c-0}]"})));
  wait_until(
      [&] {
        const std::vector<Json> rounds = bench.events("run", "round");
        return rounds.size() > 2 && rounds.back()["clients"].size() == 3;
      },
      "a whole round");
  kill(run.pid(), SIGINT);
  ASSERT_EQ(bench.finish(run, "run.log").status, 130) << bench.read("run.log");
  const Json stopped = bench.summary("run");
  EXPECT_EQ(stopped["steps"].get<int>() % 3, 0) << "it ends with a round";
  Names resumed = overrides(with({fmt::format("train.epochs={}", (stopped["steps"].get<int>() / 3) + 1)}));
  resumed.emplace_back("--resume");
  bench.train(kThreeClients, "run", resumed);
  EXPECT_EQ(bench.summary("run")["incomplete_rounds"], stopped["incomplete_rounds"]);
  EXPECT_THAT(bench.summary("run")["inexact_because"].get<std::string>(),
              HasSubstr("first round 1 without 'c-0'"));
}

INSTANTIATE_TEST_SUITE_P(Schemes, AbsentClients,
                         ::testing::Values("relay", "splitfed_v1", "splitfed_v2", "data_parallel"),
                         [](const auto& test) { return test.param; });

}  // namespace

}  // namespace baton::test
