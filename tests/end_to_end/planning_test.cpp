// Unequal devices, tight memory and slow links, through the real binaries.
#include <csignal>
#include <numeric>
#include "baton/engine/data/arrays/array_file.h"
#include "baton/engine/formats/safetensors.h"
#include "support/workbench.h"

namespace baton::test {

namespace {

/// Its activations outweigh all else: about 2 MiB for each sample.
const std::string kDeep = R"(
data: {train: {arrays: {input: x.npy, label: y.npy}}}
models: {net: {layers: [{type: conv, filters: 16, kernel: 3, padding: same},
  {type: repeat, name: deep, times: 24, layers: [{type: conv, filters: 16, kernel: 1}, batch_norm, gelu, dropout]},
  global_avg_pool, {type: dense, units: 5}]}}
train: {steps: 3, epochs: 100000, batch_size: 32, micro_batches: 2}
)";
const std::string kTwoStages = "devices: {a: , b: }\nplacement: [{device: a, until: thinned}, {device: b}]\n";

// A sanitizer's own memory counts towards the resident size.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
constexpr bool kMeasuresMemory = false;
#else
constexpr bool kMeasuresMemory = true;
#endif

class Planning : public ::testing::Test {
 protected:
  Json plan(const std::string& experiment, const Names& assignments) {
    Names arguments = overrides(assignments);
    arguments.insert(arguments.begin(), {"plan", bench.write("plan.yaml", experiment), "--json"});
    const auto result = bench.baton(arguments);
    EXPECT_EQ(result.status, 0) << result.output;
    return Json::parse(result.output.substr(result.output.find('{')));
  }

