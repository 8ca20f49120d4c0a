// Every feature under every fault. BATON_SEEDS=FIRST-LAST picks other seeds. A single seed, as in 17-17, also
// prints what happens.
#include <cstdlib>
#include <deque>

#include "baton/protocol/wire/codec.h"
#include "simulation/world.h"

namespace baton::test {
namespace {

using Promise = Scenario::Promise;

struct Feature {
  std::string name;
  Names overrides;
  Promise promise = Promise::same_bits;
};

const std::string kThreeStages =
    "placement=[{device: a, until: first}, {device: b, until: second}, {device: c}]";

Feature with_clients(const std::string& name, const std::string& clients, Promise promise, Names more = {}) {
  more.insert(more.begin(), {fmt::format("devices={{a: {{launch: join}}, c: {{launch: join, count: {}}}}}",
                                         promise == Promise::same_bits ? 2 : 3),
                             "placement=[{device: c, until: first}, {device: a}]", "train.batch_size=2",
                             "clients={average_every: 2, " + clients + "}"});
  return {name, std::move(more), promise};
}

Feature with_decoder(const std::string& name, Promise promise, Names more) {
  more.insert(
      more.begin(),
      {"data={train: {chat: chat.jsonl, sequence_length: 32}}", "recovery.checkpoint_every=2",
       "models.net={pretrained: decoder, quantize: int8, lora: {rank: 1, dropout: 0.2, targets: v_proj}}"});
  return {name, std::move(more), promise};
}

Feature with_teacher(const std::string& name, Names more) {
  constexpr const char* kPlacement =
      "placement=[{device: a, model: teacher, until: model.layers.0}, {device: b, model: teacher}, "
      "{device: c, model: net}]";
  more.insert(more.begin(), {"models.teacher={pretrained: decoder, frozen: true}", "models.net.keep_layers=1",
                             "losses=[{type: kd, top_k: 2}]", "train.epochs=2", kPlacement});
  return with_decoder(name, Promise::same_bits, std::move(more));
}

constexpr const char* kSecure = "privacy.secure_aggregation=true";
constexpr const char* kTablesOfSites =
    "data={device: c, send: [label], train: {csv: 'site-{index}.csv', label: y}, "
    "test: {csv: 'site-{index}.csv', label: y}}";
constexpr const char* kTwoParties =
    "data=[{device: a, unmatched: drop, train: {csv: left.csv, label: y}}, "
    "{device: b, train: {csv: right.csv, field: other}}]";
constexpr const char* kTwoBranches =
    "models.net.layers=[{type: dense, units: 3, from: other, name: right}, "
    "{type: dense, units: 3, from: input, name: left}, {type: concat, from: [left, right]}, "
    "{type: dense, units: 2, name: end}]";

const std::vector<Feature>& features() {
  static const std::vector<Feature> all = {
      {"the planner's cuts", {"recovery.checkpoint_every=1"}},
      {"paced checkpoints", {"recovery.checkpoint_every=auto"}},
      {"an even split", {"recovery.checkpoint_every=3", "split=even"}},
      {"a spare", {"recovery.checkpoint_every=2", "placement=[{device: a, until: first}, {device: b}]"}},
      {"a GPU that is too small",
       {"devices={a: {launch: join}, small_gpu: {launch: join}}", "recovery.checkpoint_every=2",
        "placement=[{device: a, until: first}, {device: small_gpu, pinned: true}]"}},
      {"a pinned stage", {"recovery.checkpoint_every=4", kThreeStages, "placement.0.pinned=true"}},
      {"updates per layer",
       {"train.update=per_layer", "train.micro_batches=1", "train.clip_norm=", "recovery.checkpoint_every=3",
        kThreeStages}},
      {"bf16, and micro-batches in groups",
       {"train.precision=bf16", "train.micro_batches=4", "recovery.checkpoint_every=3", kThreeStages}},
      {"replicas", {"train.micro_batches=4", "recovery.checkpoint_every=2", "placement=[{devices: [a, b]}]"}},
      {"replicas that divide a group",
       {"train.micro_batches=4", "recovery.checkpoint_every=2", "placement=[{devices: [a, b, c]}]"}},
      {"replicas in two lanes, after an owner",
       {"train.micro_batches=3", "recovery.checkpoint_every=3", "data.device=a", "data.send=[label]",
        "placement=[{device: a, until: first}, {devices: [b, c]}]"}},
      {"replicas that also have other stages",
       {"recovery.checkpoint_every=2",
        "placement=[{devices: [a, b], until: first}, {device: c, until: second}, {devices: [b, c], pinned: "
        "true}]"}},
      {"replicas with several buckets",
       {("models.net.layers=[{type: repeat, times: 3, layers: [{type: dense, units: 256}]}, {type: dense, "
         "units: 5}]"),
        "train.optimizer=sgd", "train.epochs=1", "train.micro_batches=4", "recovery.checkpoint_every=2",
        "placement=[{devices: [a, b]}]"}},
      {"a frozen stage that works ahead",
       {"models.net.frozen=[first.*]", "recovery.checkpoint_every=4", "data.device=a",
        ("placement=[{device: a, until: first}, {device: a, until: second}, {device: b, until: '3'}, "
         "{device: "
         "a}]"),
        ("models.net.layers=[{type: dense, units: 3, name: first}, {type: dense, units: 3, name: second}, "
         "dropout, {type: dense, units: 3, name: '3'}, {type: dense, units: 5}]")}},
      {"private replicas",
       {"privacy.dp={noise_multiplier: 1, delta: 0.001}", "recovery.checkpoint_every=2",
        "placement=[{device: a, until: first}, {devices: [b, c]}]"}},
      {"asynchronous replicas",
       {"train.pipeline=async", "train.clip_norm=", "recovery.checkpoint_every=3",
        "placement=[{devices: [a, b], until: second}, {device: c}]"},
       Promise::ends},
      {"changes in int4",
       {"links={activations: int4, send_changes: true}", "recovery.checkpoint_every=3",
        "placement=[{device: a, until: first}, {devices: [b, c]}]"},
       Promise::ends},
      {"moves", {"train.epochs=14", "data.test=", "recovery.checkpoint_every=8"}},
      {"an owner",
       {"data.device=a", "data.send=[label]", "data.final_model=true", "recovery.checkpoint_every=2",
        kThreeStages}},
      {"kept weights",
       {"data.device=a", "recovery.checkpoint_every=3",
        "placement=[{device: a, until: first, keep_weights: true}, {device: b, until: second}, {device: "
        "a}]"}},
      {"the asynchronous pipeline",
       {"train.pipeline=async", "train.clip_norm=", "recovery.checkpoint_every=3", kThreeStages},
       Promise::ends},
      {"phases and the cache",
       {"models.teacher={cache: true, layers: [{type: dense, units: 5}]}", "data.train.limit=22",
        "train.epochs=", "recovery.checkpoint_every=2",
        ("phases=[{name: teach, losses: [{type: cross_entropy, prediction: teacher}], train: {steps: 2}}, "
         "{name: distil, losses: [{type: kd, prediction: net, target: teacher}], train: {steps: 6}}]")}},
      {"early stopping",
       {"data.validation={arrays: {input: x.npy, label: y.npy}, limit: 4}", "train.epochs=8",
        "train.early_stopping={patience: 2, min_delta: 1}", kThreeStages}},
      {"a vertical split",
       {kTwoParties, kTwoBranches, "placement=[{device: b, until: right}, {device: a}]", "train.batch_size=2",
        "train.micro_batches=1", "recovery.checkpoint_every=2"}},
      {"private samples",
       {"privacy.dp={noise_multiplier: 1, delta: 0.001}", "recovery.checkpoint_every=2", kThreeStages}},
      {"private samples over lossy links",
       {"privacy.dp={noise_multiplier: 1, delta: 0.001}", "links.gradients=bf16",
        "recovery.checkpoint_every=2", kThreeStages},
       Promise::ends},
      {"a budget that crashes use up",
       {"privacy.dp={epsilon: 2, delta: 0.001}", "links.gradients=bf16", "train.epochs=12",
        "recovery.checkpoint_every=1", kThreeStages},
       Promise::ends},
      {"an owner's budget that crashes use up",
       {"privacy.dp={epsilon: 2, delta: 0.001}", "links.activations=fp16", "train.epochs=12", "data.device=a",
        "data.send=[label]", "data.validation=0.2", "privacy.dp.release_scores=true", "train.keep_best=true",
        "recovery.checkpoint_every=1", kThreeStages},
       Promise::ends},
      {"an owner's private samples",
       {"privacy.dp={noise_multiplier: 1, delta: 0.001}", "data.device=a", "data.send=[label]",
        "recovery.checkpoint_every=2", kThreeStages}},
      {"a private vertical split",
       {kTwoParties, kTwoBranches, "placement=[{device: b, until: right}, {device: a}]", "train.batch_size=2",
        "train.micro_batches=1", "recovery.checkpoint_every=2", "data.0.train.standardize=none",
        "data.1.train.standardize=none", "data.0.classes=[u, v]",
        "privacy.dp={noise_multiplier: 1, delta: 0.001}"}},
      with_clients("private samples of clients", "min_clients: 2, scheme: splitfed_v1, partition: even",
                   Promise::same_bits,
                   {"data.device=c", "data.send=[label]", "privacy.dp={noise_multiplier: 1, delta: 0.001}"}),
      with_clients("a budget that clients in turn use up", "scheme: splitfed_v2, deadline: 300ms, rounds: 8",
                   Promise::ends, {"train.epochs=", "privacy.dp={epsilon: 4, delta: 0.001}"}),
      with_clients("private clients", "scheme: splitfed_v1, fraction: 0.6, deadline: 300ms", Promise::ends,
                   {"privacy.dp={noise_multiplier: 1, unit: client}"}),
      with_decoder("an owner's chat in buckets", Promise::same_bits,
                   {"data.device=a", "data.send=[label]",
                    "placement=[{device: a, until: model.layers.0}, {device: b}]"}),
      {"mixup, and evaluations between epochs",
       {"train.mixup=0.5", "train.eval_every=2", "recovery.checkpoint_every=3", kThreeStages}},
      with_teacher("a student on policy", {"losses.0.on_policy={max_tokens: 3}"}),
      with_teacher("a teacher's answers", {"data.train.chat=prompts.jsonl",
                                           "models.teacher.answers={max_tokens: 3, temperature: 1}"}),
      with_teacher("a teacher's answers in the cache",
                   {"data.train.chat=prompts.jsonl", "models.teacher.answers={max_tokens: 2}",
                    "models.teacher.cache={keep: false}"}),
      with_teacher("a kept cache", {"data.train.chat=prompts.jsonl", "models.teacher.answers={max_tokens: 2}",
                                    "models.teacher.cache={folder: kept}"}),
      with_decoder("generating text", Promise::same_tokens, {}),
      with_decoder("generating text across cuts", Promise::same_tokens,
                   {"placement=[{device: a, until: model.layers.0}, {device: b, until: model.layers.1}, "
                    "{device: c}]"}),
      with_clients("relay", "min_clients: 2, scheme: relay", Promise::same_bits),
      with_clients("splitfed_v1 on owners", "min_clients: 2, scheme: splitfed_v1, partition: even",
                   Promise::same_bits, {"data.device=c", "data.send=[label]"}),
      with_clients("pooled tables of unequal sites", "min_clients: 2, scheme: data_parallel",
                   Promise::same_bits, {kTablesOfSites}),
      with_clients("splitfed_v2", "min_clients: 2, scheme: splitfed_v2", Promise::same_bits),
      with_clients("sparse gradients",
                   "min_clients: 2, scheme: data_parallel, exchange: {type: top_k, keep: 0.3}",
                   Promise::same_bits),
      with_clients("partial averages", "min_clients: 2, scheme: data_parallel, exchange: partial",
                   Promise::same_bits),
      with_clients("splitfed_v1 without some", "scheme: splitfed_v1, deadline: 300ms",
                   Promise::same_bits_as_its_clients, {"train.epochs=4"}),
      with_clients("fedavg without some", "scheme: fedavg, deadline: 300ms",
                   Promise::same_bits_as_its_clients, {"train.epochs=4", "placement=", "devices.a="}),
      with_clients("a replicated server without some", "scheme: splitfed_v1, deadline: 300ms",
                   Promise::same_bits_as_its_clients,
                   {"devices.b={launch: join}", "placement.1={devices: [a, b]}"}),
      with_clients("turns on a replicated server", "min_clients: 2, scheme: relay", Promise::same_bits,
                   {"devices.b={launch: join}", "placement.1={devices: [a, b]}"}),
      with_clients("FedProx and FedYogi",
                   "min_clients: 2, scheme: splitfed_v1, proximal: 0.1, server_optimizer: yogi",
                   Promise::same_bits),
      with_clients("SCAFFOLD without some", "scheme: splitfed_v1, control_variates: true, deadline: 300ms",
                   Promise::same_bits_as_its_clients, {"train.optimizer={type: sgd, lr: 0.1}"}),
      with_clients("the median and momentum without some",
                   "scheme: fedavg, aggregate: median, server_optimizer: {type: sgd, lr: 1, momentum: 0.5}",
                   Promise::same_bits_as_its_clients, {"placement=", "devices.a="}),
      with_clients("workers",
                   "min_clients: 4, scheme: splitfed_v1, workers: 2, fraction: 0.8, aggregate: trimmed_mean",
                   Promise::same_bits, {"devices.c.count=5", "clients.average_every=1"}),
      with_clients("workers in lock step", "min_clients: 3, scheme: data_parallel, workers: 2",
                   Promise::same_bits, {"devices.c.count=3"}),
      with_clients("each client alone", "min_clients: 2, scheme: splitfed_v1, control: alone",
                   Promise::same_bits),
      with_clients("FedBuff", "scheme: splitfed_v1, buffer: 2, rounds: 5", Promise::ends, {"train.epochs="}),
      with_clients("sites that come late", "scheme: splitfed_v1, quorum: 1, rounds: 6", Promise::ends,
                   {"train.epochs=",
                    "data={device: c, send: [label], train: {arrays: {input: 'x-{index}.npy', "
                    "label: 'y-{index}.npy'}}, "
                    "test: {arrays: {input: 'x-{index}.npy', label: 'y-{index}.npy'}}}",
                    "clients.final_model=true"}),
      with_clients("secure fedavg without some", "scheme: fedavg, deadline: 300ms",
                   Promise::same_bits_as_its_clients,
                   {kSecure, "placement=", "devices.a=", "devices.c.count=5", "train.batch_size=1",
                    "train.micro_batches=1"}),
      with_clients("secure splitfed_v1 without some", "scheme: splitfed_v1, server_optimizer: adam",
                   Promise::same_bits_as_its_clients, {kSecure}),
      with_clients("secure splitfed_v2 on pooled tables", "scheme: splitfed_v2", Promise::same_bits,
                   {kSecure, kTablesOfSites, "clients.average_every=epoch"}),
      with_clients("a secure fraction", "scheme: fedavg, fraction: 0.6", Promise::ends,
                   {kSecure, "placement=", "devices.a=", "devices.c.count=5", "train.batch_size=1",
                    "train.micro_batches=1"}),
      with_clients("secure and private", "scheme: fedavg", Promise::ends,
                   {kSecure, "placement=", "devices.a=", "privacy.dp={noise_multiplier: 1, unit: client}"}),
      with_clients("relay without some", "scheme: relay, fraction: 0.7, deadline: 300ms", Promise::ends),
      with_clients("direct sums without some", "scheme: data_parallel, exchange: {type: top_k, keep: 0.3}",
                   Promise::ends, {"train.epochs=5"}),
      with_clients("direct sums of owners", "min_clients: 2, scheme: data_parallel, sums: direct",
                   Promise::same_bits, {kTablesOfSites}),
      with_clients("data_parallel without some", "scheme: data_parallel, min_clients: 2, deadline: 300ms",
                   Promise::ends),
  };
  return all;
}

class Simulation : public ::testing::Test {
 protected:
  /// Runs it once without faults, to learn the truth.
  Scenario& scenario_for(const Feature& feature, bool prints = false) {
    const auto [known, is_new] = scenarios_.try_emplace(feature.name, feature.overrides, feature.promise);
    if (is_new) play(known->second, {}, prints);
    return known->second;
  }

