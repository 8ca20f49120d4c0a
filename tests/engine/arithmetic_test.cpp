// The one arithmetic: its pinned bits, its functions, and the order in which micro-batches combine.
#include <fmt/ranges.h>
#include <cmath>

#include "baton/engine/backends/cpu/cpu_backend.h"
#include "baton/engine/backends/selftest/backend_check.h"
#include "baton/engine/base/checksum.h"
#include "baton/engine/formats/file.h"
#include "baton/engine/graph/accumulation.h"
#include "baton/engine/graph/primitive.h"
#include "baton/engine/optim/schedule.h"
#include "baton/engine/primitives/formulas.h"
#include "baton/engine/primitives/ops.h"
#include "baton/engine/runtime/stage.h"
#include "support/checks.h"

namespace baton::test {
namespace {

std::string initial_weights() {
  Checksum checksum;
  const Model model = layers_model(
      "[{type: embedding, vocabulary: 300, units: 24}, {type: lstm, units: 9}, {type: dense, units: 7}]",
      {2, 5}, 3);
  for (const auto& [name, weight] : model.weights) checksum.add(weight.value.moved_to(nullptr));
  return "initial-weights " + checksum.text();
}

std::string learning_rates() {
  Checksum checksum;
  for (const Schedule::Kind kind : {Schedule::Kind::cosine, Schedule::Kind::step}) {
    Schedule schedule{.base_rate = 0.3, .total_steps = 999};
    schedule.kind = kind;
    schedule.every_steps = 50;
    for (int64_t step = 1; step <= schedule.total_steps; ++step)
      checksum.add(fmt::format("{:a}", schedule.rate(step)));
  }
  return "learning-rates " + checksum.text();
}

// A new case adds a line, through scripts/record-checksums. If a line changes, the version must be raised.
TEST(Arithmetic, EveryOperatorCaseHasItsPinnedChecksum) {
  Names lines = case_checksums(*make_backend("cpu", 2));
  lines.insert(lines.end(), {initial_weights(), learning_rates()});
  const auto file = source_path(fmt::format("tests/fixtures/arithmetic-{}.txt", cpu::kArithmeticVersion));
  const std::string text = fmt::format("{}\n", fmt::join(lines, "\n"));
  if (std::getenv("BATON_RECORD_CHECKSUMS") != nullptr) write_text_file(file, text);
  EXPECT_EQ(text, read_text_file(file, 1 << 20));
}

TEST(Arithmetic, TheElementaryFunctionsAgreeWithTheLibrary) {
  using Function = double (*)(double);
  const std::vector<std::tuple<const char*, Function, Function>> functions = {
      {"exp", elementary::exp, std::exp},       {"log", elementary::log, std::log},
      {"log1p", elementary::log1p, std::log1p}, {"sin", elementary::sin, std::sin},
      {"cos", elementary::cos, std::cos},       {"tan", elementary::tan, std::tan},
      {"asin", elementary::asin, std::asin},    {"acos", elementary::acos, std::acos},
      {"atan", elementary::atan, std::atan},    {"sinh", elementary::sinh, std::sinh},
      {"cosh", elementary::cosh, std::cosh},    {"asinh", elementary::asinh, std::asinh},
      {"acosh", elementary::acosh, std::acosh}, {"atanh", elementary::atanh, std::atanh}};
  std::vector<double> points = {0, 1, 0.5, 2, 3, 1e-40, INFINITY, NAN};
  for (int step = 0; step < 3210; ++step) points.push_back(static_cast<float>(1e-9 * std::pow(1.013, step)));
  const auto agree = [](double ours, double theirs, double share) {
    if (std::isnan(theirs)) return std::isnan(ours);
    return ours == theirs || std::abs(ours - theirs) <= (share * std::abs(theirs)) + 1e-300 ||
           std::min(std::abs(ours), std::abs(theirs)) > 1e300;
  };
  for (const auto& [name, ours, theirs] : functions) {
    for (const double x : points) {
      for (const double sign : {1, -1})
        ASSERT_TRUE(agree(ours(sign * x), theirs(sign * x), 1e-14)) << name << " of " << sign * x;
    }
  }
  const std::vector<double> few = {0, -0.0, 1, -1, 2, -2, 3, -3, 0.3, -0.3, 41.5, INFINITY, -INFINITY, NAN};
  for (const double base : few) {
    for (const double exponent : few)
      EXPECT_TRUE(agree(elementary::pow(base, exponent), std::pow(base, exponent), 1e-13))
          << base << " ^ " << exponent;
  }
}

TEST(Arithmetic, TheFastExponentialIsWithinTwoUnitsAndHasItsLimits) {
  for (int step = -87'300; step < 88'720; ++step) {
    const float x = static_cast<float>(step) / 1000;
    ASSERT_NEAR(formula::exp(x) / std::exp(double{x}), 1, 2 * 0x1p-23) << x;
  }
  EXPECT_EQ(formula::exp(0), 1);
  for (const float x : {-87.7F, -1e30F, -INFINITY}) EXPECT_EQ(formula::exp(x), 0);
  for (const float x : {88.73F, 89.3F, 1e30F, INFINITY}) EXPECT_EQ(formula::exp(x), INFINITY);
  EXPECT_TRUE(std::isnan(formula::exp(std::nanf("291"))));
}

/// What a lane of these micro-batches accumulates.
Tensor accumulated(const std::string& backend_name, const std::vector<Tensor>& parts, float decay) {
  Builder builder({{.samples = 1, .micro_batches = static_cast<int>(parts.size())}});
  builder.output(OutputKind::metric, "total", ops::accumulate(builder.input("x", parts[0].type()), decay));
  const auto backend = make_backend(backend_name, 1);
  Stage stage(*backend, {});
  stage.add_graph(builder.finish());
  for (int index = 0; index < std::ssize(parts); ++index)
    stage.run({0, 1, Pass::forward, index}, {{"x", parts[index]}});
  return stage.run({0, 1, Pass::finish}, {}).at(0).value.clone();
}

TEST(Arithmetic, GroupsOfMicroBatchesCanBeSummedApartAndJoinedWithTheSameBits) {
  EXPECT_EQ(
      (Ints{accumulation_group(3), accumulation_group(4), accumulation_group(15), accumulation_group(16)}),
      (Ints{1, 2, 2, 4}));
  for (const int64_t count : {2, 3, 4, 5, 8, 17, 19}) {
    for (const float decay : {1.0F, 0.9F}) {
      std::vector<Tensor> parts;
      for (int64_t index = 0; index < count; ++index)
        parts.push_back(random_floats({50}, std::to_string(index)));
      std::vector<float> total(50);
      for (int64_t first = 0; first < count; first += accumulation_group(count)) {
        const int64_t size = std::min(accumulation_group(count), count - first);
        for (size_t i = 0; i < total.size(); ++i) {
          float group = 0;
          for (int64_t index = first; index < first + size; ++index)
            group = (group * decay) + parts[index].values<float>()[i];
          total[i] = (total[i] * static_cast<float>(elementary::whole_power(decay, size))) + group;
        }
      }
      for (const char* backend : {"cpu", "simulated"})
        EXPECT_TRUE(
            same_bits({{"x", accumulated(backend, parts, decay)}}, {{"x", Tensor::floats({50}, total)}}))
            << count << backend;
    }
  }
}

TEST(Arithmetic, DenormalsAreKeptByKernelsAndFlushedByUpdates) {
  const auto backend = make_backend("cpu", 1);
  const Tensor tiny = Tensor::floats({1}, {0x1p-70F});
  EXPECT_EQ(run_primitive(*backend, find_primitive("Mul"), {}, {tiny, tiny}, {})[0].at(0), 0x1p-140);
  std::array<float, 3> values = {1, 0, 0x1p-80F};
  const ParameterUpdate update{{.optimizer = {.momentum = 0.9}, .rate = 1, .count = 2},
                               {{&values[0], 1}, {&values[1], 1}, {{{&values[2], 1}}}}};
  backend->update({&update, 1});
  EXPECT_EQ(values[2], 0);
}

TEST(Arithmetic, AGradientsChecksumChangesWithItsLastBitButNotWithTheSignOfZero) {
  const auto backend = make_backend("cpu", 2);
  const Tensor values = random_floats({100'000});
  const auto checksum_with = [&](float value) {
    values.values<float>()[77'777] = value;
    return backend->digests({values})[0].checksum;
  };
  EXPECT_NE(checksum_with(1), checksum_with(1 + 0x1p-23F));
  EXPECT_EQ(checksum_with(0.0F), checksum_with(-0.0F));
}

}  // namespace
}  // namespace baton::test
