// The GPU's generated kernels: run on the host against the CPU's, and compiled as for a real GPU.
#include <dlfcn.h>
#include <random>
#include "baton/engine/backends/gpu/lowering/own_primitives.h"
#include "baton/engine/backends/selftest/backend_check.h"
#include "baton/engine/backends/selftest/case_list.h"
#include "baton/engine/backends/selftest/path_cases.h"
#include "baton/engine/platform/system.h"
#include "baton/engine/primitives/ops.h"
#include "baton/engine/runtime/loop_kernel.h"
#include "support/simulated_gpu.h"

namespace baton::test {
namespace {

using ::testing::IsEmpty;

const gpu::Simulator::Options kCompiling = {.most_logits = 5000, .compiler = "c++"};

/// Chains of views, element-wise work and reductions, in which later nodes reuse earlier values.
class RandomGraph {
 public:
  explicit RandomGraph(unsigned seed) : random_(seed) {}

  Shape shape() { return {one_of({1, 2, 3, 8}), one_of({1, 4, 5, 40}), one_of({1, 3, 8, 12, 136})}; }

  Value compute(Values values) {
    for (int step = 0; step < 7; ++step) {
      const Value other = values[random_() % values.size()];
      values.push_back(next(values.back(), other));
    }
    // With the product, no gradient cancels to zero, where rounding would be all that is left.
    return ops::map("Tanh", {values.back()}) + (values[0] * values[1]);
  }

 private:
  int64_t one_of(const Ints& values) { return values[random_() % values.size()]; }

  /// Of the shape of `x`, so that any two values can meet.
  Value next(const Value& x, const Value& other) {
    const int64_t axis = one_of({0, 1, 2});
    const int64_t cut = static_cast<int64_t>(random_() % x.dim(axis));
    switch (random_() % 9) {
      case 0:
        return ops::map("Tanh", {x * other});
      case 1:
        return x - ops::mean(other, {axis});
      case 2:
        return x * ops::mean(x * other, {axis, (axis + 1) % 3});
      case 3:
        return ops::concat({ops::narrow(x, axis, cut, x.dim(axis) - cut), ops::narrow(other, axis, 0, cut)},
                           axis);
      case 4:
        return ops::reshape(ops::move_axis(x, axis, one_of({0, 2})), x.shape()) + other;
      case 5:
        return ops::softmax(x, axis) + other;
      case 6:
        return x + ops::narrow(other, axis, cut, 1);
      case 7:
        return ops::dropout(x, 0.3F, "mask") + ops::gather(other, ops::integers(x.builder(), {cut}), axis);
      default:
        // A kernel of its own, which parts the others.
        return x + (ops::cumulative_sum(other, axis, false) / static_cast<double>(x.dim(axis)));
    }
  }

  std::mt19937 random_;
};

TEST(GeneratedKernels, PassTheCheckThatAGpuMustPass) {
  const SimulatedGpu gpu(kCompiling);
  const BackendCheck check = check_backend(*gpu.backend, *make_backend("eigen", 1));
  EXPECT_THAT(gpu.backend->fast_paths(), ::testing::IsSupersetOf({"generated kernels", "blocked attention"}));
  EXPECT_THAT(check.wrong_paths, IsEmpty());
  EXPECT_TRUE(check.passes());
  EXPECT_THAT(gpu.backend->take_notices(), IsEmpty());
}

TEST(GeneratedKernels, TheCheckAlsoHasThoseOfLargeTensors) {
  const SimulatedGpu gpu(kCompiling);
  const auto blocks_for = [&](int64_t elements) {
    CaseList cases;
    cases.add({cases.floats({elements})}, false, [](const Values& in) { return ops::map("Tanh", in); });
    Ints blocks;
    for (const Graph& form :
         gpu.backend->lowered_forms(PathCases(cases.all, *make_backend("eigen", 1)).graph()))
      blocks.push_back(gpu::launch_of(form.nodes.back().attributes).blocks);
    return blocks;
  };
  const Ints small = blocks_for(1 << 12);
  const Ints large = blocks_for(1 << 18);
  EXPECT_EQ(small.at(0), 4 * small.at(1));
  EXPECT_THAT(large, ::testing::Each(64 * small.at(1)));
}

TEST(GeneratedKernels, AttentionInTf32KeepsTheNanThatAGpuMakes) {
  CaseList cases;
  const Shape shape = {1, 20, 1, 32};
  const Tensor values = cases.floats(shape);
  values.values<float>()[3] = std::bit_cast<float>(0x7fffffff);
  cases.add("Attention", {cases.floats(shape), cases.floats(shape), values}, {{"scale", 0.1F}});
  const auto device =
      std::make_shared<gpu::Simulator>(gpu::Simulator::Options{.allows_tf32 = true, .compiler = "c++"});
  const auto backend = gpu::make_backend("cuda-tf32", device, gpu::host::plain_kernels());
  EXPECT_EQ(error_of([&] { PathCases(cases.all, *make_backend("eigen", 1)).check(*backend); }), "no error");
}

// BATON_SEEDS chooses others, as for the simulation.
TEST(GeneratedKernels, AgreeWithTheCpuOnRandomGraphs) {
  const char* chosen = std::getenv("BATON_SEEDS");
  const std::string range = chosen == nullptr ? "1-24" : chosen;
  CaseList cases;
  for (unsigned seed = std::stoul(range); seed <= std::stoul(range.substr(range.find('-') + 1)); ++seed) {
    RandomGraph random(seed);
    const Shape shape = random.shape();
    cases.add({cases.floats(shape), cases.floats(shape)}, true,
              [&](const Values& in) { return random.compute(in); });
  }
  const SimulatedGpu gpu(kCompiling);
  EXPECT_EQ(error_of([&] { PathCases(cases.all, *make_backend("eigen", 1)).check(*gpu.backend); }),
            "no error");
  EXPECT_THAT(gpu.backend->take_notices(), IsEmpty());
}

TEST(GeneratedKernels, TiledConvolutionsAgreeWithTheCpuOnRandomWindows) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): the same cases each time.
  const auto up_to = [&](int64_t most) { return 1 + static_cast<int64_t>(random() % most); };
  CaseList cases;
  for (int number = 0; number < 10; ++number) {
    const size_t rank = number % 5 == 0 ? 1 : 2;
    Shape input = {up_to(3)};
    Shape weights = {4 * up_to(18), 28 + up_to(12)};
    Ints strides;
    Ints dilations;
    Ints pads;
    for (size_t axis = 0; axis < rank; ++axis) {
      input.push_back(6 + up_to(5));
      weights.push_back(up_to(4));
      strides.push_back(number % 2 == 0 ? up_to(3) : 1);
      dilations.push_back(number % 2 == 0 ? 1 : up_to(2));
      pads.insert(pads.end(), {up_to(3) - 1, up_to(3) - 1});
    }
    input.push_back(weights[1]);
    cases.add("Conv", {cases.floats(input), cases.floats(weights)},
              {{"kernel", Ints(weights.begin() + 2, weights.end())},
               {"strides", strides},
               {"dilations", dilations},
               {"pads", pads},
               {"groups", int64_t{1}}});
  }
  // With a library that refuses, any other way would give a notice.
  const SimulatedGpu gpu({.refuses = true, .compiler = "c++"});
  gpu.backend->withhold("graphs");
  EXPECT_EQ(error_of([&] { PathCases(cases.all, *make_backend("eigen", 1)).check(*gpu.backend); }),
            "no error");
  EXPECT_THAT(gpu.backend->take_notices(), IsEmpty());
}

