// How a step reaches a GPU: as one graph, with its kernels side by side and its update decided there.
#include <cmath>
#include <numeric>
#include <random>
#include "baton/engine/autodiff/autodiff.h"
#include "baton/engine/backends/gpu/pinned_pool.h"
#include "baton/engine/data/prefetcher.h"
#include "baton/engine/formats/narrow_weights.h"
#include "baton/engine/primitives/ops.h"
#include "baton/engine/runtime/stage.h"
#include "support/simulated_gpu.h"

namespace baton::test {
namespace {

/// Two models with an optimizer each, a group of its own for one weight, and a running mean. The input is
/// large enough to be sent ahead.
class TwoModels {
 public:
  static constexpr int64_t kWidth = 70'000;

  explicit TwoModels(Backend& backend) : backend_(backend), stage_(backend, {.optimizers = kOptimizers}) {
    Builder builder;
    const TensorType type{DType::f32, {kWidth}};
    const Value x = builder.input("x", type);
    const Value y = (x * builder.state("a.w", type, Role::parameter)) +
                    builder.state("a.bias", type, Role::parameter) +
                    (builder.state("b.w", type, Role::parameter) * 1e-3);
    ops::track(builder.state("a.mean", type, Role::statistic), x, 0.1F);
    differentiate(builder, {{y, y}});
    stage_.add_graph(builder.finish());
    for (const char* name : {"a.w", "a.bias", "b.w", "a.mean"})
      stage_.restore(name, random_floats({kWidth}, name));
  }

  /// Returns the norm.
  double step(const Tensor& x) {
    ++step_;
    for (const Pass pass : {Pass::prepare, Pass::forward, Pass::backward, Pass::finish})
      stage_.run({0, step_, pass, is_per_micro_batch(pass) ? 0 : -1}, {{"x", x}});
    if (backend_.decides_updates()) return total_norm(stage_.decide_update(0, kRates, kClipNorm));
    const TensorMap changes = stage_.changes(0);
    const SquaredNorms norms = stage_.gradient_norms(changes);
    if (std::isfinite(total_norm(norms)))
      stage_.update(changes, group_updates(kOptimizers, kRates, norms, kClipNorm));
    return total_norm(norms);
  }

  TensorMap state() const {
    TensorMap copies;
    for (const auto& [name, value] : stage_.state()) copies[name] = value.clone();
    return copies;
  }

 private:
  /// Only the first model's norm is above it.
  static constexpr double kClipNorm = 5;
  static inline const OptimizerGroups kOptimizers = {
      {{"a.", {.momentum = 0.9}},
       {"b.", {.kind = Optimizer::Kind::adam}},
       {"a.", {.weight_decay = 0.1, .momentum = 0.9}, {"a.bias"}}}};
  static inline const std::vector<double> kRates = {0.5, 0.01, 0.1};

