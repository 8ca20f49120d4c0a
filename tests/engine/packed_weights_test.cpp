// When weights that are kept packed are packed again. Stale ones would give a silently wrong result.
#include "baton/engine/runtime/packed_weights.h"

#include "baton/engine/primitives/ops.h"
#include "support/checks.h"

namespace baton::test {
namespace {

/// A product with weights of this role, in a lane of three micro-batches.
class KeptProduct {
 public:
  explicit KeptProduct(Role role) {
    Builder builder({{.samples = 1, .micro_batches = 3}});
    const Value x = builder.input("x", {DType::f32, {1, 4}});
    builder.output(OutputKind::result, "y", ops::matmul(x, builder.state("w", {DType::f32, {4, 4}}, role)));
    kernel_.pack_weights = [this](const KernelCall& /*call*/, float* /*packed*/) { ++packings_; };
    kernel_.packed_bytes = sizeof(memory_);
    weights_.offer(builder.finish(), 0, kernel_);
    give_room(sizeof(memory_));
  }

  void give_room(size_t bytes) { weights_.place(memory_.data(), bytes); }
  const float* call(int64_t step, int micro_batch) {
    Moment moment{.step = step};
    moment.micro_batch.turn = micro_batch;
    return weights_.for_call(0, kernel_, {{}, {}, nullptr, moment});
  }
  bool packs_at(int64_t step, int micro_batch) {
    const int before = packings_;
    EXPECT_NE(call(step, micro_batch), nullptr);
    return packings_ > before;
  }

 private:
  alignas(64) std::array<std::byte, 64> memory_{};
  Kernel kernel_;
  PackedWeights weights_;
  int packings_ = 0;
};

TEST(PackedWeights, TrainedOnesArePackedOnceAStepAlsoIfItRunsAgain) {
  KeptProduct product(Role::parameter);
  EXPECT_TRUE(product.packs_at(1, 0));
  EXPECT_FALSE(product.packs_at(1, 1));
  EXPECT_FALSE(product.packs_at(1, 2));
  EXPECT_TRUE(product.packs_at(1, 0));
  EXPECT_TRUE(product.packs_at(2, 1));
}

TEST(PackedWeights, FrozenOnesArePackedOnceUntilTheirMemoryMoves) {
  KeptProduct product(Role::frozen);
  EXPECT_TRUE(product.packs_at(1, 0));
  EXPECT_FALSE(product.packs_at(2, 0));
  product.give_room(64);
  EXPECT_TRUE(product.packs_at(2, 1));
}

TEST(PackedWeights, WithoutRoomTheKernelIsLeftToPackThem) {
  KeptProduct product(Role::frozen);
  product.give_room(63);
  EXPECT_EQ(product.call(1, 0), nullptr);
}

}  // namespace
}  // namespace baton::test
