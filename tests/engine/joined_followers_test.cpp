// The followers that a batch normalisation computes within its own loop.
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
constexpr size_t kShortcut = 0;
constexpr size_t kGradient = 1;
constexpr size_t kNormalized = 2;

struct FollowerCase {
  const char* primitive;
  std::vector<size_t> inputs;
  Attributes attributes;
};

class JoinedFollowers : public ::testing::Test {
 protected:
  JoinedFollowers() {
    const TensorType channels = inputs[1].type();
    kernel =
        backend->prepare({"BatchNorm", kEpsilon, {kType, channels, channels}, {kType, channels, channels}});
  }

  JoinedKernel join(const std::vector<FollowerCase>& followers) const {
    std::vector<KernelRequest> requests;
    requests.reserve(followers.size());
    for (const FollowerCase& one : followers)
      requests.push_back({one.primitive, one.attributes, std::vector(one.inputs.size(), kType), {kType}});
    return kernel.join(requests);
  }

  /// Expects all to be joined, and each to give the bits of its own kernel.
  void expect_joined(const std::vector<FollowerCase>& followers) const {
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
      for (const size_t input : one.inputs) {
        own.push_back(apart[input]);
        places.push_back(together[input].data());
      }
      apart.push_back(run_primitive(*backend, find_primitive(one.primitive), one.attributes, own, {})[0]);
      places.push_back(together.emplace_back(Tensor::zeros(kType)).data());
    }
    const JoinedKernel joined = join(followers);
    ASSERT_EQ(joined.followers, followers.size());
    run(joined, together[kNormalized], {arguments.begin(), arguments.end()});
    for (size_t index = kNormalized; index < apart.size(); ++index)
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
    const size_t before = adds ? kNormalized + 1 : kNormalized;
    const size_t after = before + 1;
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
      expect_joined(followers);
    }
  }
}

TEST_F(JoinedFollowers, EndAtTheFirstThatTheLoopDoesNotKnow) {
  EXPECT_EQ(join({{"Tanh", {kNormalized}}, {"Relu", {3}}}).followers, 0);
  EXPECT_EQ(join({{"Relu", {kNormalized}}, {"Add", {3, kShortcut}}}).followers, 1);
  const Attributes wider = {{"low", -0.25F}, {"high", 6.0F}};
  EXPECT_EQ(join({{"Clip", {kNormalized}, kLimits}, {"ClipGrad", {kGradient, 3}, wider}}).followers, 1);
  const Attributes none;
  const std::array broadcasting{KernelRequest{"Add", none, {kType, inputs[1].type()}, {kType}}};
  EXPECT_EQ(kernel.join(broadcasting).followers, 0);
}

}  // namespace
}  // namespace baton::test