TEST(GeneratedKernels, AnIndexOrALabelOutOfRangeIsTheErrorOfTheCpu) {
  const SimulatedGpu gpu(kCompiling);
  CaseList cases;
  cases.add("Gather", {cases.floats({7, 4}), Tensor::integers({2}, {3, 6})}, {{"axis", int64_t{0}}});
  cases.add("CrossEntropy", {cases.floats({2, 5}), Tensor::integers({2}, {1, 4})},
            {{"ignore", int64_t{-1}}, {"smoothing", 0.0F}});
  for (const OperatorCase& given : cases.all) {
    const auto refusal = [&](Backend& backend) {
      const Node& node = given.graph.nodes[0];
      const Tensor first = given.inputs.at("0").moved_to(backend.memory());
      const Tensor wrong = Tensor::integers({2}, {1, 9}).moved_to(backend.memory());
      const Tensor result = Tensor::in(backend.memory(), given.graph.type(node.outputs[0]));
      const Kernel kernel = prepare_lowered(
          backend, {node.primitive->name, node.attributes, {first.type(), wrong.type()}, {result.type()}});
      const Tensor scratch =
          Tensor::in(backend.memory(), {DType::u8, {static_cast<int64_t>(kernel.scratch_bytes)}});
      const std::array inputs = {first.data(), wrong.data()};
      const std::array outputs = {result.data()};
      return error_of([&] {
        kernel.run({inputs, outputs, scratch.data(), {}});
        backend.wait();
      });
    };
    EXPECT_THAT(refusal(*gpu.backend), HasSubstr(" 9 is outside"));
    EXPECT_EQ(refusal(*gpu.backend), refusal(*make_backend("eigen", 1)));
  }
}

// scripts/gpu-counts compiles those of all cases, for each generation.
TEST(GeneratedKernels, CompileUnderNvrtc) {
  const std::filesystem::path file = own_executable().parent_path() / "../lib/libbaton_cuda.so";
  if (!exists(file)) GTEST_SKIP() << "this build had no CUDA toolkit";
  void* library = dlopen(file.c_str(), RTLD_NOW);
  ASSERT_NE(library, nullptr) << dlerror();
  const auto compile =
      reinterpret_cast<const char* (*)(const char*, int, const char*)>(dlsym(library, "baton_cuda_compile"));
  const Scratch scratch;
  const std::string output = (scratch.path() / "kernel").string();
  EXPECT_THAT(compile("nonsense", 90, output.c_str()), HasSubstr("NVRTC fails"));

  const PathCases cases(compound_cases(), *make_backend("eigen", 1));
  std::map<std::string, std::string> texts;
  const Graph lowered = SimulatedGpu(kCompiling).backend->lower(cases.graph(), {});
  for (const Node& node : lowered.nodes) {
    if (node.primitive == &gpu::kGenerated)
      texts[gpu::launch_of(node.attributes).source.name] = gpu::launch_of(node.attributes).source.text;
  }
  ASSERT_TRUE(texts.contains("attend_backward_blocked"));
  constexpr std::array kCapabilities = {75, 80, 86, 89, 90};
  size_t turn = 0;
  for (const auto& [name, text] : texts) {
    // The first generation has no tensor cores for attention or tiled products.
    const int capability =
        std::max(kCapabilities.at(turn++ % kCapabilities.size()), name.starts_with("fused") ? 0 : 80);
    EXPECT_STREQ(compile(text.c_str(), capability, output.c_str()), nullptr) << name;
  }
}

}  // namespace
}  // namespace baton::test