  Workbench bench;
};

TEST_F(Planning, ThePlanPassesOverASlowDeviceAndSaysThatItIsEmulated) {
  const std::string devices = "devices={slow: {emulate: {slowdown: 1000}}, fast: {}}";
  const Json json = plan(kDeep, {devices});
  ASSERT_EQ(json["stages"].size(), 1U);
  EXPECT_EQ(json["stages"][0]["device"], "fast");
  EXPECT_EQ(json["best_single"]["stages"], json["stages"]);
  EXPECT_EQ(json["equal_split"]["bottleneck"], "device 'slow'");
  EXPECT_GT(json["equal_split"]["predicted_step_s"], json["predicted_step_s"]);
  EXPECT_GT(json["devices"]["fast"]["memory_bytes"], 0);
  EXPECT_EQ(json["emulated"], true);
  EXPECT_THAT(bench.baton({"plan", bench / "plan.yaml", "--set", devices}).output,
              AllOf(HasSubstr("'slow' is left out"), HasSubstr("An equal split"),
                    HasSubstr("The best single device"), HasSubstr("for emulated devices")));
}

// An emulated link can only be slower than it is told to be, whatever else the machine does.
TEST_F(Planning, AnEmulatedLinkIsMeasuredAsSlowAndNotUsed) {
  const Json json = plan(kDeep, {"devices={a: {}, b: {emulate: {bandwidth: 2Mbit, latency: 20ms}}}"});
  EXPECT_EQ(json["stages"].size(), 1U);
  int slow_links = 0;
  for (const Json& link : json["measured"]["links"]) {
    if (link["to"] != "b") continue;
    ++slow_links;
    EXPECT_LT(link["bytes_per_s"], 500e3);
    EXPECT_GE(link["latency_s"], 0.019);
  }
  EXPECT_EQ(slow_links, 2);
}

TEST_F(Planning, AProfileAccountsForEachDevicesOperatorsAndWaiting) {
  const auto result = bench.run(kBranchingExperiment + kTwoStages, "run", {"--profile"});
  EXPECT_THAT(result.output, AllOf(HasSubstr("On 'a'"), HasSubstr("On 'b'"), HasSubstr("ConvWeightGrad"),
                                   HasSubstr("waiting"), HasSubstr("coding"), HasSubstr("sending")));
  const Json devices = Json::parse(bench.read("run/profile.json"))["devices"];
  EXPECT_GT(devices["a"]["activities_s"]["BatchNorm+Relu"], 0);
  EXPECT_FALSE(devices["a"]["activities_s"].contains("MaxPool"));
  EXPECT_GT(devices["b"]["activities_s"]["MaxPool"], 0);
}

TEST_F(Planning, ARunThatIsTooShortForAProfileSaysSo) {
  const auto result = bench.run(kBranchingExperiment, "run", {"--profile", "--set=train.steps=3"});
  EXPECT_EQ(result.status, 0);
  EXPECT_THAT(result.output, HasSubstr("there is no profile, which leaves out the first 3 steps"));
}

TEST_F(Planning, AnAgentKeepsItsKernelTimesForTheNextRun) {
  std::string first;
  for (const std::string out : {"first", "second"}) {
    ChildProcess& run = bench.start_run(kBranchingExperiment + "devices: {a: {launch: join}, b: }", out);
    bench.start_agent(out, "a");
    ASSERT_EQ(bench.finish(run, out + ".log").status, 0);
    if (first.empty()) first = bench.read("state-a/kernel-times");
  }
  EXPECT_GT(std::ranges::count(first, '\n'), 20);
  EXPECT_EQ(bench.read("state-a/kernel-times"), first);
}

TEST_F(Planning, ATightLimitHoldsByRecomputingWithTheSameBits) {
  constexpr int64_t kLimit = 64 << 20;
  write_npy(bench / "x.npy", random_floats({43, 2, 32, 32}));
  const TensorMap roomy = bench.train(kDeep, "roomy");
  ASSERT_GT(bench.summary("roomy")["devices"]["local"]["planned_bytes"], 48 << 20);
  const std::string devices = "devices={small: {memory: 64MiB, threads: 1}}";
  EXPECT_EQ(plan(kDeep, {devices})["devices"]["small"]["recomputes"], true);
  EXPECT_TRUE(same_bits(bench.train(kDeep, "tight", overrides({devices})), roomy));
  if (kMeasuresMemory) {
    EXPECT_LE(bench.summary("tight")["devices"]["small"]["peak_rss_bytes"], kLimit);
  }
}

TEST_F(Planning, ThePlannedMemoryHoldsThroughManyCheckpoints) {
  Names settings = {
      "models.net.layers=[flatten, {type: dense, units: 2000}, {type: dense, units: 1000}, {type: dense, "
      "units: 5}]",
      "train.epochs=10", "recovery.checkpoint_every=2", "devices={a: {threads: 1, memory: 150MiB}}"};
  const int64_t limit = plan(kBranchingExperiment, settings)["devices"]["a"]["memory_bytes"];
  settings.push_back(fmt::format("devices.a.memory={}KiB", (limit >> 10) + 1));
  bench.train(kBranchingExperiment, "run", overrides(settings));
  EXPECT_TRUE(!kMeasuresMemory || bench.summary("run")["devices"]["a"]["peak_rss_bytes"] <= limit)
      << bench.summary("run")["devices"] << limit;
}

TEST_F(Planning, AModelThatFitsNoOneDeviceIsSpreadAndOneThatFitsNoneIsRefused) {
  const Names wide = {
      "models.net.layers=[flatten, {type: repeat, times: 7, layers: [{type: dense, units: 512}]}, {type: "
      "dense, units: 5}]",
      "train.epochs=1"};
  const std::string three = kBranchingExperiment + "devices: {d: {count: 3, memory: 50MiB}}";
  EXPECT_TRUE(same_bits(bench.train(three, "spread", overrides(wide)),
                        bench.train(kBranchingExperiment, "unsplit", overrides(wide))));
  EXPECT_EQ(bench.events("spread", "planned").at(0)["stages"].size(), 3U);
  const auto result = bench.run(three, "refused", overrides({wide[0], "devices.d.count=1"}));
  EXPECT_EQ(result.status, 2);
  EXPECT_THAT(result.output, AllOf(HasSubstr("no placement fits"), HasSubstr("is limited to 50.0 MiB")));
}

TEST_F(Planning, StagesLeaveADeviceThatSlowsDownAndComeBackWithTheSameBits) {
  const auto is_alone_on = [&](const std::string& device) {
    const std::vector<Json> plans = bench.events("run", "planned");
    return plans.size() > 1 && plans.back()["stages"].size() == 1 &&
           plans.back()["stages"][0]["device"] == device;
  };
  const Names endless = {"train.epochs=100000", "train.lr_schedule=constant", "train.micro_batches=1"};
  ChildProcess& run = bench.start_run(kBranchingExperiment + R"(devices: {a: , b: {emulate: {slowdown: 20}}}
faults: [{at_step: 1, slow: a, by: 400}, {at_step: 60, slow: a, by: 1}])",
                                      "run", overrides(endless));
  wait_until([&] { return is_alone_on("b"); }, "the move to b");
  wait_until([&] { return is_alone_on("a"); }, "the move back");
  kill(run.pid(), SIGINT);
  ASSERT_EQ(bench.finish(run, "run.log").status, 130);
  EXPECT_EQ(bench.events("run", "rebalancing").size(), 2U);
  EXPECT_EQ(bench.summary("run")["recoveries"], 0);
  EXPECT_EQ(bench.summary("run")["devices"]["a"]["emulated"], true);
  Names rest = overrides({endless[0], endless[1], endless[2],
                          fmt::format("train.steps={}", bench.summary("run")["steps"].get<int64_t>() + 1)});
  const TensorMap unsplit = bench.train(kBranchingExperiment, "unsplit", rest);
  rest.emplace_back("--resume");
  EXPECT_TRUE(same_bits(bench.train(kBranchingExperiment, "run", rest), unsplit));
}