  Backend& backend_;
  Stage stage_;
  int64_t step_ = 0;
};

Tensor batch_of(int step) { return random_floats({TwoModels::kWidth}, std::to_string(step)); }

TEST(GpuSteps, ClipEachModelAndSkipAsACpuDoes) {
  const SimulatedGpu gpu;
  const auto cpu = make_backend("cpu", 1);
  TwoModels there(*gpu.backend);
  TwoModels here(*cpu);
  for (int step = 1; step <= 9; ++step) {
    const Tensor x = batch_of(step);
    const bool is_spoilt = step == 1 || step == 7;
    if (is_spoilt) x.values<float>()[5] = INFINITY;
    const double expected = here.step(x);
    const double actual = there.step(x);
    ASSERT_EQ(std::isfinite(actual), !is_spoilt);
    if (!is_spoilt) {
      EXPECT_NEAR(actual, expected, 1e-5 * expected);
    }
    // This also compares the optimizers' counts, and after the first step that they have no state.
    if (is_spoilt || step == 9) {
      EXPECT_TRUE(is_close(there.state(), here.state(), 1e-4)) << step;
    }
  }
}

TEST(GpuSteps, ASteadyOneIsOneLaunchAndOneWaitWithTheNextBatchSentAhead) {
  const SimulatedGpu ahead;
  const SimulatedGpu in_turn;
  TwoModels first(*ahead.backend);
  TwoModels second(*in_turn.backend);
  Tensor next = batch_of(1);
  for (int step = 1; step <= 12; ++step) {
    const gpu::Simulator::Counts before = ahead.device->counts();
    const Tensor x = next;
    ahead.backend->expect_inputs([&](const auto& make) {
      next = make(x.type());
      next.assign(batch_of(step + 1));
      return std::vector{next};
    });
    const double norm = first.step(x);
    EXPECT_EQ(norm, second.step(batch_of(step)));
    if (step < 8) continue;
    EXPECT_EQ(ahead.device->counts().launches - before.launches, 1) << step;
    EXPECT_EQ(ahead.device->counts().waits - before.waits, 1) << step;
  }
  // Only a batch that has really gone ahead is safe from this, once its copy has ended.
  ahead.backend->wait();
  std::ranges::fill(next.values<float>(), NAN);
  EXPECT_EQ(first.step(next), second.step(batch_of(13)));
  EXPECT_TRUE(same_bits(first.state(), second.state()));
}

TEST(GpuSteps, LargeFieldsAreGatheredInPinnedBlocksThatAreUsedAgain) {
  const SimulatedGpu gpu;
  const auto pool = std::make_shared<gpu::PinnedPool>();
  const auto make = [&](const TensorType& type) { return pool->take(*gpu.device, type); };
  const Dataset data{.fields = {{.name = "large", .values = random_floats({20, 9000})},
                                {.name = "small", .values = random_floats({20, 3})}}};
  const Prefetcher::Batch batch{&data, {7, 1, 19, 2, 9, 4, 0, 11, 3}};
  Prefetcher prefetcher(0);
  EXPECT_TRUE(prefetcher.take(batch).empty());
  TensorMap first = prefetcher.take(batch, make);
  EXPECT_TRUE(same_bits(first, {{"large", data.fields[0].gather(batch.rows)}}));
  const std::byte* address = first.at("large").data();
  EXPECT_EQ(gpu::Simulator::reach(pool->for_device(address + 40)), address + 40);
  EXPECT_EQ(pool->for_device(data.fields[0].values.data()), nullptr);

  // A part keeps the whole block.
  Tensor part = batch.part(data.fields[0], std::exchange(first, {}), 2, 3);
  const TensorMap second = prefetcher.take(batch, make);
  EXPECT_NE(second.at("large").data(), address);
  part = {};
  EXPECT_EQ(prefetcher.take(batch, make).at("large").data(), address);
}

TEST(GpuSteps, AFrozenWeightStaysInItsStoredType) {
  for (const DType dtype : {DType::q8, DType::q4}) {
    const Tensor stored = quantized_view(random_floats({96, 64}), dtype).moved_to(nullptr);
    const Tensor x = random_floats({3, 64}, "x");
    const auto product = [&](Backend& backend, const Tensor& weight, const StageOptions& options) {
      Builder builder;
      const Value w = builder.state("w", {DType::f32, stored.shape()}, Role::frozen);
      builder.output(OutputKind::result, "y", ops::matmul(builder.input("x", x.type()), ops::swap_last(w)));
      Stage stage(backend, options);
      stage.add_graph(builder.finish());
      stage.restore("w", weight);
      Tensor y = stage.run({0, 1, Pass::forward, 0}, {{"x", x}}).at(0).value.clone();
      EXPECT_EQ(stage.planned_bytes() - stage.arena_bytes(), weight.type().bytes());
      return y;
    };
    EXPECT_TRUE(is_close(product(*SimulatedGpu().backend, stored, on_gpu({}, {{"w", dtype}})),
                         product(*make_backend("eigen", 1), widened_view(stored), {}), 1e-5));
  }
}

TEST(GpuMemory, ABlockThatIsGivenBackServesAgainWithoutAWait) {
  const SimulatedGpu gpu;
  Memory& memory = *gpu.backend->memory();
  const std::byte* first = memory.allocate(1000).get();
  const int64_t waits = gpu.device->counts().waits;
  EXPECT_EQ(memory.allocate(1000).get(), first);
  EXPECT_EQ(gpu.device->counts().waits, waits);
}

TEST(GpuMemory, IdleBlocksMakeRoomForALargerOne) {
  const SimulatedGpu gpu({.memory_bytes = 1 << 20});
  Memory& memory = *gpu.backend->memory();
  memory.allocate(600'000);
  EXPECT_NE(memory.allocate(700'000), nullptr);
  EXPECT_THAT(error_of([&] { memory.allocate(2'000'000); }), HasSubstr("the GPU has no room"));
}

TEST(GpuMemory, ATransferLargerThanTheStagingMemoryArrivesWhole) {
  const SimulatedGpu gpu;
  const Tensor values({DType::i64, {5'000'001}});
  std::iota(values.values<int64_t>().begin(), values.values<int64_t>().end(), 0);
  const Tensor back = gpu.backend->fetch(values.moved_to(gpu.backend->memory()));
  gpu.backend->await_fetches();
  EXPECT_TRUE(std::ranges::equal(back.values<int64_t>(), values.values<int64_t>()));
}

/// For each node, the nodes that are sure to be done before it.
std::vector<std::set<size_t>> done_before(const std::vector<gpu::GraphNode>& nodes) {
  std::vector<std::set<size_t>> done(nodes.size());
  std::map<int, size_t> last;
  for (size_t index = 0; index < nodes.size(); ++index) {
    std::vector<size_t> followed = nodes[index].waits_for;
    if (last.contains(nodes[index].stream)) followed.push_back(last[nodes[index].stream]);
    for (const size_t earlier : followed) {
      done[index].insert(earlier);
      done[index].insert(done[earlier].begin(), done[earlier].end());
    }
    last[nodes[index].stream] = index;
  }
  return done;
}

TEST(GpuOverlap, KeepsTheOrderOfAllThatConflictsAndLetsTheRestOverlap) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): a test must repeat
  const std::array<std::byte, 4000> memory{};
  std::vector<gpu::Command> commands(200);
  std::vector<const gpu::Command*> all;
  for (gpu::Command& command : commands) {
    const bool touches_anything = random() % 70 == 0;
    for (int touch = 0; touch < 3 && !touches_anything; ++touch)
      command.touches.push_back({&memory.at(random() % 3900), 1 + (random() % 99), touch == 0});
    all.push_back(&command);
  }
  const auto done = done_before(gpu::spread(all, gpu::kStreams));
  int overlapping = 0;
  for (size_t later = 1; later < commands.size(); ++later) {
    for (size_t earlier = 0; earlier < later; ++earlier)
      ASSERT_TRUE(done[later].contains(earlier) ||
                  !conflict(commands[earlier].touches, commands[later].touches));
    overlapping += done[later].contains(later - 1) ? 0 : 1;
  }
  EXPECT_GT(overlapping, 100);
}

}  // namespace
}  // namespace baton::test
