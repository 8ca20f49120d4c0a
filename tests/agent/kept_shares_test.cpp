// Which shares of kept weights an agent prunes, and which it leaves for other copies of the run.
#include "baton/agent/worker/kept_shares.h"

#include "baton/engine/base/checksum.h"
#include "baton/engine/formats/safetensors.h"
#include "support/checks.h"

namespace baton::test {
namespace {

class Shares : public ::testing::Test {
 protected:
  Shares() {
    write_safetensors(folder / "step-000000001.safetensors",
                      {.tensors = {{"w", weight_of(0)}}, .metadata = {{"baton_share", "1"}}});
  }

  static Tensor weight_of(uint64_t run) { return Tensor::floats({1}, {static_cast<float>(run)}); }

  /// A new agent, which `run` tells to go on from the weight that `earlier_run` had at `step`.
  KeptShares start(uint64_t run, int64_t step, uint64_t earlier_run) const {
    Plan plan;
    plan.optimizers = {{{"", {}}}};
    plan.start.step = step;
    plan.start.stored = {"w"};
    plan.start.checksums["w"] = Checksum().add(weight_of(earlier_run)).value();
    KeptShares shares(folder.path());
    TensorMap weights;
    shares.adopt(plan, run, weights);
    EXPECT_TRUE(same_bits(weights, {{"w", weight_of(earlier_run)}}));
    return shares;
  }

  static void save(KeptShares shares, uint64_t run, const Ints& steps) {
    for (const int64_t step : steps) {
      TensorMap snapshot = {{"w", weight_of(run)}};
      shares.take(step, step - 1, snapshot);
    }
  }

  Scratch folder;
};

TEST_F(Shares, ARunPrunesItsOwnEvenAfterTheAgentRestarts) {
  save(start(7, 1, 0), 7, {2, 3});
  save(start(7, 3, 7), 7, {4, 5});
  EXPECT_FALSE(exists(folder / "step-000000002.safetensors"));
  EXPECT_FALSE(exists(folder / "step-000000003.safetensors"));
  EXPECT_TRUE(exists(folder / "step-000000004.safetensors"));
}

TEST_F(Shares, AnotherCopyNeitherReplacesNorPrunesThem) {
  save(start(7, 1, 0), 7, {2});
  save(start(8, 1, 0), 8, {2});
  start(9, 2, 7);
  start(9, 2, 8);
  save(start(8, 2, 8), 8, {3, 4, 5});
  start(9, 1, 0);
  start(9, 2, 7);
  EXPECT_THAT(error_of([&] { start(9, 2, 8); }), HasSubstr("does not hold it as it was"));
}

}  // namespace
}  // namespace baton::test