  /// Returns what has happened how often.
  static std::map<std::string, int64_t> play(Scenario& scenario, const WorldOptions& options, bool prints) {
    World world(scenario, options);
    if (prints)
      world.timeline.listener = [&](const std::string& line) {
        fmt::print("{:8.1f} {}\n", world.timeline.now_ms(), line);
      };
    world.run();
    return world.timeline.counts();
  }

  static const Feature& feature_named(const std::string& name) {
    return *std::ranges::find(features(), name, &Feature::name);
  }

  /// Returns the broken promise, if there is one.
  std::string simulate(const Feature& feature, const WorldOptions& options, bool prints = false) {
    try {
      for (const auto& [name, count] : play(scenario_for(feature, prints), options, prints))
        counts[name] += count;
    } catch (const std::exception& failure) {
      return fmt::format("{}: {}", feature.name, failure.what());
    }
    return "";
  }

  /// A seed picks the feature too.
  std::string simulate(uint64_t seed, bool prints = false) {
    return simulate(features()[seed % features().size()], {.seed = seed, .calm_ms = kCalmMs}, prints);
  }

  /// Expects that some seed shows the bug as a wrong result, and not merely as a run that hangs.
  void expect_caught(const std::string& feature, PlantedBug bug) {
    const auto is_a_wrong_result =
        ::testing::AnyOf(HasSubstr("differ"), HasSubstr("is wrong"), HasSubstr("error["));
    std::string caught;
    for (uint64_t seed = 1; seed <= 1000 && !::testing::Value(caught, is_a_wrong_result); ++seed)
      caught = simulate(feature_named(feature), {.seed = seed, .calm_ms = kCalmMs, .bug = bug});
    EXPECT_THAT(caught, is_a_wrong_result);
  }

