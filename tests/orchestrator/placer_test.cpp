// Where the planner puts stages, given what it is told of the devices.
#include "baton/orchestrator/planner/placer.h"
#include <fmt/ranges.h>
#include "baton/engine/base/random.h"
#include "support/workbench.h"

namespace baton::test {

namespace {

/// Ten dense layers of differing widths, so that no cut is obvious.
const std::string kChain = R"(
data: {train: {arrays: {input: x.npy, label: y.npy}}}
models: {net: {layers: [flatten, {type: dense, units: 900}, {type: dense, units: 300}, {type: dense, units: 1500},
  {type: dense, units: 200}, {type: dense, units: 2000}, {type: dense, units: 400}, gelu, {type: dense, units: 1200},
  {type: dense, units: 5}]}}
train: {batch_size: 40, micro_batches: 8, optimizer: sgd}
devices: {a: {launch: join}, b: {launch: join}, c: {launch: join}}
)";

struct Question {
  explicit Question(const std::string& text, const Names& overrides = {})
      : experiment(load_experiment(bench.write("e.yaml", text), overrides)) {}

  void set_pace(const std::string& device, double pace) {
    fleet.profiles[device] = {.backend = "eigen", .threads = 1, .pace = pace};
  }
  void set_links(double bytes_per_s) {
    for (const auto& [a, b] : {std::pair{"a", "b"}, {"a", "c"}, {"b", "c"}})
      fleet.links[{Party::device(a), Party::device(b)}] = {bytes_per_s, 1e-4};
  }
  Situation situation() const { return {listed_offers(experiment), fleet}; }
  Deployment plan() const { return placer.plan(situation(), true).value_or(Deployment{}); }
  double step_s(const Placement& placement) const { return placer.forecast(placement, situation()).step_s; }

  /// Such as "a:early c:scores": each stage's device and last layer.
  std::string text_of(const Placement& placement) const {
    std::string text;
    for (const PlacedStage& stage : placement) {
      text += fmt::format("{}{}:{}", text.empty() ? "" : " ", fmt::join(stage.devices(), "+"),
                          std::ranges::find(experiment.objective.model.layers, stage.end, &Layer::end)->name);
    }
    return text;
  }

