// What each scheme for a group of clients computes.
#include <cmath>
#include "baton/engine/formats/safetensors.h"
#include "baton/orchestrator/experiment/yaml.h"
#include "support/clients.h"

namespace baton::test {
namespace {

using Schemes = ClientsTest;

const std::string kOrchestratorName = "(orchestrator)";

TEST_F(Schemes, FedAvgMatchesPyTorch) {
  ReferenceCase reference("clients", "fedavg");
  for (const char* name : {"x0", "x1", "x2", "y0", "y1", "y2"})
    write_npy(bench / (std::string(name) + ".npy"), reference[name]);
  write_safetensors(bench / "start.safetensors", {reference.group("weight")});
  Setting experiment = yaml(R"(
models: {net: {weights: start.safetensors}}
train: {epochs: 3, batch_size: 4, shuffle: false, optimizer: {type: adam, lr: 0.01}}
devices: {c: {count: 3}}
clients: {scheme: fedavg}
)");
  experiment.at("models").at("net").set("layers", reference.settings.at("layers"));
  EXPECT_TRUE(is_close(bench.train(to_yaml(experiment), "run", overrides({kOwnFiles})),
                       reference.group("final"), 2e-5));
  EXPECT_EQ(bench.events("run", "round").back()["clients"], Json({{"c-0", 14}, {"c-1", 3}, {"c-2", 8}}));
  EXPECT_EQ(bench.summary("run")["exact"], true);
  bench.expect_each_step_once("run");
}

TEST_F(Schemes, SplitFedV1EqualsFedAvgAtEveryCut) {
  const Names small = {"train.batch_size=6", "train.epochs=2"};
  const TensorMap expected = train("fedavg", {small[0], small[1], "clients.scheme=fedavg"});
  EXPECT_EQ(crossed("fedavg", "c-0", "server", "activation"), 0);
  for (const std::string cut : {"stem", "1", "early", "3", "thinned", "5", "late", "7", "8", "flat", "10"}) {
    EXPECT_TRUE(same_bits(train("at-" + cut, {small[0], small[1], "placement.0.until=" + cut}), expected))
        << cut;
    EXPECT_EQ(bench.summary("at-" + cut)["models"], bench.summary("fedavg")["models"]);
  }
}

TEST_F(Schemes, OwnersThatTakeTheirShareThemselvesEqualTheOrchestratorsDeal) {
  for (const std::string partition : {"even", "dirichlet"}) {
    const Names common = {"clients.partition=" + partition, "clients.average_every=2", "train.batch_size=6"};
    EXPECT_TRUE(same_bits(
        train(partition + "-owned",
              {common[0], common[1], common[2], "data.device=c",
               "placement=[{device: c, until: early}, {device: server, until: late}, {device: c}]"}),
        train(partition, common)));
    Json from_counts = bench.summary(partition + "-owned")["models"]["net"];
    Json from_answers = bench.summary(partition)["models"]["net"];
    EXPECT_NEAR(from_counts["roc_auc"].get<double>(), from_answers["roc_auc"].get<double>(), 0.05);
    from_counts["roc_auc"] = from_answers["roc_auc"];
    EXPECT_EQ(from_counts, from_answers);
    EXPECT_EQ(crossed(partition + "-owned", kOrchestratorName, "c-0", "field"), 0);
    EXPECT_GT(crossed(partition, kOrchestratorName, "c-0", "field"), 0);
  }
}

TEST_F(Schemes, ARelayEqualsOneDeviceThatTakesTheClientsDataInTurn) {
  write_shards({16, 8, 19});
  const Names common = {"train={epochs: 3, batch_size: 8, shuffle: false, clip_norm: 0.5}",
                        "models.net.layers=[{type: conv, filters: 4, kernel: 3}, {type: batch_norm, name: "
                        "early}, flatten, {type: dense, units: 5}]"};
  EXPECT_TRUE(same_bits(
      train("relay", {common[0], common[1], kOwnFiles, "clients.scheme=relay"}),
      bench.train(kBranchingExperiment, "one", overrides({common[0], common[1], "data.transforms=[]"}))));
}

TEST_F(Schemes, SplitFedV2HasOneServerPartAndAveragesTheClients) {
  EXPECT_TRUE(
      same_bits(train("alone", {"clients.scheme=splitfed_v2", "devices.c.count=1", "train.shuffle=false"}),
                bench.train(kBranchingExperiment, "unsplit", overrides({"train.shuffle=false"}))));
  train("three", {"clients.scheme=splitfed_v2", "train.epochs=4"});
  const TensorMap state = read_safetensors(bench / "three/checkpoints/step-000000004.safetensors").tensors;
  EXPECT_EQ(state.at("scores.weight/updates").at(0), 12);
  EXPECT_EQ(state.at("stem.weight/updates@c-1").at(0), 4);
  std::set<std::string> orders;
  const std::vector<Json> turns = bench.events("three", "turn");
  ASSERT_EQ(turns.size(), 12);
  for (size_t first = 0; first < turns.size(); first += 3)
    orders.insert(turns[first]["device"].dump() + turns[first + 1]["device"].dump());
  EXPECT_GT(orders.size(), 1) << "each round has its own order";
}

TEST_F(Schemes, DataParallelEqualsOneDeviceAtThreeTimesTheBatchAlsoInsideAPipeline) {
  const std::string optimizer = "train.optimizer={type: sgd, lr: 0.1, momentum: 0.9}";
  const Tensor labels = read_array(bench / "y.npy").values;
  for (int64_t row = 0; row < 43; ++row)
    labels.values<int64_t>()[row] = row % 5 < 3 ? -100 : labels.values<int64_t>()[row];
  write_npy(bench / "y.npy", labels);
  const TensorMap expected =
      bench.train(kBranchingExperiment, "one", overrides({kPlainLayers, optimizer, "train.batch_size=21"}));
  int count = 0;
  for (const char* placement :
       {"placement=",
        "placement=[{device: server, until: early}, {device: c, until: late}, {device: tail}]"}) {
    const std::string out = fmt::format("run{}", count++);
    EXPECT_TRUE(is_close(train(out, {kPlainLayers, optimizer, "train.batch_size=7",
                                     "clients.scheme=data_parallel", "devices.tail={}", placement}),
                         expected, 2e-6))
        << placement;
    EXPECT_NEAR(bench.summary(out)["models"]["net"]["loss"], bench.summary("one")["models"]["net"]["loss"],
                1e-5);
    EXPECT_NEAR(bench.lines(out + "/metrics.jsonl")[1]["gradient_norm"],
                bench.lines("one/metrics.jsonl")[1]["gradient_norm"], 1e-5);
  }
}

class Exchanges : public ClientsTest {
 protected:
  TensorMap exchange(const std::string& out, const std::string& kind, const Names& more = {}) {
    Names all = overrides(
        {kPlainLayers, "train={epochs: 4, batch_size: 5, optimizer: {type: sgd, lr: 0.02}}",
         "placement=", "clients={scheme: data_parallel, sums: orchestrator, exchange: " + kind + "}"});
    all.insert(all.end(), more.begin(), more.end());
    return bench.train(kThreeClients, out, all);
  }
  double share_sent(const std::string& out) const {
    return static_cast<double>(crossed(out, "c-0", kOrchestratorName, "gradient")) /
           static_cast<double>(crossed("fp32", "c-0", kOrchestratorName, "gradient"));
  }
};

TEST_F(Exchanges, AreFp32WhereTheyLoseNothingAndSmallerWhereTheyDo) {
  const TensorMap expected = exchange("fp32", "fp32");
  EXPECT_TRUE(same_bits(exchange("all", "{type: top_k, keep: 1}"), expected));
  EXPECT_TRUE(same_bits(exchange("any", "{type: threshold, threshold: 1e-30}"), expected));
  EXPECT_TRUE(is_close(exchange("whole", "{type: partial, chunks: 1}"), expected, 2e-6));
  for (const std::string kind : {"fp16", "top_k", "threshold", "partial"}) {
    const TensorMap weights = exchange(kind, kind);
    EXPECT_TRUE(is_close(weights, expected, kind == "fp16" ? 1e-4 : 3e-2)) << kind;
    EXPECT_FALSE(same_bits(weights, expected)) << kind;
    EXPECT_THAT(bench.summary(kind)["inexact_because"].get<std::string>(), HasSubstr(kind));
  }
  EXPECT_NEAR(share_sent("fp16"), 0.5, 0.01);
  EXPECT_NEAR(share_sent("top_k"), 0.1, 0.02);
  // All weights go up at the end of each of four rounds, and in twelve steps each of three chunks goes four
  // times.
  EXPECT_EQ(crossed("partial", "c-0", kOrchestratorName, "weights"),
            crossed("whole", "c-0", kOrchestratorName, "weights") * (4 + 4) / (4 + 12));
}

TEST_F(Exchanges, WhatASparseOneHasNotSentIsInTheCheckpointAndIsSentLater) {
  const TensorMap start = exchange("start", "fp32", overrides({"train.steps=1", "train.optimizer.lr=1e-30"}));
  const Names first = overrides({"train.steps=1", "devices.c.count=1"});
  const TensorMap dense = exchange("dense", "fp32", first);
  const TensorMap sparse = exchange("sparse", "top_k", first);
  const Tensor owed = read_safetensors(bench / "sparse/checkpoints/step-000000001.safetensors")
                          .tensors.at("4.weight/residual@c-0");
  int64_t sent = 0;
  for (int64_t i = 0; i < owed.elements(); ++i) {
    ASSERT_NEAR(sparse.at("4.weight").at(i) - (0.02 * owed.at(i)), dense.at("4.weight").at(i), 1e-7);
    sent += sparse.at("4.weight").at(i) != start.at("4.weight").at(i) ? 1 : 0;
  }
  EXPECT_EQ(sent, std::ceil(0.05 * static_cast<double>(owed.elements())));

  exchange("resumed", "top_k", overrides({"train.epochs=2"}));
  EXPECT_TRUE(same_bits(exchange("resumed", "top_k", {"--resume"}), exchange("straight", "top_k")));
}

TEST_F(Schemes, RunningStatisticsAreAveragedByTheNumberOfSamples) {
  for (const auto& [index, samples, mean] : {std::tuple{0, 10, 0.0F}, {1, 90, 10.0F}}) {
    write_npy(bench / fmt::format("x{}.npy", index),
              Tensor::floats({samples, 1}, std::vector<float>(samples, mean)));
    write_npy(bench / fmt::format("y{}.npy", index), random_labels({samples}, 2));
  }
  const std::string layers =
      "[{type: dense, units: 1, bias: false, name: same}, {type: batch_norm, momentum: 1}, {type: dense, "
      "units: 2}]";
  const TensorMap weights = train(
      "run", {kOwnFiles, "clients.scheme=fedavg", "devices.c.count=2", "placement=", "train={batch_size: 10}",
              "models.net.layers=" + layers, "models.net.frozen=[same.weight]"});
  EXPECT_NEAR(weights.at("1.running_mean").at(0), 9 * weights.at("same.weight").at(0), 1e-5);
}

TEST_F(Schemes, ShardsOfNoneOneFiveAndThirtyThreeSamplesGiveFiniteWeightsAndTrueCounts) {
  write_shards({0, 1, 5, 33});
  for (const std::string scheme : {"relay", "splitfed_v1", "splitfed_v2", "fedavg", "data_parallel"}) {
    for (const auto& [name, value] :
         train(scheme, {kOwnFiles, "devices.c.count=4", "clients.scheme=" + scheme}))
      EXPECT_TRUE(std::ranges::all_of(value.values<float>(), [](float x) { return std::isfinite(x); }))
          << scheme << name;
    EXPECT_THAT(bench.read(scheme + ".log"),
                AllOf(HasSubstr("no round includes 'c-0'"), HasSubstr("on 39 samples")));
    EXPECT_EQ(bench.events(scheme, "round").at(2)["clients"], Json({{"c-1", 1}, {"c-2", 5}, {"c-3", 33}}))
        << scheme;
    EXPECT_EQ(bench.summary(scheme)["exact"], true);
  }
}

TEST_F(Schemes, AFractionIsChosenAnewEachRoundByTheSeed) {
  for (const std::string scheme : {"splitfed_v1", "data_parallel"}) {
    const Names settings = {"devices.c.count=6", "clients={fraction: 0.34, scheme: " + scheme + "}",
                            "train.epochs=6"};
    EXPECT_TRUE(same_bits(train(scheme, settings), train(scheme + "-again", settings)));
    std::set<std::string> seen;
    for (const Json& round : bench.events(scheme, "round")) {
      EXPECT_EQ(round["clients"].size(), 2);
      for (const auto& entry : round["clients"].items()) seen.insert(entry.key());
    }
    EXPECT_GT(seen.size(), 3);
    EXPECT_EQ(bench.summary(scheme)["exact"], true);
    const Json here = Json::parse(bench.baton({"eval", bench / scheme, "--json"}).output);
    EXPECT_NEAR(here["loss"], bench.summary(scheme)["models"]["net"]["loss"], 1e-5)
        << "all clients evaluate the last weights";
  }
}

TEST_F(Schemes, OnlyClientsWithABatchInARoundAreChosenForIt) {
  write_shards({4, 30, 9});
  train("run", {kOwnFiles, "train.batch_size=4", "clients.fraction=0.34", "clients.average_every=1"});
  for (const Json& round : bench.events("run", "round")) EXPECT_EQ(round["clients"].size(), 1) << round;
}

TEST_F(Schemes, ARoundMaySpanEpochsAndPhasesFollowEachOther) {
  train("run", {"train.batch_size=6", "clients.average_every=5",
                "phases=[{train: {epochs: 4}}, {train: {epochs: 1}, models: {net: {frozen: [stem.*]}}}]"});
  Ints ends;
  for (const Json& round : bench.events("run", "round")) ends.push_back(round["step"]);
  EXPECT_EQ(ends, (Ints{5, 10, 12, 15}));
  bench.expect_each_step_once("run");
}

TEST_F(Schemes, CheckPredictsWhatTheRunFolderRecords) {
  const Names settings = {"data.device=c", "data.send=[label]", "clients.partition=even",
                          "data.test=", "train.epochs=1"};
  train("run", settings);
  int64_t activations = 0;
  for (const char* client : {"c-0", "c-1", "c-2"})
    activations += crossed("run", client, "server", "activation");
  EXPECT_EQ(activations, 43 * 8 * 8 * 8 * 4);
  EXPECT_EQ(crossed("run", "c-0", "server", "field"), 15 * 8);
  EXPECT_EQ(crossed("run", "c-0", kOrchestratorName, "weights"), ((8 * 2 * 9) + (5 * 8)) * 4);
  EXPECT_THAT(
      bench.baton({"check", bench / "run/experiment.yaml"}).output,
      AllOf(::testing::ContainsRegex("server +training +activation +9 +86.0 KiB +float32 \\[5, 8, 8, 8\\]"),
            ::testing::ContainsRegex(".orchestrator. +averaging +weights +18 +2.2 KiB")));
}

TEST_F(Schemes, BadInputIsRefusedNamingTheDevice) {
  write_shards({10, 10, 10});
  write_npy(bench / "x1.npy", random_floats({10, 2, 8, 7}));
  const std::vector<Names> cases = {
      {kOwnFiles,
       "the samples of device 'c-1' are input: float32 [2, 8, 7], label: int64 [], but those of 'c-0' are"},
      {"data={device: c, train: {arrays: {input: '{client}.npy'}}}", "device 'c-0'"},
      {"data.device=c", "reads 'label', which stays on 'c'"},
      {"data.device=server", "the data belongs to their group 'c' or to nobody"},
      {"clients.partition=own", "the clients have no files of their own"},
      {"placement.0.keep_weights=true",
       "the stage on 'c' cannot keep its weights: this scheme averages them"},
      {"placement.1.keep_weights=true", "the stage on 'server' cannot keep its weights"},
      {"placement.0.device=c-1", "'c-1' is a client, and all clients are alike"},
      {"placement=[{device: server}]", "'c' is the group of clients, so it needs a stage"},

      {"clients=", "'c' is a group, not a device"},
      {"devices.c.count=", "'clients' needs one group of devices, but there is none"},
      {"clients.min_clients=4", "'min_clients' is 4, but a round has only 3"},
      {"clients.exchange=fp16", "'exchange' is for the scheme data_parallel"},
      {"clients.scheme=splitfed", "choose from 'splitfed_v1'"},
  };
  for (const Names& entry : cases) {
    const auto result = bench.run(kThreeClients, "run", overrides({entry[0]}));
    EXPECT_EQ(result.status, 2) << entry[0];
    EXPECT_THAT(result.output, HasSubstr(entry[1]));
  }
}

}  // namespace

}  // namespace baton::test
