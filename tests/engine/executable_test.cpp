// Fusion, the arena and allocations, on the benchmark models.
#include <fmt/ranges.h>
#include <algorithm>
#include <random>
#include "baton/engine/graph/primitive.h"
#include "baton/engine/graph/reschedule.h"
#include "baton/engine/runtime/stage.h"
#include "baton/orchestrator/schedule/run_schedule.h"
#include "support/allocations.h"
#include "support/checks.h"

namespace baton::test {

namespace {

/// The same kernels, but none that leads, follows or works in place.
class Unfused : public Backend {
 public:
  std::string_view name() const override { return inner_->name(); }
  std::string processor() const override { return inner_->processor(); }
  bool supports(std::string_view primitive) const override { return inner_->supports(primitive); }
  Kernel prepare(const KernelRequest& request) override {
    const Kernel kernel = inner_->prepare(request);
    return {kernel.run, kernel.scratch_bytes};
  }
  std::vector<Digest> digests(const std::vector<Tensor>& tensors) override {
    return inner_->digests(tensors);
  }
  void update(std::span<const ParameterUpdate> updates) override { inner_->update(updates); }

 protected:
  std::unique_ptr<Backend> inner_ = make_backend("auto", 1);
};

/// Counts the batch normalisations and their gradients, by whether they had their early pass or followed
/// another kernel, and the followers that they or the gradients of pooling computed themselves.
class Watched final : public Unfused {
 public:
  Kernel prepare(const KernelRequest& request) override {
    Kernel kernel = inner_->prepare(request);
    if (request.primitive == "MaxPoolGrad") {
      kernel.join = [this, join = kernel.join](std::span<const ChainedNode> nodes) {
        JoinedKernel joined = join(nodes);
        joined_to_pooling += static_cast<int>(joined.follower_count);
        return joined;
      };
    }
    if (!request.primitive.starts_with("BatchNorm")) return kernel;
    kernel.run = counted(kernel.run);
    if (!kernel.join) return kernel;
    kernel.join = [this, join = kernel.join](std::span<const ChainedNode> nodes) {
      JoinedKernel joined = join(nodes);
      joined.run = counted(joined.run);
      return joined;
    };
    if (!kernel.start_ranges) return kernel;
    kernel.start_ranges = [this, start = kernel.start_ranges](const KernelCall& call) {
      ++following;
      joined_followers += static_cast<int>(call.joined.size());
      start(call);
    };
    return kernel;
  }

  int early = 0;
  int late = 0;
  int following = 0;
  int joined_followers = 0;
  int joined_to_pooling = 0;

 private:
  using Run = std::function<void(const KernelCall&)>;

  Run counted(const Run& run) {
    return [this, run](const KernelCall& call) {
      ++(call.had_early_pass ? early : late);
      joined_followers += static_cast<int>(call.joined.size());
      run(call);
    };
  }
};

class BenchmarkModels : public ::testing::TestWithParam<std::string> {
 protected:
  Graph graph_with(int batch_size, int micro_batches, Names settings = {}) {
    settings.insert(settings.end(), {"data.train={arrays: {input: t10k-images-idx3-ubyte.gz, label: "
                                     "t10k-labels-idx1-ubyte.gz}, limit: 64}",
                                     "data.test=", fmt::format("train.batch_size={}", batch_size),
                                     fmt::format("train.micro_batches={}", micro_batches)});
    const Experiment experiment = load_experiment(source_path("configs/" + GetParam() + ".yaml"), settings);
    for (const auto& [name, weight] : experiment.objective.model.weights)
      weights[name] = weight.value.moved_to(nullptr);
    return RunSchedule(experiment).segments()[0].graphs[0];
  }

  /// The gradients and statistics of one step, and how many kernels it took.
  std::pair<TensorMap, int> step(Backend& chosen, const Graph& graph) const {
    int kernels = 0;
    Stage stage(chosen, {.progress = [&](const std::string&) { ++kernels; }});
    stage.add_graph(graph);
    for (const auto& [name, value] : weights) stage.restore(name, value);
    TensorMap inputs;
    for (const TensorInfo& tensor : graph.tensors) {
      if (tensor.role != Role::input) continue;
      const Tensor& value = inputs[tensor.name] =
          tensor.name == "label" ? random_labels(tensor.type.shape, 10).cast(tensor.type.dtype)
                                 : Tensor::zeros(tensor.type);
      if (tensor.type.dtype == DType::f32) std::ranges::fill(value.values<float>(), 0.125F);
      for (int64_t i = 0; tensor.name == "input" && i < value.elements(); ++i)
        value.data()[i] = static_cast<std::byte>(i * i % 251);
    }
    stage.run({0, 1, Pass::prepare}, inputs);
    for (int index = 0; index < graph.micro_batches(); ++index) {
      for (const Pass pass : {Pass::forward, Pass::backward}) stage.run({0, 1, pass, index}, inputs);
    }
    stage.run({0, 1, Pass::finish}, inputs);
    TensorMap changes = stage.changes(0);
    for (auto& entry : changes) entry.second = entry.second.clone();
    return {changes, kernels};
  }

