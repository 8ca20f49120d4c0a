// The ways in which a step saves memory. None of them may change a bit of the weights.
#include <algorithm>
#include <cmath>

#include "baton/engine/autodiff/autodiff.h"
#include "baton/engine/graph/bit_masks.h"
#include "baton/engine/graph/primitive.h"
#include "baton/engine/primitives/ops.h"
#include "baton/engine/runtime/stage.h"
#include "support/checks.h"

namespace baton::test {
namespace {

const Optimizer kAdamW{.kind = Optimizer::Kind::adamw, .weight_decay = 0.1};

Value parameter(Builder& builder, const std::string& name, const Shape& shape) {
  return builder.state(name, {DType::f32, shape}, Role::parameter);
}

/// Its loss is half the sum of the squares of what `model` gives for each lane.
Graph training_graph(const std::vector<Lane>& lanes, const std::function<Value(Builder&, int64_t)>& model) {
  Builder builder(lanes);
  std::vector<Seed> seeds;
  for (int lane = 0; lane < std::ssize(lanes); ++lane) {
    builder.cursor() = {.lane = lane};
    const Value output = model(builder, lanes[lane].samples);
    seeds.push_back({output, output});
  }
  differentiate(builder, seeds);
  return builder.finish();
}

struct Trained {
  TensorMap state;
  std::vector<SquaredNorms> norms;
  size_t arena_bytes = 0;
};

/// Other values for each micro-batch. The indices are few, so that they repeat, and some count from the end.
TensorMap inputs_of(const Graph& graph, int64_t step, int micro_batch) {
  const int lane = locate_micro_batch(graph.lanes, micro_batch).lane;
  TensorMap inputs;
  for (const TensorInfo& tensor : graph.tensors) {
    if (tensor.role != Role::input || tensor.lane != lane) continue;
    Tensor values = random_floats(tensor.type.shape, fmt::format("{} {} {}", tensor.name, step, micro_batch));
    for (float& value : values.values<float>()) value *= tensor.type.dtype == DType::i64 ? 6 : 1;
    inputs[tensor.name] = values.cast(tensor.type.dtype);
  }
  return inputs;
}

Trained train(const Graph& graph, StageOptions options, const std::string& backend_name = "auto") {
  constexpr double kRate = 0.01;
  const auto backend = make_backend(backend_name, 2);
  options.optimizers = {{{"", kAdamW}}};
  Stage stage(*backend, options);
  stage.add_graph(graph);
  for (const TensorInfo& tensor : graph.tensors) {
    if (is_state(tensor.role)) stage.restore(tensor.name, random_floats(tensor.type.shape, tensor.name));
  }
  Trained trained{.arena_bytes = stage.arena_bytes()};
  for (int64_t step = 1; step <= 3; ++step) {
    stage.run({.step = step, .rates = {kRate}}, {});
    for (int index = 0; index < graph.micro_batches(); ++index) {
      for (const Pass pass : {Pass::forward, Pass::backward})
        stage.run({.step = step, .pass = pass, .micro_batch = index, .rates = {kRate}},
                  inputs_of(graph, step, index));
    }
    stage.run({.step = step, .pass = Pass::finish, .rates = {kRate}}, {});
    const TensorMap changes = stage.changes(0);
    trained.norms.push_back(stage.gradient_norms(changes));
    stage.update(changes, {{.rate = kRate}});
  }
  for (const auto& [name, value] : stage.state()) trained.state[name] = value.clone();
  return trained;
}

void expect_same_result(const Trained& lean, const Trained& plain) {
  EXPECT_TRUE(same_bits(lean.state, plain.state));
  EXPECT_EQ(lean.norms, plain.norms);
  const double norm = total_norm(plain.norms.back());
  EXPECT_TRUE(std::isfinite(norm) && norm > 0) << norm;
}

/// Frozen layers keep no input, so their activations are kept for nothing but their masks.
Value gated_layers(Builder& builder, int64_t samples) {
  constexpr int64_t kWidth = 37;
  Value x = builder.input("x", {DType::f32, {samples, kWidth}}) * parameter(builder, "w", {kWidth});
  const Value mixing = builder.state("mixing", {DType::f32, {kWidth, kWidth}}, Role::frozen);
  for (int block = 0; block < 4; ++block) {
    x = ops::matmul(ops::map("Relu", {x}), mixing);
    x = ops::matmul(ops::clip(x, -1, 2), mixing);
    x = ops::matmul(ops::where(ops::less(x, ops::scalar(x, 0)), x * 0.125, x), mixing);
  }
  return x;
}

TEST(BitMasks, TakeThePlaceOfActivationsThatOnlyGateAGradient) {
  const Graph graph = training_graph(split_batch(1001, 2), gated_layers);
  for (const char* backend : {"auto", "simulated"}) {
    const Trained lean = train(keep_masks_as_bits(graph), {}, backend);
    const Trained plain = train(graph, {}, backend);
    expect_same_result(lean, plain);
    EXPECT_LT(lean.arena_bytes, plain.arena_bytes / 2);
  }
}

TEST(BitMasks, AreNotAddedToAnActivationThatIsKeptAnyway) {
  const Graph graph = training_graph({{8, 1}}, [](Builder& builder, int64_t samples) {
    const Value w = parameter(builder, "w", {4, 4});
    return ops::matmul(ops::map("Relu", {ops::matmul(builder.input("x", {DType::f32, {samples, 4}}), w)}), w);
  });
  EXPECT_EQ(keep_masks_as_bits(graph).nodes.size(), graph.nodes.size());
}

/// The width divides none of the blocks in which a gradient is read.
Value look_up(Builder& builder, const std::string& field, int64_t samples) {
  return ops::gather(parameter(builder, "table", {4001, 67}),
                     builder.input(field, {DType::i64, {samples, 5}}), 0);
}

Value two_lookups(Builder& builder, int64_t samples) {
  const Value first = look_up(builder, "first", samples);
  builder.cursor().position = 1;
  return first * look_up(builder, "second", samples);
}

TEST(SparseGradients, GiveTheBitsOfDenseOnesInAFractionOfTheMemory) {
  for (const int micro_batches : {1, 2, 5}) {
    const Graph graph = training_graph(split_batch(12, micro_batches), two_lookups);
    const Trained lean = train(graph, {.has_sparse_gradients = true});
    const Trained plain = train(graph, {});
    expect_same_result(lean, plain);
    EXPECT_LT(lean.arena_bytes, plain.arena_bytes / 10);
  }
}

TEST(SparseGradients, LeaveATableThatTheHeadSharesDense) {
  const Graph graph = training_graph({{3, 2}}, [](Builder& builder, int64_t samples) {
    const Value rows = look_up(builder, "tokens", samples);
    builder.cursor().position = 1;
    return ops::matmul(rows, ops::swap_last(parameter(builder, "table", {4001, 67})));
  });
  expect_same_result(train(graph, {.has_sparse_gradients = true}), train(graph, {}));
}

/// With a weight that is used twice, and weights that are rearranged once a step.
Value deep_stack(Builder& builder, int64_t samples) {
  Value x = ops::reshape(look_up(builder, "tokens", samples), {samples, 335});
  for (const int layer : {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 14}) {
    ++builder.cursor().position;
    const Value weight = parameter(builder, fmt::format("w{}", layer), {335, 335});
    x = ops::map("Tanh", {ops::matmul(x, layer == 3 ? weight * 0.5 : weight) * 0.05});
  }
  return x;
}

TEST(UpdatesPerLayer, GiveTheBitsOfOneUpdateWithGradientsThatShareTheirMemory) {
  const Graph graph = training_graph({{2, 1}}, deep_stack);
  for (const char* backend : {"auto", "simulated"}) {
    const Trained lean = train(graph, {.has_sparse_gradients = true, .updates_per_layer = true}, backend);
    const Trained plain = train(graph, {}, backend);
    expect_same_result(lean, plain);
    EXPECT_LT(lean.arena_bytes, plain.arena_bytes / 3);
  }
}

TEST(UpdatesPerLayer, LeaveAWeightWhoseGradientIsNotFinite) {
  const Graph graph = training_graph({{2, 1}}, [](Builder& builder, int64_t samples) {
    const Value x = builder.input("x", {DType::f32, {samples, 4}});
    return ops::concat({x * parameter(builder, "sound", {4}), (x / 0) * parameter(builder, "spoilt", {4})},
                       0);
  });
  const Trained trained = train(graph, {.updates_per_layer = true});
  EXPECT_TRUE(is_close(trained.state.at("spoilt"), random_floats({4}, "spoilt"), 0));
  EXPECT_EQ(trained.state.at("sound/updates").at(0), 3);
  EXPECT_FALSE(std::isfinite(total_norm(trained.norms.back())));
}

}  // namespace
}  // namespace baton::test
