// The followers that a batch normalisation or an activation computes within its own loop.
#include <cmath>
#include "baton/engine/graph/primitive.h"
#include "baton/engine/memory/arena.h"
#include "baton/engine/runtime/backend.h"
#include "support/checks.h"

namespace baton::test {
namespace {

const Shape kShape = {301, 21};
const TensorType kType{DType::f32, kShape};
const Attributes kEpsilon = {{"epsilon", 1e-5F}};
const Attributes kLimits = {{"low", -0.25F}, {"high", 0.5F}};

/// The tensors are numbered: a shortcut, a gradient, the normalisation's result, and then each follower's.
constexpr TensorId kShortcut = 0;
constexpr TensorId kGradient = 1;
constexpr TensorId kNormalized = 2;

struct FollowerCase {
  const char* primitive;
  std::vector<TensorId> inputs;
  Attributes attributes;
};

/// A result that no follower reads is read afterwards, and so is `also_read`.
std::vector<ChainedNode> chain_of(const std::vector<FollowerCase>& followers, TensorId also_read = -1) {
  std::vector<ChainedNode> nodes = {{.request = {"BatchNorm", kEpsilon}, .result = kNormalized}};
  for (const FollowerCase& one : followers) {
    for (const TensorId input : one.inputs) {
      if (input >= kNormalized) nodes[input - kNormalized].last_reader = nodes.size();
    }
    nodes.push_back({{one.primitive, one.attributes, std::vector(one.inputs.size(), kType), {kType}},
                     one.inputs,
                     nodes.back().result + 1});
  }
  for (ChainedNode& node : nodes) {
    if (node.last_reader == 0 || node.result == also_read) node.last_reader = nodes.size();
  }
  return nodes;
}

class JoinedFollowers : public ::testing::Test {
 protected:
  JoinedFollowers() {
    const TensorType channels = inputs[1].type();
    kernel =
        backend->prepare({"BatchNorm", kEpsilon, {kType, channels, channels}, {kType, channels, channels}});
  }

  JoinedKernel join(const std::vector<FollowerCase>& followers, TensorId also_read = -1) const {
    return kernel.join(chain_of(followers, also_read));
  }

  /// Expects all to be joined, and the last so many to give the bits of their own kernels.
  void expect_joined(const std::vector<FollowerCase>& followers, size_t stored = 1) const {
    SCOPED_TRACE(followers.back().primitive);
    const Tensor shortcut = random_floats(kShape, "shortcut");
    std::ranges::copy(std::array{INFINITY, -INFINITY, 3.0F, -3.0F}, shortcut.values<float>().begin());
    std::vector<Tensor> apart = {
        shortcut, random_floats(kShape, "gradient"),
        run_primitive(*backend, find_primitive("BatchNorm"), kEpsilon, inputs, {})[0]};
    std::vector<Tensor> together = {apart[kShortcut], apart[kGradient], Tensor::zeros(kType)};
    std::vector<std::vector<std::byte*>> arguments;
    for (const FollowerCase& one : followers) {
      std::vector<Tensor> own;
      std::vector<std::byte*>& places = arguments.emplace_back();
      for (const TensorId input : one.inputs) {
        own.push_back(apart[input]);
        places.push_back(together[input].data());
      }
      apart.push_back(run_primitive(*backend, find_primitive(one.primitive), one.attributes, own, {})[0]);
      places.push_back(together.emplace_back(Tensor::zeros(kType)).data());
    }
    const JoinedKernel joined = join(followers);
    ASSERT_EQ(joined.follower_count, followers.size());
    run(joined, together[kNormalized], {arguments.begin(), arguments.end()});
    for (size_t index = apart.size() - stored; index < apart.size(); ++index)
      EXPECT_TRUE(same_bits({{"y", together[index]}}, {{"y", apart[index]}})) << index;
  }

  void run(const JoinedKernel& joined, const Tensor& out, const std::vector<NodeArguments>& nodes) const {
    const Tensor mean(inputs[1].type());
    const Tensor variance(inputs[1].type());
    const std::array sources{inputs[0].data(), inputs[1].data(), inputs[2].data()};
    const std::array targets{out.data(), mean.data(), variance.data()};
    Arena scratch;
    scratch.reserve(kernel.scratch_bytes);
    const Moment moment;
    joined.run({.inputs = sources,
                .outputs = targets,
                .scratch = scratch.data(),
                .moment = moment,
                .joined = nodes});
  }

