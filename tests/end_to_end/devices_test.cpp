// An agent on a phone or as a service: its power policy, its state, and what it says when it cannot join.
#include <csignal>
#include "baton.h"
#include "baton/agent/host/power_policy.h"
#include "baton/engine/formats/file.h"
#include "baton/engine/platform/cores.h"
#include "baton/engine/platform/system.h"
#include "support/workbench.h"

namespace baton::test {
namespace {

namespace fs = std::filesystem;

const std::string kWithPhone = kBranchingExperiment + R"(devices: {phone: {launch: join}, server: }
placement: [{device: phone, until: early}, {device: server}]
)";

class Devices : public ::testing::Test {
 protected:
  Devices() {
    sense("class/power_supply/battery/type", "Battery");
    sense("class/power_supply/battery/capacity", "80");
    sense("class/power_supply/battery/status", "Discharging");
    sense("class/power_supply/usb/type", "USB");
    sense("class/power_supply/usb/online", "1");
    sense("class/thermal/thermal_zone0/temp", "30000");
  }

  void sense(const std::string& file, const std::string& value) {
    make_folder((bench / "sys" / file).parent_path());
    write_text_file(bench / "sys" / file, value + "\n");
  }

  Workbench::Result agent(const Names& flags) {
    return bench.finish(bench.start("baton-agent", flags, "agent.log"), "agent.log");
  }

  void wait_for_words(const std::string& log, const std::string& words) const {
    wait_until([&] { return bench.read(log).find(words) != std::string::npos; }, words);
  }

