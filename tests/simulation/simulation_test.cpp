// BATON_SEEDS=FIRST-LAST picks other seeds. A single seed, as in 17-17, also prints what happens.
#include <cstdlib>
#include "baton/engine/formats/array_file.h"
#include "simulation/world.h"
#include "support/workbench.h"

namespace baton::test {
namespace {

const std::string kSmall = R"(
data: {train: {arrays: {input: x.npy, label: y.npy}, limit: 10}, test: {arrays: {input: x.npy, label: y.npy}, limit: 4}}
models: {net: {layers: [{type: dense, units: 3, name: first}, dropout, {type: dense, units: 3, name: second}, {type: dense, units: 5}]}}
train: {epochs: 3, batch_size: 4, micro_batches: 2, optimizer: {type: sgd, lr: 0.1, momentum: 0.9}, clip_norm: 0.3}
devices: {a: {launch: join}, b: {launch: join}, c: {launch: join}}
recovery: {heartbeat_timeout: 400ms, progress_timeout: 2s}
)";

class Simulation : public ::testing::Test {
 protected:
  Simulation() {
    write_npy(bench / "x.npy", random_floats({43, 3}));
    const std::vector<Names> variants = {
        {"recovery.checkpoint_every=1"},
        {"recovery.checkpoint_every=auto"},
        {"recovery.checkpoint_every=2", "placement=[{device: a, until: first}, {device: b}]"},
        {"recovery.checkpoint_every=4",
         "placement=[{device: a, until: first, pinned: true}, {device: b, until: second}, {device: c}]"},
    };
    for (const Names& overrides : variants)
      programs.emplace_back(
          experiments.emplace_back(load_experiment(bench.write("e.yaml", kSmall), overrides)));
    learn_truth(9);
  }

  /// A run may pass over a checkpoint while the disk is busy, so it can take several to see all.
  void learn_truth(size_t checkpoints) {
    truth = {};
    for (uint64_t seed = 0; truth.checkpoints.size() < checkpoints; ++seed) {
      truth.weights.clear();
      World(programs[0], truth, {seed}).run();
    }
  }

  /// Returns the broken promise, if there is one.
  std::string simulate(World::Options options) {
    options.calm_ms = 4000;
    World world(programs[options.seed % programs.size()], truth, options);
    try {
      world.run();
    } catch (const std::exception& failure) {
      return fmt::format("{} (replay it with BATON_SEEDS={}-{})", failure.what(), options.seed, options.seed);
    }
    for (const auto& [name, count] : world.counts()) counts[name] += count;
    return "";
  }

  Workbench bench;
  std::deque<Experiment> experiments;
  std::deque<Program> programs;
  Truth truth;
  std::map<std::string, int64_t> counts;
};

TEST_F(Simulation, KeepsItsPromisesUnderEveryFault) {
  const char* chosen = std::getenv("BATON_SEEDS");
  const std::string range = chosen == nullptr ? "1-1000" : chosen;
  const uint64_t first = std::stoull(range);
  const uint64_t last = std::stoull(range.substr(range.find('-') + 1));
  for (uint64_t seed = first; seed <= last; ++seed)
    ASSERT_EQ(simulate({.seed = seed, .prints = first == last}), "");
  for (const auto& [name, count] : counts) fmt::print("{:>10} {}\n", count, name);
  if (last - first < 999) return;
  for (const char* name : {"agent crash", "orchestrator crash", "partition", "loss", "stalled", "left",
                           "recovered", "torn checkpoint passed over", "checkpoint_failed"})
    EXPECT_GT(counts[name], 20) << name;
}

TEST_F(Simulation, KeepsItsPromisesWithClientsWhereAllAreNeeded) {
  constexpr uint64_t kSeedsEach = 60;
  uint64_t seed = 0;
  for (const std::string scheme :
       {"relay", "splitfed_v1", "splitfed_v2", "data_parallel, exchange: {type: top_k, keep: 0.3}",
        "data_parallel, exchange: partial"}) {
    programs.clear();
    programs.emplace_back(experiments.emplace_back(load_experiment(
        bench / "e.yaml", {"devices={a: {launch: join}, c: {launch: join, count: 2}}",
                           "placement=[{device: c, until: first}, {device: a}]", "train.batch_size=2",
                           "clients={min_clients: 2, average_every: 2, scheme: " + scheme + "}"})));
    learn_truth(5);
    for (const uint64_t end = seed + kSeedsEach; seed < end; ++seed)
      ASSERT_EQ(simulate({.seed = seed}), "") << scheme;
  }
  EXPECT_GT(counts["recovered"], 100);
}

TEST_F(Simulation, ASeedReplays) {
  simulate({7});
  const std::map<std::string, int64_t> once = std::exchange(counts, {});
  simulate({7});
  EXPECT_EQ(counts, once);
}

TEST_F(Simulation, CatchesAgentsThatIgnoreTheGeneration) {
  std::string caught;
  const auto is_a_wrong_result =
      ::testing::AnyOf(HasSubstr("differ"), HasSubstr("is wrong"), HasSubstr("error["));
  for (uint64_t seed = 1; seed <= 1000 && !::testing::Matches(is_a_wrong_result)(caught); ++seed)
    caught = simulate({.seed = seed, .unfenced = true});
  EXPECT_THAT(caught, is_a_wrong_result);
}

}  // namespace

}  // namespace baton::test