  std::unique_ptr<Backend> backend = make_backend("cpu", 2);
  std::vector<Tensor> inputs = {random_floats(kShape, "x"), random_floats({kShape[1]}, "scale"),
                                random_floats({kShape[1]}, "bias")};
  Kernel kernel;
};

TEST_F(JoinedFollowers, GiveTheBitsOfTheirOwnKernels) {
  expect_joined({{"Add", {kShortcut, kNormalized}}});
  for (const bool adds : {false, true}) {
    const TensorId before = adds ? kNormalized + 1 : kNormalized;
    const TensorId after = before + 1;
    for (const auto& [activation, gradient] : std::vector<std::pair<FollowerCase, FollowerCase>>{
             {{"Relu", {before}}, {"ReluGrad", {kGradient, after}}},
             {{"Clip", {before}, kLimits}, {"ClipGrad", {kGradient, after}, kLimits}},
             {{"HardSwish", {before}}, {"HardSwishGrad", {kGradient, before}}},
             {{"Silu", {before}}, {"SiluGrad", {kGradient, before}}}}) {
      std::vector<FollowerCase> followers;
      if (adds) followers.push_back({"Add", {kNormalized, kShortcut}});
      followers.push_back(activation);
      expect_joined(followers);
      followers.push_back(gradient);
      expect_joined(followers, 2);
    }
  }
}

TEST_F(JoinedFollowers, EndAtTheFirstThatTheLoopDoesNotKnow) {
  EXPECT_EQ(join({{"Tanh", {kNormalized}}, {"Relu", {3}}}).follower_count, 0);
  EXPECT_EQ(join({{"Relu", {kNormalized}}, {"Add", {3, kShortcut}}}).follower_count, 1);
  const Attributes wider = {{"low", -0.25F}, {"high", 6.0F}};
  EXPECT_EQ(join({{"Clip", {kNormalized}, kLimits}, {"ClipGrad", {kGradient, 3}, wider}}).follower_count, 1);
  const std::vector<FollowerCase> addition = {{"Add", {kNormalized, kShortcut}}};
  std::vector<ChainedNode> broadcasting = chain_of(addition);
  broadcasting[1].request.inputs[1] = inputs[1].type();
  EXPECT_EQ(kernel.join(broadcasting).follower_count, 0);
}

TEST_F(JoinedFollowers, EndWhereTheyAreConnectedInAnotherWay) {
  EXPECT_EQ(join({{"Add", {kNormalized, kNormalized}}}).follower_count, 0);
  EXPECT_EQ(join({{"Relu", {kShortcut}}, {"Add", {3, kNormalized}}}).follower_count, 0);
  EXPECT_EQ(join({{"Relu", {kNormalized}}, {"ReluGrad", {kGradient, kShortcut}}}).follower_count, 1);
  EXPECT_EQ(join({{"Relu", {kNormalized}}, {"ReluGrad", {3, 3}}}).follower_count, 1);
  EXPECT_EQ(join({{"Silu", {kNormalized}}, {"SiluGrad", {kGradient, 3}}}).follower_count, 1);
}

TEST_F(JoinedFollowers, EndAtAResultThatIsReadAfterwards) {
  const std::vector<FollowerCase> both = {{"Add", {kNormalized, kShortcut}}, {"Relu", {3}}};
  EXPECT_EQ(join(both, kNormalized).follower_count, 0);
  EXPECT_EQ(join(both, 3).follower_count, 1);
  EXPECT_EQ(join({{"Relu", {kNormalized}}, {"Mul", {3, kNormalized}}}).follower_count, 0);
}

TEST_F(JoinedFollowers, AnActivationAndItsGradientGiveTheBitsOfTheirOwnKernels) {
  const Attributes none;
  const Tensor x = random_floats(kShape, "x");
  const Tensor above = random_floats(kShape, "gradient");
  for (const std::string name : {"Gelu", "GeluTanh", "Silu"}) {
    const std::string gradient = name + "Grad";
    std::vector<ChainedNode> nodes = {{{name, none, {kType}, {kType}}, {0}, 2, 2},
                                      {{gradient, none, {kType, kType}, {kType}}, {1, 0}, 3, 2}};
    const Kernel activation = backend->prepare(nodes[0].request);
    const JoinedKernel joined = activation.join(nodes);
    ASSERT_EQ(joined.follower_count, 1);
    const Tensor y(kType);
    // In the place of the gradient from above.
    const Tensor below = above.clone();
    const std::array arguments{x.data(), y.data(), below.data(), x.data(), below.data()};
    const std::array<NodeArguments, 1> next = {std::span(arguments).subspan(2)};
    joined.run(
        {.inputs = {arguments.data(), 1}, .outputs = {&arguments[1], 1}, .moment = {}, .joined = next});
    EXPECT_TRUE(
        same_bits({{"y", y}, {"below", below}},
                  {{"y", run_primitive(*backend, find_primitive(name), {}, {x}, {})[0]},
                   {"below", run_primitive(*backend, find_primitive(gradient), {}, {above, x}, {})[0]}}));
    nodes[1].inputs[1] = nodes[0].result;
    EXPECT_EQ(activation.join(nodes).follower_count, 0);
  }
}

TEST_F(JoinedFollowers, ANormalisationOfOneValueForEachChannelFollowsNothing) {
  const TensorType channels = inputs[1].type();
  const auto follows = [&](const TensorType& x) {
    const std::vector vectors = {x, channels, channels, channels, channels};
    return static_cast<bool>(
        backend->prepare({"BatchNorm", kEpsilon, vectors, {x, channels, channels}}).run_range);
  };
  EXPECT_TRUE(follows(kType));
  EXPECT_FALSE(follows({DType::f32, {1, kShape[1]}}));
}

}  // namespace
}  // namespace baton::test
