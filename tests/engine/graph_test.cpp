// Graph building, memory planning, batching and randomness.
#include <algorithm>
#include <numeric>

#include "baton/engine/autodiff/autodiff.h"
#include "baton/engine/base/random.h"
#include "baton/engine/graph/primitive.h"
#include "baton/engine/memory/planner.h"
#include "baton/engine/model/lowering.h"
#include "baton/engine/runtime/backend.h"
#include "baton/engine/samples/batches.h"
#include "support/checks.h"

namespace baton::test {
namespace {

int count_of(const Graph& graph, std::string_view primitive) {
  return static_cast<int>(std::ranges::count_if(
      graph.nodes, [&](const Node& node) { return node.primitive->name == primitive; }));
}

TEST(Graph, ConvolutionsStayChannelsLastAndNoUnreadGradientIsComputed) {
  const Shape shape = {2, 3, 8, 8};
  const Model model = layers_model(R"([{type: conv, filters: 4, kernel: 3}, batch_norm, relu, dropout,
      {type: residual, layers: [{type: conv, filters: 4, kernel: 1}, silu]}, {type: max_pool, kernel: 2}, flatten])",
                                   shape);
  Builder builder;
  Lowering lowering(builder, model, Mode::training);
  lowering.bind("input", builder.input("input", {DType::f32, shape}));
  lowering.run();
  const Value output = lowering.value(model.outputs[0]);
  builder.output(OutputKind::result, "output", output);
  differentiate(builder, {{output, builder.input("error", output.type())}});
  const Graph graph = builder.finish();
  EXPECT_EQ(count_of(graph, "Transpose"), 3) << "one at the input, and one each way at the flatten";
  EXPECT_EQ(count_of(graph, "ConvWeightGrad"), 2);
  EXPECT_EQ(count_of(graph, "ConvInputGrad"), 1);
}

TEST(Graph, EveryBackEndHasEveryPrimitive) {
  for (const std::string& name : backend_names()) {
    const auto backend = make_backend(name, 1);
    for (const Primitive& primitive : all_primitives())
      EXPECT_TRUE(backend->supports(primitive.name)) << primitive.name;
  }
}

TEST(Graph, BatchesSplitEvenlyAndKeepEverySample) {
  EXPECT_EQ(split_batch(8, 3), (std::vector<Lane>{{3, 2}, {2, 1}}));
  EXPECT_EQ(split_batch(64, 4), (std::vector<Lane>{{16, 4}}));
  EXPECT_EQ(split_batch(2, 3), (std::vector<Lane>{{1, 2}}));
  EXPECT_EQ(locate_micro_batch(split_batch(8, 3), 2).first_sample, 6);
}

TEST(MemoryPlan, NeverOverlapsBlocksThatAreAliveTogether) {
  for (uint64_t seed = 0; seed < 50; ++seed) {
    const RandomStream stream(seed, "blocks");
    uint64_t index = 0;
    const auto below = [&](int limit) { return static_cast<int>(stream.uniform(index++) * limit); };
    std::vector<Lifetime> blocks(80);
    for (Lifetime& block : blocks) {
      block = {static_cast<size_t>(below(5000)), below(60)};
      block.last = block.first + below(15);
    }
    const MemoryPlan plan = plan_memory(blocks);
    for (size_t a = 0; a < blocks.size(); ++a) {
      ASSERT_EQ(plan.offsets[a] % kAlignment, 0U);
      ASSERT_LE(plan.offsets[a] + blocks[a].bytes, plan.bytes);
      for (size_t b = 0; b < a; ++b) {
        const bool apart_in_time = blocks[a].last < blocks[b].first || blocks[b].last < blocks[a].first;
        const bool apart_in_space = plan.offsets[a] + blocks[a].bytes <= plan.offsets[b] ||
                                    plan.offsets[b] + blocks[b].bytes <= plan.offsets[a];
        ASSERT_TRUE(apart_in_time || apart_in_space) << "seed " << seed;
      }
    }
    EXPECT_LE(plan.bytes, peak_live_bytes(blocks) * 13 / 10);
  }
}

TEST(Batches, EachEpochIsAnotherSeededOrderOfAllSamples) {
  const auto epoch = [](uint64_t seed, int64_t first_step) {
    BatchOrder order({17, 8}, true, seed);
    Ints rows;
    for (int64_t step = first_step; step < first_step + 3; ++step)
      std::ranges::copy(order.rows(step), std::back_inserter(rows));
    return rows;
  };
  Ints all(17);
  std::iota(all.begin(), all.end(), 0);
  EXPECT_TRUE(std::ranges::is_permutation(epoch(1, 1), all));
  EXPECT_EQ(epoch(1, 4), epoch(1, 4));
  EXPECT_NE(epoch(1, 1), epoch(1, 4));
  EXPECT_NE(epoch(1, 1), epoch(2, 1));
}

TEST(Random, AWordDependsOnlyOnItsIndex) {
  const RandomStream stream(3, "name", 9);
  std::vector<std::uint32_t> all(23);
  std::vector<std::uint32_t> part(10);
  stream.words(0, all);
  stream.words(7, part);
  EXPECT_TRUE(std::ranges::equal(part, std::span(all).subspan(7, 10)));
  RandomStream(3, "other", 9).words(7, part);
  EXPECT_NE(part[0], all[7]);
}

}  // namespace
}  // namespace baton::test