TEST_F(Planning, EachCodecShrinksItsOwnDirectionAndSaysThatItIsLossy) {
  const auto train = [&](const std::string& out, const std::string& links) {
    bench.train(kBranchingExperiment + kTwoStages, out, overrides({"links=" + links, "train.epochs=1"}));
    std::map<std::string, double> bytes;
    const Json record = Json::parse(bench.read(out + "/links.json"));
    for (const Json& link : record["links"]) {
      for (const Json& tensor : link["tensors"]) bytes[tensor["kind"]] += tensor["bytes"].get<double>();
    }
    return std::pair{bytes.at("activation"), bytes.at("external error")};
  };
  const auto first_loss = [&](const std::string& out) {
    return bench.lines(out + "/metrics.jsonl")[0]["loss"].get<double>();
  };
  const auto [activations, errors] = train("plain", "{}");
  EXPECT_EQ(bench.summary("plain")["exact"], true);
  for (const auto& [codec, share] : {std::pair{"fp16", 0.5}, {"bf16", 0.5}, {"int8", 0.27}, {"top_k", 0.2}}) {
    const std::string forward = fmt::format("{}-forward", codec);
    const auto packed = train(forward, fmt::format("{{activations: {}}}", codec));
    EXPECT_NEAR(packed.first / activations, share, 0.04) << codec;
    EXPECT_EQ(packed.second, errors);
    EXPECT_NE(first_loss(forward), first_loss("plain"));
    if (share > 0.25) {
      EXPECT_NEAR(first_loss(forward), first_loss("plain"), 0.01) << codec << " only rounds";
    }
    EXPECT_THAT(bench.summary(forward)["inexact_because"].dump(), HasSubstr(codec));
  }
  const auto packed = train("backward", "{gradients: bf16}");
  EXPECT_EQ(packed.first, activations);
  EXPECT_NEAR(packed.second / errors, 0.5, 0.04);
  EXPECT_EQ(first_loss("backward"), first_loss("plain"));
}