  Workbench bench;
  Variable sysfs{"BATON_SYSFS", (bench / "sys").c_str()};
};

struct Rule {
  std::string name;
  std::string file;
  std::string bad;
  std::string good;
  std::string awaited;
};

class Rules : public Devices, public ::testing::WithParamInterface<Rule> {};

TEST_P(Rules, MakeThePhoneHandOverPauseAndComeBack) {
  const Rule& rule = GetParam();
  Names arguments = overrides({"train.epochs=100000", "train.lr_schedule=constant"});
  ChildProcess& run = bench.start_run(kWithPhone, "run", arguments);
  bench.start_agent("run", "phone", {"--min-battery", "30", "--max-temperature", "45", "--only-plugged"});
  bench.wait_for_step("run", 2);
  sense(rule.file, rule.bad);
  bench.wait_for_event("run", "left", 1);
  wait_for_words("phone.log", "pausing until " + rule.awaited);
  sense(rule.file, rule.good);
  bench.wait_for_event("run", "planned", 3);
  kill(run.pid(), SIGINT);
  ASSERT_EQ(bench.finish(run, "run.log").status, 130);
  EXPECT_EQ(bench.events("run", "planned").at(1)["stages"].size(), 1U);
  EXPECT_EQ(bench.events("run", "planned").at(2)["stages"][0]["device"], "phone");
  EXPECT_TRUE(bench.events("run", "lost").empty());

  arguments.push_back(fmt::format("--set=train.steps={}", bench.summary("run")["steps"].get<int64_t>() + 1));
  const TensorMap undisturbed = bench.train(kBranchingExperiment, "unsplit", arguments);
  arguments.emplace_back("--resume");
  EXPECT_TRUE(same_bits(bench.train(kWithPhone, "run", arguments), undisturbed));
}

INSTANTIATE_TEST_SUITE_P(PowerPolicy, Rules,
                         ::testing::Values(Rule{"battery", "class/power_supply/battery/capacity", "29", "35",
                                                "the battery has 35%"},
                                           Rule{"heat", "class/thermal/thermal_zone0/temp", "45500", "40000",
                                                "it has cooled to 40 °C"},
                                           Rule{"plug", "class/power_supply/usb/online", "0", "1",
                                                "it is plugged in"}),
                         [](const auto& test) { return test.param.name; });

TEST_F(Devices, AZoneThatIsALimitIsNoTemperature) {
  sense("class/thermal/thermal_zone0/type", "cpu-0-0");
  sense("class/thermal/thermal_zone1/type", "lmh-dcvs-00");
  sense("class/thermal/thermal_zone1/temp", "75000");
  EXPECT_EQ(read_sensors().at("temperature"), 30);
  bench.start_run(kWithPhone, "run", {});
  bench.start_agent("run", "phone", {"--max-temperature", "45"});
  wait_for_words("phone.log", "'cpu-0-0' at 30 °C");
  wait_for_words("phone.log", "joined");
}

TEST_F(Devices, AnAppGivesTheSensorsThatItsAgentCannotRead) {
  std::filesystem::remove_all(bench / "sys");
  bench.start_run(kWithPhone, "run", overrides({"train.epochs=100000"}));
  bench.wait_for_event("run", "listening", 1);
  const std::string join = "--join=@" + (bench / "run/join-token").string();
  const std::string state = "--state=" + (bench / "app").string();
  const std::array flags = {join.c_str(), state.c_str(), "--name=phone", "--min-battery=30",
                            "--sensor=battery=0.9"};
  baton_agent* started = nullptr;
  ASSERT_EQ(baton_agent_start(flags.data(), flags.size(), &started), BATON_OK) << baton_last_error();
  const std::unique_ptr<baton_agent, void (*)(baton_agent*)> app(started, baton_agent_close);
  bench.wait_for_step("run", 2);
  EXPECT_EQ(baton_agent_set_sensor(app.get(), "battery", 20), BATON_ERROR_VALUE);
  EXPECT_EQ(baton_agent_set_sensor(app.get(), "battery", 0.2), BATON_OK);
  bench.wait_for_event("run", "left", 1);
}

TEST(PowerPolicy, AskForAMarginAfterAPauseAndKeepItWhileASensorFails) {
  PowerPolicy policy({.least_percent = 30, .most_celsius = 45}, {{"battery", 1}, {"temperature", 20}});
  std::string works;
  for (const Sensors& now : std::vector<Sensors>{{{"battery", 0.3}},
                                                 {{"battery", 0.29}},
                                                 {{"battery", 0.34}},
                                                 {},
                                                 {{"battery", 0.35}},
                                                 {{"temperature", 45}},
                                                 {{"temperature", 46}},
                                                 {{"temperature", 41}},
                                                 {{"temperature", 40}}})
    works += policy.pause_until(now) ? '-' : '+';
  EXPECT_EQ(works, "+---++--+");
  EXPECT_THAT(error_of([] { PowerPolicy({.least_percent = 30}, {}); }),
              HasSubstr("--min-battery needs a battery's charge"));
}

TEST_F(Devices, TheFastCoresAreThoseClearlyAboveTheSlowest) {
  const std::vector<int> all = fast_cores(bench / "sys");
  ASSERT_EQ(std::ssize(all), available_cores());
  const auto with_first_at = [&](const char* capacity) {
    for (const int core : all)
      sense(fmt::format("devices/system/cpu/cpu{}/cpu_capacity", core), core == all[0] ? capacity : "1024");
    return fast_cores(bench / "sys");
  };
  EXPECT_EQ(with_first_at("980"), all);
  EXPECT_EQ(with_first_at("380"), std::vector(all.begin() + (all.size() > 1 ? 1 : 0), all.end()));
}

TEST_F(Devices, AServiceTakesOneRunAfterAnother) {
  ChildProcess& service = bench.start("baton-agent",
                                      {"--service", "--name", "phone", "--state", bench / "state", "--join",
                                       "@" + (bench / "token").string()},
                                      "phone.log");
  const auto with_new_token = [&](const std::string& out) {
    ChildProcess& run = bench.start_run(kWithPhone, out);
    write_text_file(bench / "token", bench.token(out));
    return bench.finish(run, out + ".log").status;
  };
  ASSERT_EQ(with_new_token("first"), 0);
  ASSERT_EQ(with_new_token("second"), 0);
  EXPECT_TRUE(same_bits(bench.train(kWithPhone, "third", {"--token-from", bench / "second"}),
                        bench.weights("first")));
  EXPECT_EQ(bench.pid_of("third", "phone"), service.pid());
  kill(service.pid(), SIGTERM);
  EXPECT_EQ(bench.finish(service, "phone.log").status, 130);
}

TEST_F(Devices, WithoutHomeOrTemporaryFolderItNamesTheFlagAndThenWritesOnlyThere) {
  ChildProcess& run = bench.start_run(kWithPhone, "run");
  const std::string token = bench.token("run");
  fs::create_directory(bench / "here");
  fs::permissions(bench / "here", fs::perms::owner_read | fs::perms::owner_exec);
  const char* sanitizer = std::getenv("TSAN_OPTIONS");
  const auto bare = [&](const Names& more) {
    Names words = {"env",
                   "-i",
                   "-C",
                   bench / "here",
                   "TMPDIR=/nowhere",
                   fmt::format("TSAN_OPTIONS={}", sanitizer == nullptr ? "" : sanitizer),
                   own_executable().replace_filename("baton-agent"),
                   "--name",
                   "phone",
                   "--join",
                   token};
    words.insert(words.end(), more.begin(), more.end());
    ChildProcess process(words, bench / "phone.log");
    return bench.finish(process, "phone.log");
  };
  EXPECT_THAT(bare({}).output, AllOf(HasSubstr("no home folder"), HasSubstr("--state DIR")));
  EXPECT_EQ(bare({"--state", bench / "state"}).status, 0);
  EXPECT_EQ(bench.finish(run, "run.log").status, 0);
  EXPECT_TRUE(fs::is_empty(bench / "here"));
  EXPECT_TRUE(fs::exists(bench / "state/key"));
}

TEST_F(Devices, WhatKeepsAnAgentOutIsOneMessageWithItsRemedy) {
  bench.train(kBranchingExperiment, "over");
  const std::string token = bench.token("over");
  const auto expect = [&](const Names& flags, int status, const std::string& cause,
                          const std::string& remedy) {
    const auto result = agent(flags);
    EXPECT_EQ(result.status, status);
    EXPECT_THAT(result.output, AllOf(HasSubstr(cause), HasSubstr(remedy)));
    EXPECT_EQ(result.output.find("error["), result.output.rfind("error["));
  };
  expect({"--name=a", "--join", token, "--state", bench / "state", "--wait=300ms"}, 1,
         "no orchestrator has answered", "--listen 0.0.0.0:PORT");
  expect({"--name=a", "--join", token, "--state", bench / "x.npy/state"}, 2, "x.npy/state", "--state DIR");
  expect({"--name=a", "--join", token.substr(0, 50), "--state", bench / "state"}, 2, "cut short or mistyped",
         "join-token");
  expect({"--name=a", "--join=@nowhere", "--state", bench / "state"}, 2, "nowhere", "copy 'join-token'");
}

TEST_F(Devices, SelftestShowsTheSensorsAndChecksTheKernels) {
  const auto result = agent({"selftest"});
  EXPECT_EQ(result.status, 0);
  EXPECT_THAT(result.output,
              AllOf(HasSubstr("80%"), HasSubstr("30 °C"), HasSubstr("GFLOP/s"), HasSubstr("all right")));
  const Variable simulated("BATON_SIMULATED_GPU", "wrong");
  const auto wrong = agent({"selftest", "--backend", "cuda"});
  EXPECT_EQ(wrong.status, 1);
  EXPECT_THAT(wrong.output, ::testing::ContainsRegex("WRONG +MatMul"));
}

}  // namespace
}  // namespace baton::test