  TensorMap weights;
  std::unique_ptr<Backend> backend = make_backend("auto", 2);
};

TEST_P(BenchmarkModels, FusedKernelsGiveTheBitsOfTheirCompositeForm) {
  for (const int micro_batches : {1, 2}) {
    const Graph graph = graph_with(8, micro_batches);
    Unfused unfused;
    const auto [apart, all_kernels] = step(unfused, graph);
    const auto [together, kernels] = step(*backend, graph);
    EXPECT_TRUE(same_bits(together, apart));
    EXPECT_LT(kernels, all_kernels * 9 / 10);
    EXPECT_GT(backend->digests({together.begin()->second})[0].squared_norm, 0);
  }
}

TEST_P(BenchmarkModels, BatchNormalisationsTakeTheirSumsWhileTheirInputsAreWritten) {
  const Graph graph = graph_with(8, 1);
  const auto is_normalisation = [](const Node& node) {
    return node.primitive->name.starts_with("BatchNorm");
  };
  const int64_t all = std::ranges::count_if(graph.nodes, is_normalisation);
  Watched watched;
  step(watched, graph);
  EXPECT_EQ(watched.early + watched.late, all);
  // The others follow a kernel that announces nothing, as the gradient of a mean does.
  EXPECT_GE(watched.early, all * 9 / 10);
}

TEST_P(BenchmarkModels, RecomputingCheapActivationsSavesMemoryWithTheSameBits) {
  const Graph graph = graph_with(8, 2);
  const Graph lean = recompute_cheap_activations(graph);
  EXPECT_TRUE(same_bits(step(*backend, lean).first, step(*backend, graph).first));
  const auto arena_of = [&](const Graph& own) { return Executable(own, *backend).arena_bytes(); };
  const Graph large = graph_with(64, 1);
  const bool normalises = GetParam() != "mlp" && GetParam() != "cnn";
  EXPECT_LE(arena_of(recompute_cheap_activations(large)), arena_of(large) * (normalises ? 0.9 : 1));
}

TEST_P(BenchmarkModels, TheArenaIsWithinATenthOfWhatIsAliveAtOnce) {
  const Executable executable(graph_with(64, 1), *backend);
  EXPECT_LE(executable.arena_bytes(), executable.live_bytes() * 11 / 10);
}

TEST_P(BenchmarkModels, ASteadyStepAllocatesNothing) {
  Executable executable(graph_with(8, 2), *backend);
  Arena arena;
  arena.reserve(executable.arena_bytes());
  executable.bind(arena.data(), weights);
  const Moment moment{.micro_batch = {0, 0, 0, 4}};
  int64_t before = 0;
  for (int step = 0; step < 2; ++step) {
    before = allocations();
    for (const Task& task : executable.tasks().all()) {
      for (const TensorId id : task.inputs)
        std::fill_n(executable.address(id, moment.micro_batch), executable.graph().type(id).bytes(),
                    std::byte{});
      executable.run(task, moment, {});
    }
  }
  EXPECT_EQ(allocations(), before);
  EXPECT_GT(before, 0) << "the count must be at work";
}

class OtherLayers : public BenchmarkModels {};

// The gradients of SiLU and GELU read the activation's input, which is not the last result of their chain.
TEST_P(OtherLayers, RecomputedActivationsAndTheirGradientsRunTogetherWithTheSameBits) {
  const Graph graph = recompute_cheap_activations(
      graph_with(8, 1,
                 {"models.net.layers=[{type: conv, filters: 12, kernel: 3}, batch_norm, silu, "
                  "{type: conv, filters: 12, kernel: 3}, batch_norm, gelu, "
                  "{type: conv, filters: 12, kernel: 1}, flatten, {type: dense, units: 10}]"}));
  Unfused unfused;
  Watched watched;
  EXPECT_TRUE(same_bits(step(watched, graph).first, step(unfused, graph).first));
  // SiLU in the forward pass, and with its gradient in the backward pass.
  EXPECT_EQ(watched.joined_followers, 3);
  EXPECT_EQ(watched.following, 2) << "each runs again with the kernel that gives its activation's gradient";
}

// The shortcut still needs the gradient from above, so that of the activation takes the activation's place.
TEST_P(OtherLayers, AnActivationBesideAShortcutKeepsItsGradient) {
  for (const char* activation : {"relu", "relu6", "silu", "gelu"}) {
    const Graph plain = graph_with(
        8, 1,
        {fmt::format("models.net.layers=[{{type: conv, filters: 12, kernel: 3}}, "
                     "{{type: residual, layers: [{{type: conv, filters: 12, kernel: 1}}, batch_norm, {}]}}, "
                     "{{type: conv, filters: 12, kernel: 1}}, flatten, {{type: dense, units: 10}}]",
                     activation)});
    Unfused unfused;
    for (const Graph& graph : {plain, recompute_cheap_activations(plain)})
      EXPECT_TRUE(same_bits(step(*backend, graph).first, step(unfused, graph).first)) << activation;
  }
}

// Windows that tile the map or overlap, a ReLU whose gradient also comes from elsewhere, and one that comes
// later.
TEST_P(OtherLayers, TheGradientOfMaximumPoolingTakesInThatOfAReluWithTheSameBits) {
  const std::vector<std::pair<std::string, int>> cases = {
      {"relu, {type: max_pool, kernel: 2}", 1},
      {"relu, {type: max_pool, kernel: 3, stride: 2, padding: 1}", 1},
      {"relu, {type: residual, layers: [{type: max_pool, kernel: 3, stride: 1, padding: 1}]}", 0},
      {"tanh, {type: max_pool, kernel: 2}, relu", 0}};
  for (const auto& [layers, joined] : cases) {
    const Graph graph = graph_with(8, 1,
                                   {"models.net.layers=[{type: conv, filters: 43, kernel: 3}, " + layers +
                                    ", flatten, {type: dense, units: 10}]"});
    Unfused unfused;
    Watched watched;
    EXPECT_TRUE(same_bits(step(watched, graph).first, step(unfused, graph).first)) << layers;
    EXPECT_EQ(watched.joined_to_pooling, joined) << layers;
  }
}

/// A list of up to four layers that keep their input's shape. Blocks nest `depth` deep.
std::string random_layers(std::mt19937& random, int depth) {
  const Names plain = {"{type: conv, filters: 12, kernel: 1}",
                       "{type: conv, filters: 12, kernel: 3, padding: 1, groups: 12}",
                       "{type: conv, filters: 12, kernel: 3, padding: 1, groups: 3}",
                       "batch_norm",
                       "batch_norm, relu",
                       "batch_norm, relu6",
                       "batch_norm, silu",
                       "relu",
                       "gelu"};
  Names layers(1 + (random() % 4));
  for (std::string& layer : layers) {
    layer = plain[random() % plain.size()];
    if (depth == 0 || random() % 2 == 0) continue;
    layer = "{type: residual, layers: " + random_layers(random, depth - 1);
    if (random() % 3 == 0) layer += ", shortcut: " + random_layers(random, 0);
    layer += "}";
  }
  return fmt::format("[{}]", fmt::join(layers, ", "));
}

TEST_P(OtherLayers, AnyWiringOfNormalisationsAndActivationsGivesTheUnfusedBits) {
  for (unsigned seed = 0; seed < 40; ++seed) {
    std::mt19937 random(seed);
    const std::string layers = random_layers(random, 2);
    const Graph plain =
        graph_with(4, 1 + static_cast<int>(seed % 2),
                   {"models.net.layers=[{type: conv, filters: 12, kernel: 4, stride: 4}, {type: repeat, "
                    "times: 1, layers: " +
                    layers + "}, {type: conv, filters: 12, kernel: 1}, flatten, {type: dense, units: 10}]"});
    Unfused unfused;
    const TensorMap wanted = step(unfused, plain).first;
    for (const Graph& graph : {plain, recompute_cheap_activations(plain), recompute_activations(plain, 2)})
      EXPECT_TRUE(same_bits(step(*backend, graph).first, wanted)) << layers;
  }
}

INSTANTIATE_TEST_SUITE_P(Executable, OtherLayers, ::testing::Values("cnn"));

INSTANTIATE_TEST_SUITE_P(Executable, BenchmarkModels,
                         ::testing::Values("mlp", "cnn", "resnet20", "mobilenetv2", "vit"),
                         [](const auto& test) { return test.param; });

}  // namespace

}  // namespace baton::test