  static constexpr double kCalmMs = 4000;
  std::map<std::string, int64_t> counts;

 private:
  std::map<std::string, Scenario> scenarios_;
};

TEST_F(Simulation, KeepsItsPromisesUnderEveryFault) {
  const char* chosen = std::getenv("BATON_SEEDS");
  const std::string range = chosen == nullptr ? "1-2800" : chosen;
  const uint64_t first = std::stoull(range);
  const uint64_t last = std::stoull(range.substr(range.find('-') + 1));
  for (uint64_t seed = first; seed <= last; ++seed)
    ASSERT_EQ(simulate(seed, first == last), "") << fmt::format("replay it with BATON_SEEDS={0}-{0}", seed);
  for (const auto& [name, count] : counts) fmt::print("{:>10} {}\n", count, name);
  if (last - first < 2799) return;
  for (const char* name : {"agent crash",
                           "orchestrator crash",
                           "partition",
                           "loss",
                           "stalled",
                           "left",
                           "recovered",
                           "described",
                           "torn checkpoint passed over",
                           "checkpoint_failed",
                           "binding_failed",
                           "slow work",
                           "failed run",
                           "cache fill",
                           "charged",
                           "spent",
                           "token",
                           "stopped_early",
                           "rebalancing",
                           "late",
                           "enlisted",
                           "round without a client",
                           "misshapen upload",
                           "misshapen slice",
                           "upload that is not finite",
                           "dropout at the keys",
                           "dropout at the shares",
                           "dropout at the masked words",
                           "dropout at the unmasking",
                           "site added",
                           "delivered",
                           "upload that went on",
                           "download that went on"})
    EXPECT_GT(counts[name], 20) << name;
}

TEST_F(Simulation, SlowWorkIsNeverTakenForAFault) {
  // Each piece of work takes longer than every timeout. The network is steady, since a message that overtakes
  // its Welcome is a fault of its own.
  for (const Feature& feature : features()) {
    counts.clear();
    ASSERT_EQ(simulate(feature, {.is_steady = true, .work_ms = 2500}), "");
    for (const char* name : {"lost", "stalled", "late", "recovered"})
      EXPECT_EQ(counts[name], 0) << feature.name << ": " << name;
    EXPECT_GT(counts["slow"], 0) << "it says what it waits for";
  }
}

TEST_F(Simulation, ASeedReplays) {
  for (uint64_t seed = 0; seed < features().size(); ++seed) simulate(seed);
  const std::map<std::string, int64_t> once = counts;
  counts.clear();
  for (uint64_t seed = 0; seed < features().size(); ++seed) simulate(seed);
  EXPECT_EQ(counts, once);
}

TEST_F(Simulation, CatchesAPipelineThatIgnoresTheGeneration) {
  expect_caught("the planner's cuts", PlantedBug::pipeline_ignores_generations);
}

TEST_F(Simulation, CatchesRoundsThatLeaveAReturningClientWithOldWeights) {
  expect_caught("fedavg without some", PlantedBug::rounds_skip_a_returning_clients_load);
}

TEST_F(Simulation, CatchesClientsThatUnmaskAReplayForOtherSurvivors) {
  expect_caught("secure splitfed_v1 without some", PlantedBug::clients_forget_their_survivors);
}

std::string bytes_of(const Tensor& tensor) {
  const Tensor here = tensor.moved_to(nullptr);
  return {reinterpret_cast<const char*>(here.data()), here.bytes().size()};
}

TEST_F(Simulation, SecureAggregationHidesWhatAPlainRunShowsOfEachClient) {
  Feature feature = with_clients("", "scheme: splitfed_v1, min_clients: 2", Promise::same_bits,
                                 {kTablesOfSites, "clients.average_every=epoch", "train.epochs=2"});
  // The first round is the same with and without it. So the plain one shows what to look for, beside the
  // second site's mean age.
  std::set<std::string> marks = {":33.0"};
  const auto count_marks = [&](Scenario& scenario, const WorldOptions& options, bool learns) {
    std::string all;
    World world(scenario, options);
    world.spy = [&](const Envelope& envelope) {
      const Packet encoded = encode_message(envelope);
      all += encoded.header + (encoded.payload.defined() ? bytes_of(encoded.payload) : "");
      const auto* upload = std::get_if<TensorValue>(&envelope.message);
      if (learns && upload != nullptr && upload->is_state && upload->value.dtype() == DType::f32 &&
          marks.size() < 14)
        marks.insert(bytes_of(upload->value));
    };
    world.run();
    for (const auto& [name, count] : world.timeline.counts()) counts[name] += count;
    for (const auto& [step, state] : scenario.truth.checkpoints) {
      for (const auto& entry : state) all += bytes_of(entry.second);
    }
    return std::ranges::count_if(
        marks, [&](const std::string& mark) { return all.find(mark) != std::string::npos; });
  };
  Scenario plain(feature.overrides);
  EXPECT_EQ(count_marks(plain, {}, true), 14);
  feature.overrides.emplace_back(kSecure);
  Scenario secure(feature.overrides);
  EXPECT_EQ(count_marks(secure, {}, false), 0);
  for (uint64_t seed = 1; seed <= 50; ++seed)
    EXPECT_EQ(count_marks(secure, {.seed = seed, .calm_ms = kCalmMs}, false), 0);
  EXPECT_GT(counts["dropout at the masked words"], 0);
  EXPECT_GT(counts["orchestrator crash"], 0);
}

TEST_F(Simulation, CatchesACacheFillThatRestartsItsBlocks) {
  expect_caught("phases and the cache", PlantedBug::cache_fill_restarts_its_blocks);
}

}  // namespace
}  // namespace baton::test