TEST_F(Planning, TheAsynchronousPipelineStashesAndAggregatesWeightsAsDefined) {
  const std::vector<float> x = {1, -2, 0.5, 3, -1, 2, 1.5};
  write_npy(bench / "x.npy", Tensor::floats({7, 1}, x));
  write_safetensors(bench / "start.safetensors", {{{"0.weight", Tensor::floats({1, 1}, {0.5})},
                                                   {"1.weight", Tensor::floats({1, 1}, {0.8F})},
                                                   {"2.weight", Tensor::floats({1, 1}, {0.7F})}}});
  const std::string experiment = R"(
data: {train: {arrays: {input: x.npy, label: x.npy}}}
models: {net: {weights: start.safetensors, layers: [&one {type: dense, units: 1, bias: false}, *one, *one]}}
losses: [mse]
train: {batch_size: 1, shuffle: false, optimizer: {type: sgd, lr: 0.05}, pipeline: {type: async}}
devices: {a: , b: , c: }
placement: [{device: a, until: 0}, {device: b, until: 1}, {device: c}]
)";
  for (const int every : {0, 2}) {
    // For each stage, its weight after each step, with two more copies of the first.
    std::vector<std::vector<double>> history = {{0.5, 0.5, 0.5}, {0.8, 0.8, 0.8}, {0.7, 0.7, 0.7}};
    for (size_t step = 0; step < x.size(); ++step) {
      const std::array<double, 3> seen = {history[0][step], history[1][step + 1], history[2][step + 2]};
      const double y = seen[0] * seen[1] * seen[2] * x[step];
      for (int stage = 0; stage < 3; ++stage) {
        std::vector<double>& weights = history[stage];
        weights.push_back(weights.back() - (0.05 * 2 * (y - x[step]) * y / seen.at(stage)));
        if (every > 0 && (step + 1) % every == 0)
          weights.back() = std::accumulate(weights.end() - (3 - stage), weights.end(), 0.0) / (3 - stage);
      }
    }
    const std::string out = fmt::format("every-{}", every);
    const TensorMap weights =
        bench.train(experiment, out, every == 0 ? Names{} : overrides({"train.pipeline.aggregate_every=2"}));
    for (int stage = 0; stage < 3; ++stage)
      EXPECT_NEAR(weights.at(fmt::format("{}.weight", stage)).at(0), history[stage].back(), 1e-5)
          << out << " " << stage;
    EXPECT_EQ(bench.summary(out)["exact"], false);
  }
}

TEST_F(Planning, TheAsynchronousPipelineCountsEveryBatchInItsRunningStatistics) {
  const std::string four = kBranchingExperiment + "devices: {a: , b: , c: , d: }\n" + kFourStages;
  EXPECT_TRUE(
      same_bits(bench.train(four, "async",
                            overrides({"train.pipeline=async", "train.clip_norm=", "train.optimizer.lr=0"})),
                bench.train(four, "sync", overrides({"train.optimizer.lr=0"}))));
}

TEST_F(Planning, TheAsynchronousPipelineRepeatsAndSurvivesAKill) {
  const std::string four = kBranchingExperiment + "devices: {a: , b: , c: , d: }\n" + kFourStages;
  EXPECT_THAT(bench.run(four, "clipped", overrides({"train.pipeline=async"})).output,
              HasSubstr("no common step"));
  Names settings = {"train.pipeline=async", "train.clip_norm=", "train.epochs=12",
                    "recovery.checkpoint_every=3"};
  const TensorMap once = bench.train(four, "once", overrides(settings));
  EXPECT_TRUE(same_bits(bench.train(four, "again", overrides(settings)), once));
  settings.emplace_back("faults=[{at_step: 8, kill: b}]");
  bench.train(four, "killed", overrides(settings));
  bench.expect_each_step_once("killed");
  EXPECT_EQ(bench.summary("killed")["recoveries"], 1);
  EXPECT_LT(bench.summary("killed")["models"]["net"]["loss"],
            0.8 * bench.lines("killed/metrics.jsonl")[0]["loss"].get<double>());
}

}  // namespace

}  // namespace baton::test
