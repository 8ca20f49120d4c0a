// Where stages go when devices are missing.
#include "baton/orchestrator/planner/placer.h"
#include "support/workbench.h"

namespace baton::test {
namespace {

/// Such as "a:early c:scores": each stage's device and last layer.
std::string placed(const Names& overrides, const std::string& present) {
  const Workbench bench;
  const Experiment experiment = load_experiment(
      bench.write("e.yaml", kBranchingExperiment + "devices: {a: , b: , c: , d: , e: }\n" + kFourStages),
      overrides);
  std::vector<Offer> offers;
  for (const char device : present) offers.push_back({std::string(1, device)});
  const Program program(experiment);
  std::string text;
  for (const PlacedStage& stage : Placer(program).place(offers).value_or(Placement{})) {
    text += fmt::format("{}{}:{}", text.empty() ? "" : " ", stage.device,
                        std::ranges::find(experiment.objective.model.layers, stage.end, &Layer::end)->name);
  }
  return text;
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

}  // namespace

}  // namespace baton::test