  Workbench bench;
  Experiment experiment;
  RunSchedule schedule{experiment};
  Catalog catalog{schedule};
  Placer placer{experiment, schedule.segments()[0], catalog};
  Fleet fleet;
};

std::string placed(const Names& overrides, const std::string& present) {
  const Question question(kBranchingExperiment + "devices: {a: , b: , c: , d: , e: }\n" + kFourStages,
                          overrides);
  std::vector<Offer> offers;
  for (const char device : present) offers.push_back({std::string(1, device)});
  return question.text_of(question.placer.place({offers, question.fleet}).value_or(Placement{}));
}

TEST(Placer, AWrittenPlacementChangesOnlyAroundWhatIsLost) {
  EXPECT_EQ(placed({}, "abcde"), "a:early b:thinned c:late d:scores");
  EXPECT_EQ(placed({}, "acde"), "a:early e:thinned c:late d:scores");
  EXPECT_EQ(placed({}, "e"), "e:scores");
  EXPECT_EQ(placed({"placement.0.pinned=true"}, "ad"), "a:early d:scores");
  EXPECT_EQ(placed({"placement.0.pinned=true"}, "a"), "a:early a:scores");
  EXPECT_EQ(placed({"placement.1.pinned=true"}, "bcd"), "b:early b:thinned c:late d:scores");
  EXPECT_EQ(placed({"placement.1.pinned=true"}, "acde"), "");
}

TEST(Placer, ALostReplicaGetsASpareOrIsLeftOut) {
  const Names two = {"placement=[{device: a, until: early}, {devices: [b, c]}]", "train.micro_batches=2"};
  EXPECT_EQ(placed(two, "abcd"), "a:early b+c:scores");
  EXPECT_EQ(placed(two, "acd"), "a:early d+c:scores");
  EXPECT_EQ(placed(two, "ac"), "a:early c:scores");
  EXPECT_EQ(placed(two, "cd"), "d:early c:scores");
  const Names pinned = {two[0], two[1], "placement.1.pinned=true"};
  EXPECT_EQ(placed(pinned, "acd"), "a:early c:scores");
  EXPECT_EQ(placed(pinned, "ad"), "");
}

/// Its activations are large, and its weights few.
constexpr const char* kWideLayers =
    "models.net.layers=[{type: conv, filters: 64, kernel: 3, padding: 1}, {type: relu, name: early}, "
    "{type: repeat, times: 6, layers: [{type: conv, filters: 64, kernel: 1}, relu]}, global_avg_pool, "
    "{type: dense, units: 5, name: scores}]";

TEST(Placer, InTheAsynchronousPipelineNoReplicaTakesOverALostStage) {
  const Names pinned = {"placement=[{device: a, until: early}, {devices: [b, c], pinned: true}]",
                        "train.micro_batches=2", "train.pipeline=async", "train.clip_norm="};
  EXPECT_EQ(placed(pinned, "abc"), "a:early b+c:scores");
  EXPECT_THAT(placed(pinned, "bc"), ::testing::EndsWith(" b:scores"));
}

TEST(Placer, FrozenLayersGetAStageOfTheirOwnWhereTheyCanFillAWait) {
  const auto placed_on = [](const std::string& devices) {
    Question question(kChain, {kWideLayers, "models.net.frozen=['0.*', '2.[0-3].*']", "train.micro_batches=2",
                               "devices=" + devices});
    for (const char* device : {"a", "b"}) question.set_pace(device, 100);
    question.set_links(1e6);
    return question.text_of(question.plan().placement);
  };
  EXPECT_THAT(placed_on("{a: {launch: join}, b: {launch: join}}"),
              ::testing::MatchesRegex("a\\+b:[^ ]+ a\\+b:scores"));
  EXPECT_EQ(placed_on("{a: {launch: join}}"), "a:scores");
}

TEST(Placer, AgentsOfThisMachineShareTheirTimesAndOthersDoNot) {
  Question question(kChain, {"devices={a: {}, b: {}, c: {launch: join}}"});
  const size_t kernels = question.catalog.kernels().nodes.size();
  for (const auto& [device, seconds] : {std::pair{"a", 1.0}, {"b", 2.0}, {"c", 5.0}})
    question.fleet.profiles[device] = {
        .backend = "cpu", .threads = 1, .seconds = std::vector(kernels, seconds)};
  for (const auto& [device, seconds] : {std::pair{"a", 1.5}, {"b", 1.5}, {"c", 5.0}})
    EXPECT_EQ(question.fleet.kernel_seconds(question.experiment, question.catalog,
                                            question.experiment.device(device)),
              std::vector(kernels, seconds));
}

TEST(Placer, ALaterStageKeepsRoomToLeaveItsWeightsGradientsForTheEnd) {
  const Question question(kChain, {"placement=[{device: a, until: 4}, {device: b}]"});
  EXPECT_GT(question.plan().stages.at(1).in_flight, 1);
  const Question frozen(kChain,
                        {"placement=[{device: a, until: 4}, {device: b}]", "models.net.frozen=['[5-9].*']"});
  EXPECT_EQ(frozen.plan().stages.at(1).in_flight, 1);
}

TEST(Placer, ReplicatesWhereTheWeightsCostLessToSendThanTheActivations) {
  Question question(kChain, {kWideLayers});
  for (const char* device : {"a", "b", "c"}) question.set_pace(device, device[0] == 'c' ? 1000 : 100);
  question.set_links(1e7);
  EXPECT_EQ(question.text_of(question.plan().placement), "a+b:scores");
}

TEST(Placer, ReplicatesNeitherAnOwnersLayersNorAnyInTheAsynchronousPipeline) {
  for (const char* setting : {"data.device=a", "train.pipeline=async"}) {
    Question question(kChain, {kWideLayers, "devices.a={}", setting});
    for (const char* device : {"a", "b", "c"}) question.set_pace(device, 100);
    question.set_links(1e7);
    for (const PlacedStage& stage : question.plan().placement) {
      const bool may_have_replicas = !question.experiment.owned.empty() && !stage.runs_on("a");
      EXPECT_TRUE(stage.others.empty() || may_have_replicas) << setting;
    }
  }
}

TEST(Placer, ARunningDealIsWorthChangingOnceAReplicaSlowsDown) {
  Question question(kChain, {kWideLayers, "placement=[{devices: [a, b]}]"});
  for (const char* device : {"a", "b", "c"}) question.set_pace(device, 100);
  const Deployment running = question.plan();
  question.set_pace("b", 300);
  EXPECT_NEAR(question.placer.running_step_s(running.placement, running.replicas, question.situation()) /
                  question.step_s(running.placement),
              2, 0.15);
}

/// The least step time over every order of every subset of the devices, and all cuts.
double exhaustive_s(Estimator& estimator, int pieces, int devices, std::vector<Slice>& slices) {
  const int begin = slices.empty() ? 0 : slices.back().end;
  if (begin == pieces) return estimator.estimate(slices).step_s;
  double best = INFINITY;
  for (int device = 0; device < devices; ++device) {
    for (int end = begin + 1; end <= pieces && std::ranges::count(slices, device, &Slice::device) == 0;
         ++end) {
      slices.push_back({device, end});
      best = std::min(best, exhaustive_s(estimator, pieces, devices, slices));
      slices.pop_back();
    }
  }
  return best;
}

void compare_with_exhaustive(Question& question, int fleets) {
  const RandomStream stream(1, "fleets");
  uint64_t index = 0;
  std::set<size_t> sizes;
  for (int fleet = 0; fleet < fleets; ++fleet) {
    for (const Device& device : question.experiment.devices) {
      question.set_pace(device.name, 5 * std::pow(20, stream.uniform(index++)));
      for (const Device& other : question.experiment.devices)
        question.fleet.links[{Party::device(device.name), Party::device(other.name)}] = {
            1e5 * std::pow(1e3, stream.uniform(index++)), 2e-3 * stream.uniform(index++)};
    }
    const Situation situation = question.situation();
    Estimator estimator(question.experiment, question.placer.costs(), question.catalog, question.fleet,
                        situation.offers, 8);
    std::vector<Slice> slices;
    const Placement found = question.placer.place(situation).value_or(Placement{});
    EXPECT_LT(
        question.step_s(found),
        1.05 * exhaustive_s(estimator, static_cast<int>(question.placer.costs().pieces.size()), 4, slices))
        << "fleet " << fleet;
    sizes.insert(found.size());
  }
  EXPECT_GE(sizes.size(), 3U) << "the fleets must call for different numbers of stages";
}

TEST(Placer, ComesWithinFivePercentOfAnExhaustiveSearch) {
  Question small(kChain, {"devices.d={launch: join}"});
  compare_with_exhaustive(small, 60);
  // Too many choices to try them all.
  Question larger(kChain,
                  {"devices.d={launch: join}",
                   "models.net.layers.7={type: repeat, times: 20, layers: [{type: dense, units: 400}]}"});
  compare_with_exhaustive(larger, 30);
}

TEST(Placer, EqualDevicesGetEqualWork) {
  Question question(kChain, {"devices={a: {launch: join}, b: {launch: join}}", R"(models.net.layers=[flatten,
      {type: dense, units: 128}, {type: dense, units: 2048}, {type: dense, units: 128, name: middle},
      {type: dense, units: 2048}, {type: dense, units: 128}, {type: dense, units: 5}])"});
  question.set_pace("a", 10);
  question.set_pace("b", 10);
  EXPECT_THAT(question.text_of(question.plan().placement), ::testing::MatchesRegex("[ab]:middle [ab]:6"));
}

TEST(Placer, LeavesOutADeviceThatDoesNotHelpAndUsesOneOnLinksTooSlowToHelp) {
  Question question(kChain);
  question.set_pace("a", 1000);
  question.set_pace("b", 10);
  question.set_pace("c", 11);
  question.set_links(1e8);
  EXPECT_THAT(question.plan().devices(), ::testing::UnorderedElementsAre("b", "c"));
  question.set_links(1e4);
  EXPECT_EQ(question.text_of(question.plan().placement), "b:9");
}

TEST(FieldCases, WhenTheSlowestDeviceHasTheMostMemoryThePlanFollowsSpeed) {
  for (const char* memory : {"60MiB", "72MiB", "200MiB"}) {
    Question question(kChain, {"devices.a.memory=64GiB", fmt::format("devices.b.memory={}", memory),
                               fmt::format("devices.c.memory={}", memory)});
    question.set_pace("a", 100);
    question.set_pace("b", 10);
    question.set_pace("c", 10);
    const Forecast forecast = question.plan().forecast;
    for (const std::string device : {"a", "b", "c"}) {
      const Placement alone = question.placer.all_on(device, question.situation());
      if (error_of([&] { question.placer.fit(alone, question.situation()); }) != "no error") continue;
      EXPECT_LE(forecast.step_s, question.step_s(alone)) << memory << " " << device;
    }
    EXPECT_LT(forecast.step_s, 0.4 * question.step_s(question.placer.all_on("a", question.situation())))
        << memory;
    for (const auto& [device, load] : forecast.devices)
      EXPECT_LE(load.bytes, question.experiment.device(device).memory_bytes);
  }
}

TEST(FieldCases, AStageAvoidsTheDeviceThatLacksItsOperatorOrIsRefusedNamingBoth) {
  Question question(kChain);
  question.set_pace("a", 1);
  question.set_pace("b", 100);
  question.set_pace("c", 100);
  question.fleet.profiles["a"].lacks = {"Gelu"};
  const Placement placement = question.plan().placement;
  const int gelu = question.experiment.objective.model.layers[7].end;
  EXPECT_NE(std::ranges::lower_bound(placement, gelu, {}, &PlacedStage::end)->device, "a");
  EXPECT_EQ(placement[0].device, "a");
  question.fleet.profiles["b"].lacks = question.fleet.profiles["c"].lacks = {"Gelu"};
  EXPECT_THAT(error_of([&] { question.plan(); }),
              AllOf(HasSubstr("needs Gelu"), HasSubstr("'7'"), HasSubstr("of device '")));
}

TEST(Placer, WhenNothingFitsItNamesTheLayerTheLimitsAndTheRemedy) {
  const Question question(kChain, {"devices={a: {memory: 38MiB}, b: {memory: 40MiB}}"});
  EXPECT_THAT(
      error_of([&] { question.plan(); }),
      AllOf(HasSubstr("the layer '6' needs about"),
            HasSubstr("'a' is limited to 38.0 MiB, 'b' is limited to 40.0 MiB"), HasSubstr("add a device")));
}

TEST(Placer, WhenNothingFitsADeviceWithoutALimitIsNotSaidToHaveOne) {
  const Question question(kChain, {"devices={a: {memory: 38MiB}, b: {}}",
                                   "placement=[{device: a, until: 6, pinned: true}, {device: b}]"});
  EXPECT_THAT(error_of([&] { question.placer.plan(question.situation(), false); }),
              AllOf(HasSubstr("38.0 MiB"), Not(HasSubstr("limited to 0"))));
}

TEST(Placer, WhenAnOwnersLayersDoNotFitItSaysSo) {
  const Question question(kChain, {"data.device=a", "devices.a={memory: 37MiB}"});
  EXPECT_THAT(error_of([&] { question.plan(); }),
              HasSubstr("the layers 0 .. 2 must stay with the data on 'a'"));
}

TEST(Placer, KeepsTheReadersOfOwnedFieldsWithTheirOwner) {
  Question question(kChain, {"data.device=a", "devices.a={}"});
  question.set_pace("a", 1000);
  question.set_pace("b", 10);
  question.set_pace("c", 1000);
  // The first dense layer widens the input, which could be read back from it.
  EXPECT_EQ(question.text_of(question.plan().placement), "a:2 b:7 a:9");
}

}  // namespace

}  // namespace baton::test
