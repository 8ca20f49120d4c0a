// The tuned convolutions and products against plain loops, for each instruction set that this processor runs.
#include <sys/mman.h>
#include <unistd.h>
#include <algorithm>
#include <cmath>
#include "baton/engine/backends/cpu/cpu_backend.h"
#include "baton/engine/backends/cpu/taps.h"
#include "baton/engine/formats/narrow_floats.h"
#include "baton/engine/graph/primitive.h"
#include "baton/engine/memory/arena.h"
#include "support/checks.h"

namespace baton::test {

namespace {

/// A back end for each instruction set, with one, two or three threads.
std::vector<std::unique_ptr<Backend>> each_instruction_set() {
  std::vector<std::unique_ptr<Backend>> all;
  for (int level = static_cast<int>(cpu::isa()); level >= 0; --level)
    all.push_back(cpu::make_cpu_backend(1 + (level % 3), static_cast<cpu::Isa>(level)));
  all.push_back(cpu::make_cpu_backend(all.size() % 3 == 1 ? 4 : 1));
  return all;
}

/// Values that rounding to bf16 leaves as they are, so that one plain loop serves both precisions.
Tensor short_floats(const Shape& shape, const std::string& name) {
  const Tensor values = random_floats(shape, name);
  for (float& value : values.values<float>()) value = round_to_bf16(value);
  return values;
}

/// Moves each value by less than rounding to bf16 takes back.
Tensor nudged(const Tensor& values) {
  const Tensor moved = values.clone();
  for (float& value : moved.values<float>()) value *= 1.001F;
  return moved;
}

/// Also expects each element to be announced once, and only when it is final.
Tensor run(const Kernel& kernel, const std::vector<Tensor>& inputs, const TensorType& type,
           bool packs = false) {
  const Tensor out = Tensor::floats(type.shape, std::vector<float>(type.elements(), NAN));
  const Tensor announced = Tensor::zeros(type);
  const std::function<void(int64_t, int64_t)> followers = [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) announced.values<float>()[i] += out.values<float>()[i];
  };
  std::vector<std::byte*> places;
  // Each input ends where the memory does, so that reading past it is a crash.
  std::vector<std::shared_ptr<void>> mappings;
  for (const Tensor& input : inputs) {
    const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
    const size_t bytes = (input.bytes().size() / page + 1) * page;
    auto* start = static_cast<std::byte*>(
        mmap(nullptr, bytes + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    mappings.emplace_back(start, [=](void* memory) { munmap(memory, bytes + page); });
    mprotect(start + bytes, page, PROT_NONE);
    std::ranges::copy(input.bytes(), places.emplace_back(start + bytes - input.bytes().size()));
  }
  std::byte* result = out.data();
  Arena scratch;
  scratch.reserve(kernel.scratch_bytes);
  // A kernel must not rely on what its scratch holds.
  std::fill_n(scratch.data(), kernel.scratch_bytes, std::byte{0xff});
  const Moment moment;
  KernelCall call{places, {&result, 1}, scratch.data(), moment, &followers};
  const Tensor packed({DType::f32, {packs ? static_cast<int64_t>(kernel.packed_bytes / sizeof(float)) : 0}});
  if (packs) {
    kernel.pack_weights(call, packed.values<float>().data());
    call.packed_weights = packed.values<float>().data();
  }
  kernel.run(call);
  EXPECT_TRUE(!kernel.announces || is_close(announced, out, 0));
  return out;
}

/// Expects the same bits from every instruction set and number of threads, with packed weights and without.
Tensor run_everywhere(const std::string& primitive, const Attributes& attributes,
                      const std::vector<Tensor>& inputs) {
  KernelRequest request{primitive, attributes};
  for (const Tensor& input : inputs) request.inputs.push_back(input.type());
  request.outputs = find_primitive(primitive).infer({request.inputs, attributes});
  Tensor first;
  for (const auto& backend : each_instruction_set()) {
    const Kernel kernel = backend->prepare(request);
    for (const bool packs : {false, true}) {
      if (packs && !kernel.pack_weights) continue;
      const Tensor result = run(kernel, inputs, request.outputs[0], packs);
      if (!first.defined()) first = result;
      EXPECT_TRUE(same_bits({{primitive, result}}, {{primitive, first}}))
          << backend->processor() << (packs ? ", packed" : "");
    }
  }
  return first;
}

/// The factors must be short_floats(). The error may be this share of the values' root mean square.
void expect_right(const std::string& primitive, Attributes attributes, std::vector<Tensor> inputs,
                  const std::vector<double>& expected, double share) {
  double squares = 0;
  for (const double value : expected) squares += value * value / static_cast<double>(expected.size());
  const auto expect_near = [&](const Tensor& actual, const char* what) {
    double worst = 0;
    const std::span<const float> values = actual.values<float>();
    for (size_t i = 0; i < values.size() && !std::isnan(worst); ++i)
      worst = std::max(std::abs(values[i] - expected.at(i)), worst);
    EXPECT_LE(worst, share * std::sqrt(squares)) << primitive << " " << what;
  };
  const auto eigen = make_backend("eigen", 2);
  expect_near(run_everywhere(primitive, attributes, inputs), "in float32");
  expect_near(run_primitive(*eigen, find_primitive(primitive), attributes, inputs, {})[0], "with Eigen");
  attributes.set(kBf16, int64_t{1});
  for (const size_t factor : {0, 1}) inputs[factor] = nudged(inputs[factor]);
  expect_near(run_everywhere(primitive, attributes, inputs), "in bf16");
  expect_near(run_primitive(*eigen, find_primitive(primitive), attributes, inputs, {})[0],
              "in bf16 with Eigen");
}

TEST(Kernels, ConcatPutsEachValueInItsPlaceWhereTilesDivideItsParts) {
  for (const int64_t rows : {1, 3}) {
    const std::vector<Tensor> parts = {random_floats({rows, 9001}, "a"), random_floats({rows, 0}, "b"),
                                       random_floats({rows, 20'003}, "c")};
    std::vector<float> wanted;
    for (int64_t row = 0; row < rows; ++row) {
      for (const Tensor& part : parts)
        std::ranges::copy(part.values<float>().subspan(row * part.shape()[1], part.shape()[1]),
                          std::back_inserter(wanted));
    }
    EXPECT_TRUE(is_close(run_everywhere("Concat", {{"axis", int64_t{1}}}, parts),
                         Tensor::floats({rows, 29'004}, wanted), 0));
  }
}

TEST(Kernels, WinogradSaysWhatShareOfTheOperationsItNeeds) {
  const Attributes window = {{"kernel", Ints{3, 3}},
                             {"strides", Ints{1, 1}},
                             {"dilations", Ints{1, 1}},
                             {"pads", Ints{1, 1, 1, 1}},
                             {"groups", int64_t{1}}};
  const TensorType map{DType::f32, {4, 8, 8, 16}};
  EXPECT_EQ(make_backend("cpu", 1)
                ->prepare({"Conv", window, {map, {DType::f32, {16, 16, 3, 3}}}, {map}})
                .operations_share,
            0.25);
  // A tile of four outputs has six points along an axis, and one of three has five.
  const TensorType odd{DType::f32, {4, 7, 7, 16}};
  EXPECT_DOUBLE_EQ(make_backend("cpu", 1)
                       ->prepare({"Conv", window, {odd, {DType::f32, {16, 16, 3, 3}}}, {odd}})
                       .operations_share,
                   11.0 * 11 / (9 * 7 * 7));
}

struct ConvolutionCase {
  const char* name;
  Shape input;
  int64_t filters;
  int64_t kernel;
  Ints pads;
  int64_t stride = 1;
  int64_t groups = 1;
  int64_t dilation = 1;
};

void PrintTo(const ConvolutionCase& known, std::ostream* out) { *out << known.name; }

class Convolutions : public ::testing::TestWithParam<ConvolutionCase> {};

TEST_P(Convolutions, MatchPlainLoopsWithTheSameBitsEverywhere) {
  const auto& [name, input, filters, kernel, pads, stride, groups, dilation] = GetParam();
  const size_t rank = input.size() - 2;
  const Attributes attributes = {{"kernel", Ints(rank, kernel)},
                                 {"strides", Ints(rank, stride)},
                                 {"dilations", Ints(rank, dilation)},
                                 {"pads", pads},
                                 {"groups", groups},
                                 {"input_shape", input}};
  const Window window(input, attributes);
  const cpu::Taps taps(window);
  const int64_t depth = window.channels / groups;
  Shape weight_shape(rank, kernel);
  weight_shape.insert(weight_shape.begin(), {filters, depth});
  const Tensor x = short_floats(input, "x");
  const Tensor w = short_floats(weight_shape, "w");
  const Tensor bias = random_floats({filters}, "bias");
  const Tensor g = short_floats(window.output_shape(filters), "g");
  const std::array<std::span<const float>, 3> values = {x.values<float>(), w.values<float>(),
                                                        g.values<float>()};
  std::vector<double> y(g.elements());
  std::vector<double> to_x(x.elements());
  std::vector<double> to_w(w.elements());
  for (int64_t out = 0; out < std::ssize(y); ++out) {
    const int64_t filter = out % filters;
    const int64_t row = out / filters;
    y[out] = bias.at(filter);
    for (int64_t tap = 0; tap < taps.count; ++tap) {
      const int64_t position = taps.at(row % taps.output_positions)[tap];
      const int64_t first =
          (((row / taps.output_positions * taps.input_positions) + position) * window.channels) +
          (filter / (filters / groups) * depth);
      for (int64_t channel = 0; position >= 0 && channel < depth; ++channel) {
        const int64_t weight = (((filter * depth) + channel) * taps.count) + tap;
        y[out] += double{values[0][first + channel]} * values[1][weight];
        to_x[first + channel] += double{values[2][out]} * values[1][weight];
        to_w[weight] += double{values[2][out]} * values[0][first + channel];
      }
    }
  }
  const double share = std::string_view(name).starts_with("winograd") ? 3e-5 : 1e-5;
  expect_right("Conv", attributes, {x, w, bias}, y, share);
  expect_right("ConvInputGrad", attributes, {g, w}, to_x, share);
  expect_right("ConvWeightGrad", attributes, {g, x}, to_w, share);
}

INSTANTIATE_TEST_SUITE_P(
    Kernels, Convolutions,
    ::testing::Values(
        ConvolutionCase{"winograd", {5, 28, 28, 16}, 32, 3, {1, 1, 1, 1}},
        ConvolutionCase{"winograd_ragged", {7, 7, 15, 48}, 16, 3, {1, 1, 1, 1}},
        ConvolutionCase{"winograd_uneven_padding", {3, 13, 18, 16}, 80, 3, {0, 3, 1, 0}},
        ConvolutionCase{"winograd_wide", {5, 7, 7, 144}, 160, 3, {1, 1, 1, 1}},
        ConvolutionCase{"winograd_wide_and_long", {3, 24, 24, 80}, 16, 3, {1, 1, 1, 1}},
        ConvolutionCase{"winograd_tiles_of_two", {9, 5, 14, 16}, 48, 3, {1, 1, 1, 1}},
        ConvolutionCase{"winograd_one_row", {9, 3, 34, 32}, 16, 3, {0, 0, 0, 0}},
        ConvolutionCase{"winograd_no_last_point", {9, 6, 9, 16}, 16, 3, {1, 1, 1, 1}},
        ConvolutionCase{"few_channels", {5, 28, 27, 1}, 32, 3, {1, 1, 1, 1}},
        ConvolutionCase{"few_channels_in_bands", {2, 101, 93, 3}, 80, 7, {3, 0, 2, 4}, 2},
        ConvolutionCase{"few_channels_dilated_volume", {2, 7, 8, 9, 2}, 16, 2, {1, 0, 3, 0, 1, 0}, 1, 1, 2},
        ConvolutionCase{"few_channels_sequence", {3, 5003, 4}, 48, 10, {4, 0}, 3},
        ConvolutionCase{"deep", {2, 5, 5, 100}, 70, 3, {1, 1, 1, 1}},
        ConvolutionCase{"five_by_five", {2, 9, 10, 12}, 20, 5, {2, 2, 2, 2}},
        ConvolutionCase{"more_padding_than_taps", {2, 4, 5, 3}, 5, 2, {3, 0, 1, 4}},
        ConvolutionCase{"patches", {2, 32, 33, 3}, 24, 16, {0, 0, 0, 0}, 16},
        ConvolutionCase{"depthwise_seven", {2, 40, 37, 40}, 40, 7, {3, 3, 3, 3}, 1, 40},
        ConvolutionCase{"depthwise_dilated_volume", {2, 7, 8, 9, 5}, 5, 2, {1, 0, 3, 0, 1, 0}, 3, 5, 2},
        ConvolutionCase{"grouped_strided", {3, 11, 9, 24}, 36, 3, {1, 1, 1, 1}, 2, 4},
        ConvolutionCase{"narrow_groups", {5, 14, 13, 104}, 104, 3, {1, 1, 1, 1}, 1, 13},
        ConvolutionCase{"wide_groups", {2, 6, 5, 140}, 160, 3, {1, 1, 1, 1}, 1, 2},
        ConvolutionCase{"pointwise", {6, 15, 15, 24}, 70, 1, {0, 0, 0, 0}},
        ConvolutionCase{"pointwise_strided", {4, 9, 9, 20}, 33, 1, {0, 0, 0, 0}, 2},
        ConvolutionCase{"depthwise", {3, 21, 20, 83}, 83, 3, {1, 1, 1, 1}, 1, 83},
        ConvolutionCase{"depthwise_strided", {6, 9, 8, 18}, 18, 5, {2, 2, 2, 2}, 2, 18},
        ConvolutionCase{"depthwise_strided_in_bands", {2, 45, 51, 72}, 72, 3, {1, 0, 1, 2}, 2, 72},
        ConvolutionCase{"depthwise_strided_and_dilated", {2, 19, 22, 9}, 9, 3, {7, 1, 0, 6}, 4, 9, 2},
        ConvolutionCase{"depthwise_stride_beyond_the_map", {2, 5, 6, 9}, 9, 2, {0, 1, 0, 0}, 1000, 9},
        ConvolutionCase{"depthwise_seven_strided", {2, 16, 31, 24}, 24, 7, {3, 3, 3, 3}, 2, 24},
        ConvolutionCase{"depthwise_several_runs", {2, 11, 8, 16}, 16, 9, {4, 4, 4, 4}, 1, 16},
        ConvolutionCase{"depthwise_even_and_strided", {2, 12, 17, 20}, 20, 4, {1, 2, 1, 0}, 2, 20},
        ConvolutionCase{"depthwise_sequence", {2, 2003, 17}, 17, 11, {10, 0}, 3, 17},
        ConvolutionCase{"picture", {2, 31, 33, 3}, 21, 7, {3, 3, 3, 3}, 2},
        ConvolutionCase{"strided", {6, 14, 14, 32}, 64, 3, {1, 1, 1, 1}, 2},
        ConvolutionCase{"grouped_dilated", {3, 17, 16, 21}, 39, 3, {2, 1, 0, 2}, 1, 3, 2},
        // With multiples of 32 channels, the units for bf16 read the windows straight from the tensor.
        ConvolutionCase{"direct", {3, 29, 27, 96}, 40, 3, {0, 2, 1, 3}},
        ConvolutionCase{"direct_grouped_strided_and_dilated", {5, 13, 11, 128}, 64, 3, {2, 1, 0, 4}, 2, 2, 2},
        ConvolutionCase{"direct_small_maps", {7, 3, 2, 320}, 96, 2, {1, 0, 0, 1}},
        ConvolutionCase{"direct_sequence", {2, 1301, 32}, 32, 4, {1, 2}},
        ConvolutionCase{"direct_volume", {2, 5, 6, 7, 32}, 32, 2, {1, 0, 1, 0, 1, 0}},
        ConvolutionCase{"sequence", {2, 401, 5}, 130, 4, {1, 2}, 3},
        ConvolutionCase{"volume", {2, 5, 6, 7, 4}, 8, 2, {1, 0, 1, 0, 1, 0}, 1, 4}),
    [](const auto& test) { return test.param.name; });

TEST(Kernels, ProductsOfEveryShapeAndTranspositionMatchPlainLoops) {
  for (const auto& [batch, rows, columns, depth] : std::vector<std::array<int64_t, 4>>{{1, 1, 1, 1},
                                                                                       {9, 49, 49, 32},
                                                                                       {1, 13, 700, 300},
                                                                                       {1, 801, 67, 90},
                                                                                       {1, 27, 150, 2100},
                                                                                       {1, 7, 1091, 49},
                                                                                       {1, 101, 77, 1700},
                                                                                       {2, 5, 17, 3}}) {
    const Tensor a = short_floats({batch, rows, depth}, "a");
    const Tensor b = short_floats({batch, depth, columns}, "b");
    const std::span<const float> left = a.values<float>();
    const std::span<const float> right = b.values<float>();
    for (const int64_t flags : {0, 1, 2, 3}) {
      SCOPED_TRACE(fmt::format("{} x {} x {}, transpositions {}", rows, columns, depth, flags));
      const bool swaps_a = flags % 2 == 1;
      const bool swaps_b = flags > 1;
      std::vector<double> expected(batch * rows * columns);
      for (int64_t at = 0; at < std::ssize(expected); ++at) {
        const int64_t item = at / columns / rows;
        const int64_t row = at / columns % rows;
        for (int64_t k = 0; k < depth; ++k)
          expected[at] +=
              double{left[(item * rows * depth) + (swaps_a ? (k * rows) + row : (row * depth) + k)]} *
              right[(item * depth * columns) +
                    (swaps_b ? (at % columns * depth) + k : (k * columns) + (at % columns))];
      }
      expect_right("MatMul", {{"transpose_a", int64_t{swaps_a}}, {"transpose_b", int64_t{swaps_b}}},
                   {swaps_a ? a.reinterpreted({DType::f32, {batch, depth, rows}}) : a,
                    swaps_b ? b.reinterpreted({DType::f32, {batch, columns, depth}}) : b},
                   expected, 1e-5);
    }
  }
}

// Rounded first to a double, this sum would lie halfway between two floats, and then go to the even one.
TEST(Kernels, AMultiplyAddRoundsOnceEvenWithoutTheInstruction) {
  const Tensor a = Tensor::floats({1, 2}, {1 + 0x1p-23F, 1 + 0x1p-20F});
  const Tensor b = Tensor::floats({2, 1}, {1, 0x1p-24F - 0x1p-44F});
  EXPECT_EQ(run_everywhere("MatMul", {}, {a, b}).at(0), 1 + 0x1p-23F);
}

TEST(Kernels, Bf16TakesTinyFactorsForZeroAndKeepsWhatIsNotFinite) {
  const Tensor a = Tensor::floats({4, 1}, {0x1p-57F, 0x1p-56F, INFINITY, 0x1.ffp127F});
  const Tensor product =
      run_everywhere("MatMul", {{kBf16, int64_t{1}}}, {a, Tensor::floats({1, 1}, {0x1p-56F})});
  EXPECT_TRUE(
      same_bits({{"y", product}}, {{"y", Tensor::floats({4, 1}, {0, 0x1p-112F, INFINITY, INFINITY})}}));
}

struct AttentionCase {
  const char* name;
  int64_t asking, asked, heads, shared_heads;
  Attributes attributes;
  /// Which keys the bias hides from each query, or the mask if `fill` is set.
  bool (*hides)(int64_t query, int64_t key) = nullptr;
};

void PrintTo(const AttentionCase& known, std::ostream* out) { *out << known.name; }

class BlockedAttention : public ::testing::TestWithParam<AttentionCase> {};

TEST_P(BlockedAttention, MatchesThePlainFormWithTheSameBitsEverywhere) {
  const AttentionCase& known = GetParam();
  std::vector<Tensor> inputs = {random_floats({2, known.asking, known.heads, 20}, "query"),
                                random_floats({2, known.asked, known.shared_heads, 20}, "key"),
                                random_floats({2, known.asked, known.shared_heads, 24}, "value")};
  if (known.hides != nullptr) {
    const bool is_mask = known.attributes.has("fill");
    const Tensor overlay = random_floats({1, 1, known.asking, known.asked}, "bias");
    for (int64_t at = 0; at < overlay.elements(); ++at) {
      if (known.hides(at / known.asked, at % known.asked)) overlay.values<float>()[at] = is_mask ? 0 : -3e38F;
    }
    inputs.push_back(is_mask ? overlay.cast(DType::boolean) : overlay);
  }
  std::vector<Tensor> for_gradient = inputs;
  for_gradient.insert(for_gradient.begin(), random_floats({2, known.asking, known.heads, 24}, "gradient"));
  for (const int64_t is_bf16 : {0, 1}) {
    Attributes attributes = known.attributes;
    attributes.set("scale", 0.4F);
    attributes.set(kBf16, is_bf16);
    const auto results = [&](Backend& backend) {
      const Moment moment{.seed = 1, .step = 2, .micro_batch = {0, 1, 2, 2}};
      const auto gradients =
          run_primitive(backend, find_primitive("AttentionGrad"), attributes, for_gradient, moment);
      return TensorMap{
          {"result", run_primitive(backend, find_primitive("Attention"), attributes, inputs, moment)[0]},
          {"query", gradients[0]},
          {"key", gradients[1]},
          {"value", gradients[2]}};
    };
    const TensorMap first = results(*make_backend("cpu", 1));
    // In bf16, a share that is one rounding off may round the other way.
    EXPECT_TRUE(is_close(first, results(*make_backend("eigen", 1)), is_bf16 == 1 ? 1e-2 : 1e-5));
    for (const auto& backend : each_instruction_set())
      EXPECT_TRUE(same_bits(results(*backend), first)) << backend->processor();
  }
}

INSTANTIATE_TEST_SUITE_P(
    Kernels, BlockedAttention,
    ::testing::Values(
        AttentionCase{"plain", 101, 275, 2, 2}, AttentionCase{"one_query", 1, 1, 3, 1},
        AttentionCase{"causal_and_grouped", 150, 150, 4, 2, {{"causal", int64_t{1}}}},
        AttentionCase{
            "causal_bias", 150, 150, 1, 1, {}, [](int64_t query, int64_t key) { return key > query; }},
        AttentionCase{"padding_that_leaves_a_query_nothing",
                      100,
                      140,
                      1,
                      1,
                      {{"fill", -INFINITY}},
                      [](int64_t query, int64_t key) { return key > 30 || query == 99; }},
        AttentionCase{"finite_fill_that_leaves_a_query_all",
                      100,
                      140,
                      1,
                      1,
                      {{"fill", -1e30F}, {"causal", int64_t{1}}},
                      [](int64_t query, int64_t key) { return key > 30 || query == 99; }},
        AttentionCase{"small_fill",
                      20,
                      140,
                      1,
                      1,
                      {{"fill", -1.0F}},
                      [](int64_t /*query*/, int64_t key) { return key > 30; }},
        AttentionCase{"dropout",
                      99,
                      70,
                      2,
                      1,
                      {{"probability", 0.3F}, {"name", std::string("mask")}, {"causal", int64_t{1}}}}),
    [](const auto& test) { return test.param.name; });

}  // namespace

}  // namespace baton::test
