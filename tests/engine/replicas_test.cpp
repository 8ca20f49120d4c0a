// How replicas share a step's micro-batches, and add up their sums.
#include "baton/engine/autodiff/autodiff.h"
#include "baton/engine/graph/accumulation_order.h"
#include "baton/engine/graph/builder.h"
#include "baton/engine/graph/deal.h"
#include "baton/engine/graph/shared_sums.h"
#include "baton/engine/memory/recycling.h"
#include "baton/engine/primitives/ops.h"
#include "baton/engine/runtime/stage.h"
#include "support/checks.h"

namespace baton::test {
namespace {

using ::testing::ElementsAre;

TEST(Deal, GivesWholeGroupsInTurnsAndInProportionToSpeed) {
  const Deal equal({{1, 8}}, {1000, 990});
  EXPECT_THAT(equal.micro_batches_of(0), ElementsAre(0, 1, 4, 5));
  EXPECT_THAT(equal.micro_batches_of(1), ElementsAre(2, 3, 6, 7));
  const Deal unequal({{1, 64}}, {330, 1000, 50});
  EXPECT_EQ(unequal.micro_batches_of(0).size(), 16U);
  EXPECT_EQ(unequal.micro_batches_of(1).size(), 48U);
  EXPECT_THAT(unequal.micro_batches_of(2), ::testing::IsEmpty());
}

TEST(Deal, DividesAGroupOnlyWhereThatEvensTheReplicasOut) {
  const Deal eight({{1, 8}}, Ints(8, 1000));
  for (int replica = 0; replica < 8; ++replica)
    EXPECT_THAT(eight.micro_batches_of(replica), ElementsAre(replica));
  const Deal three({{1, 16}}, Ints(3, 1000));
  EXPECT_THAT(three.micro_batches_of(0), ElementsAre(0, 1, 2, 3, 12, 15));
  EXPECT_EQ(three.portions().size(), 7U);
  const Deal unequal({{1, 4}}, {1000, 300});
  EXPECT_THAT(unequal.micro_batches_of(0), ElementsAre(0, 1, 2));
}

TEST(Deal, NoGroupSpansTwoLanes) {
  const Deal deal({{3, 5}, {2, 2}}, {1000, 1000});
  std::vector<std::tuple<int, int, int>> groups;
  for (const Deal::Portion& group : deal.portions())
    groups.emplace_back(group.lane, group.first, group.count);
  EXPECT_EQ(groups, (decltype(groups){{0, 0, 2}, {0, 2, 2}, {0, 4, 1}, {1, 5, 1}, {1, 6, 1}}));
  EXPECT_EQ(deal.index_of(3), 1);
}

TEST(SharedSums, PortionsThatAreSummedApartGiveTheBitsOfOneDevice) {
  constexpr int64_t kWidth = 50;
  constexpr float kDecay = 0.9F;
  for (int count = 1; count <= 70; ++count) {
    const Tensor terms = random_floats({count, kWidth});
    const auto sum = [&](int first, int size, const AccumulationOrder& order) {
      std::vector<float> total(kWidth);
      std::vector<float> spare(kWidth);
      for (int index = 0; index < size; ++index) {
        order.take_turn(index, [&](const auto& step) {
          for (int64_t i = 0; i < kWidth; ++i)
            step(terms.values<float>()[((first + index) * kWidth) + i], total[i], spare[i]);
        });
      }
      return total;
    };
    Builder builder({{1, count}});
    builder.output(OutputKind::metric, "sum",
                   ops::accumulate(builder.input("x", {DType::f32, {kWidth}}), kDecay));
    const SumLayout layout = SumLayout::all_of(share_sums(builder.finish()), 3).at(0);
    for (const Ints& speeds : {Ints{1000}, Ints{1000, 370, 90}, Ints(count, 1000)}) {
      std::array<SumLayout::Running, 3> running;
      const Deal deal({{1, count}}, speeds);
      for (const Deal::Portion& portion : deal.portions()) {
        const Tensor own = Tensor::floats({kWidth}, sum(portion.first, portion.count, {1, kDecay}));
        for (int replica = 0; replica < 3; ++replica)
          layout.add(replica, portion,
                     own.rows(layout.slicing().start(replica), layout.slicing().size(replica)),
                     running.at(replica));
      }
      std::vector<float> total;
      for (const SumLayout::Running& slice : running)
        std::ranges::copy(slice.total.values<float>(), std::back_inserter(total));
      EXPECT_EQ(total, sum(0, count, {count, kDecay})) << count << " micro-batches on " << speeds.size();
    }
  }
}

TEST(SharedSums, TheLastLayersGradientsLeaveBeforeTheFirstLayersAreComputed) {
  constexpr int64_t kWidth = 256;
  constexpr int kLayers = 4;
  Builder builder({{1, 2}});
  Value y = builder.input("x", {DType::f32, {1, kWidth}});
  for (int layer = 0; layer < kLayers; ++layer) {
    builder.cursor().position = layer;
    y = ops::matmul(
        y, builder.state(fmt::format("w{}", layer), {DType::f32, {kWidth, kWidth}}, Role::parameter));
  }
  differentiate(builder, {{y, builder.input("error", {DType::f32, {1, kWidth}})}});
  const Graph graph = share_sums(builder.finish());
  ASSERT_EQ(SumLayout::all_of(graph, 2).size(), size_t{kLayers});

  const std::unique_ptr<Backend> backend = make_backend("cpu", 1);
  int kernels = 0;
  Stage stage(*backend, {.progress = [&](const std::string& label) {
    kernels += label.starts_with("MatMul") ? 1 : 0;
  }});
  stage.add_graph(graph);
  for (int layer = 0; layer < kLayers; ++layer)
    stage.restore(fmt::format("w{}", layer), random_floats({kWidth, kWidth}));
  const TensorMap inputs = {{"x", random_floats({1, kWidth})}, {"error", random_floats({1, kWidth})}};
  stage.run({.pass = Pass::forward, .micro_batch = 0, .turn = TaskCall::Turn{}}, inputs);
  for (int part = 0; part < kLayers; ++part) {
    kernels = 0;
    const std::vector<Produced> produced =
        stage.run({.pass = Pass::backward, .micro_batch = 0, .turn = TaskCall::Turn{}, .part = part}, inputs);
    ASSERT_EQ(produced.size(), 1U);
    EXPECT_EQ(produced[0].output.bucket, part);
    EXPECT_EQ(kernels, part + 1 < kLayers ? 2 : 1) << "the first layer's input needs no gradient";
  }
}

TEST(Recycling, ABlockIsUsedAgainOnlyOnceItsLastViewHasGone) {
  const TensorType type{DType::f32, {100'000}};
  std::optional<RecycledSize> size(type.bytes());
  Tensor view = recycled_tensor(type).rows(0, 1);
  const std::byte* first = view.data();
  const Tensor second = recycled_tensor(type);
  EXPECT_NE(second.data(), first);
  view = {};
  EXPECT_EQ(recycled_tensor({DType::f32, {100'001}}).data(), first);
  second.values<float>().back() = 3;
  size.reset();
  EXPECT_EQ(second.at(99'999), 3) << "a tensor outlives the recycling";
}

}  // namespace
}  // namespace baton::test
