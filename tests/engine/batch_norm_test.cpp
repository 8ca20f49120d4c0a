// Batch normalisation's sums: their precision, and the early pass in which they may be taken.
#include <cmath>
#include <thread>
#include "baton/engine/graph/primitive.h"
#include "baton/engine/memory/arena.h"
#include "baton/engine/runtime/backend.h"
#include "support/checks.h"

namespace baton::test {
namespace {

const Attributes kEpsilon = {{"epsilon", 1e-5F}};

std::vector<Tensor> inputs_with(const Tensor& x) {
  const Shape channels = {x.shape().back()};
  return {x, random_floats(channels, "scale"), random_floats(channels, "bias")};
}

void expect_exact_moments(const Tensor& x) {
  const std::vector<Tensor> results =
      run_primitive(*make_backend("cpu", 2), find_primitive("BatchNorm"), kEpsilon, inputs_with(x), {});
  const int64_t rows = x.shape()[0];
  const int64_t channels = x.shape()[1];
  for (int64_t channel = 0; channel < channels; ++channel) {
    double mean = 0;
    double variance = 0;
    for (int64_t row = 0; row < rows; ++row)
      mean += x.at((row * channels) + channel) / static_cast<double>(rows);
    for (int64_t row = 0; row < rows; ++row)
      variance += std::pow(x.at((row * channels) + channel) - mean, 2) / static_cast<double>(rows);
    EXPECT_NEAR(results[1].at(channel), mean, 2e-7 * std::abs(mean) + 1e-5 * std::sqrt(variance));
    EXPECT_NEAR(results[2].at(channel), variance, 1e-4 * variance);
  }
}

TEST(BatchNorm, KeepsASmallVarianceBesideALargeMean) {
  for (const int64_t rows : {3, 4001, 20'000}) {
    const Tensor x = random_floats({rows, 6}, "x");
    for (float& value : x.values<float>()) value += 1000;
    expect_exact_moments(x);
  }
}

TEST(BatchNorm, IsNotMisledByAFirstRowThatLiesFarOff) {
  const Tensor x = random_floats({20'000, 24}, "x");
  for (float& value : x.values<float>().first(24)) value = 300;
  expect_exact_moments(x);
}

TEST(BatchNorm, GivesTheSameBitsIfTwoThreadsAnnounceItsInputInAnyPieces) {
  const std::vector<Tensor> inputs = inputs_with(random_floats({3001, 40}, "x"));
  const auto backend = make_backend("cpu", 1);
  const std::vector<Tensor> expected =
      run_primitive(*backend, find_primitive("BatchNorm"), kEpsilon, inputs, {});

  KernelRequest request{"BatchNorm", kEpsilon};
  const Tensor late = Tensor::zeros(inputs[0].type());
  const std::vector<std::byte*> sources = {late.data(), inputs[1].data(), inputs[2].data()};
  std::vector<Tensor> results;
  std::vector<std::byte*> targets;
  for (size_t index = 0; index < inputs.size(); ++index) {
    request.inputs.push_back(inputs[index].type());
    request.outputs.push_back(expected[index].type());
    targets.push_back(results.emplace_back(expected[index].type()).data());
  }
  const Kernel kernel = backend->prepare(request);
  Arena scratch;
  scratch.reserve(kernel.scratch_bytes);
  const Moment moment;
  const KernelCall call{.inputs = sources,
                        .outputs = targets,
                        .scratch = scratch.data(),
                        .moment = moment,
                        .had_early_pass = true};
  kernel.early_pass.start(call);
  const auto write_every_second_piece = [&](int64_t last) {
    constexpr int64_t kPiece = 7001;
    for (int64_t begin = last * kPiece; begin >= 0; begin -= 2 * kPiece) {
      const int64_t end = std::min(late.elements(), begin + kPiece);
      std::copy_n(&inputs[0].values<float>()[begin], end - begin, &late.values<float>()[begin]);
      kernel.early_pass.take(call, begin, end);
    }
  };
  std::thread other(write_every_second_piece, 17);
  write_every_second_piece(16);
  other.join();
  kernel.run(call);
  for (size_t index = 0; index < results.size(); ++index)
    EXPECT_TRUE(same_bits({{"y", results[index]}}, {{"y", expected[index]}}));
}

}  // namespace
}  // namespace baton::test
