// The kernels that read weights as they are stored: products in integers and of one row, and the chunked
// loss.
#include "baton/engine/autodiff/autodiff.h"
#include "baton/engine/backends/cpu/cpu_backend.h"
#include "baton/engine/base/checksum.h"
#include "baton/engine/formats/file_values.h"
#include "baton/engine/formats/narrow_floats.h"
#include "baton/engine/formats/narrow_weights.h"
#include "baton/engine/losses/items.h"
#include "baton/engine/runtime/stage.h"
#include "baton/engine/samples/lengths.h"
#include "support/checks.h"

namespace baton::test {
namespace {

using UseWeight = std::function<Value(const Value& x, const Value& weight)>;

/// `y` and the gradient of `x`, for a frozen weight.
Graph graph_around(const UseWeight& use, const Shape& input, const Shape& weight) {
  Builder builder;
  const Value x = builder.input("x", {DType::f32, input});
  const Value y = use(x, builder.state("w", {DType::f32, weight}, Role::frozen));
  builder.output(OutputKind::result, "y", y);
  const Value gradient = builder.constant(random_floats(y.shape(), "gradient"));
  builder.cursor().pass = Pass::backward;
  builder.output(OutputKind::result, "dx", differentiate(builder, {{y, gradient + (y * 0)}}, {x})[0]);
  return builder.finish();
}

TensorMap results_with(Backend& backend, const Graph& graph, const Tensor& x, const Tensor& stored) {
  const TensorMap state = {{"w", widened_view(stored)}};
  Stage stage(backend, {.fetched = references_among(state)});
  stage.add_graph(graph);
  stage.restore("w", state.at("w"));
  TensorMap results;
  stage.run({}, {});
  for (const Pass pass : {Pass::forward, Pass::backward}) {
    for (const Produced& produced : stage.run({.pass = pass, .micro_batch = 0}, {{"x", x}}))
      results[produced.output.name] = produced.value.clone();
  }
  return results;
}

double relative_error(const Tensor& actual, const Tensor& expected) {
  double errors = 0;
  double squares = 0;
  for (int64_t i = 0; i < expected.elements(); ++i) {
    errors += std::pow(actual.at(i) - expected.at(i), 2);
    squares += std::pow(expected.at(i), 2);
  }
  return std::sqrt(errors / squares);
}

/// The same bits on each instruction set, with any threads, from memory and from a file; and near those of
/// plain products with the same weights.
TensorMap expect_one_result(const Graph& graph, const Tensor& x, const Tensor& stored, double within) {
  const Scratch scratch;
  write_tensors(scratch / "w", {stored});
  const Tensor in_file = refer_to(stored.type(), std::make_shared<FileValues>(scratch / "w"));
  const TensorMap first = results_with(*make_backend("cpu", 1), graph, x, stored.clone());
  for (int level = 0; level <= static_cast<int>(cpu::isa()); ++level) {
    const auto backend = cpu::make_cpu_backend(3 - (level % 2), static_cast<cpu::Isa>(level));
    EXPECT_TRUE(same_bits(results_with(*backend, graph, x, in_file), first)) << level;
  }
  for (const auto& [name, plain] : results_with(*make_backend("eigen", 1), graph, x, stored.clone()))
    EXPECT_LT(relative_error(first.at(name), plain), within) << name << " with " << to_string(stored.type());
  return first;
}

UseWeight product_with(bool is_transposed) {
  return
      [=](const Value& x, const Value& w) { return ops::matmul(x, is_transposed ? ops::swap_last(w) : w); };
}

TEST(IntegerProducts, HaveOneResultAtAnyWidthAndItIsPinned) {
  Checksum all;
  // Whole blocks, widths that are no multiple of a block, a long sum, and several bands of a file.
  for (const Shape& size : {Shape{13, 64, 96}, Shape{1, 96, 37}, Shape{5, 45, 7}, Shape{2, 2208, 1100}}) {
    for (const DType dtype : {DType::q8, DType::q4}) {
      for (const bool is_transposed : {true, false}) {
        const Shape weight = is_transposed ? Shape{size[2], size[1]} : Shape{size[1], size[2]};
        const Graph graph = multiply_row_by_row(multiply_in_integers(
            graph_around(product_with(is_transposed), {size[0], size[1]}, weight), {"w"}));
        for (const auto& entry : expect_one_result(graph, random_floats({size[0], size[1]}),
                                                   quantized_view(random_floats(weight, "w"), dtype), 0.012))
          all.add(entry.second);
      }
    }
  }
  EXPECT_EQ(all.text(), "8dd240b7308a0c57");
}

TEST(IntegerProducts, AnOutlierSpoilsOnlyItsBlockAndANanShows) {
  const Graph graph = multiply_in_integers(graph_around(product_with(true), {2, 96}, {8, 96}), {"w"});
  const Tensor weight = random_floats({8, 96}, "w");
  for (int64_t row = 0; row < 8; ++row)
    std::ranges::fill(weight.rows(row, 1).values<float>().first(32), 0.0F);
  const Tensor x = random_floats({2, 96});
  x.values<float>()[3] = 1e4;
  expect_one_result(graph, x, quantized_view(weight, DType::q8), 0.012);
  x.values<float>()[96 + 40] = NAN;
  const Tensor y = results_with(*make_backend("cpu", 1), graph, x, quantized_view(weight, DType::q8)).at("y");
  EXPECT_TRUE(std::isfinite(y.at(0)) && std::isnan(y.at(8)));
}

TEST(RowProducts, ReadEachTypeOfFloat) {
  for (const DType dtype : {DType::f32, DType::bf16, DType::f16}) {
    const Tensor weight = random_floats({50, 70}, "w");
    Tensor stored = weight;
    if (dtype != DType::f32) {
      stored = Tensor({dtype, weight.shape()});
      std::ranges::transform(weight.values<float>(), stored.values<std::uint16_t>().begin(),
                             dtype == DType::bf16 ? to_bf16 : to_fp16);
    }
    expect_one_result(multiply_row_by_row(graph_around(product_with(true), {1, 70}, {50, 70})),
                      random_floats({1, 70}), stored, 1e-6);
  }
}

TEST(ChunkedLoss, ReadsAQuantisedHeadAndSkipsRowsWithoutALabel) {
  const Tensor labels = random_labels({21}, 2500);
  for (const int64_t row : {0, 7, 8, 20}) labels.values<int64_t>()[row] = kNoLabel;
  const UseWeight loss = [&](const Value& x, const Value& w) {
    return x.builder().add("HeadLoss", {x, w, x.builder().constant(labels)}, {{"ignore", kNoLabel}})[0];
  };
  const Graph graph = graph_around(loss, {21, 64}, {2500, 64});
  const Tensor stored = quantized_view(random_floats({2500, 64}, "w"), DType::q8);
  expect_one_result(graph, random_floats({21, 64}), stored, 1e-5);
  const TensorMap results =
      expect_one_result(multiply_in_integers(graph, {"w"}), random_floats({21, 64}), stored, 0.03);
  EXPECT_EQ(results.at("y").at(7), 0);
  EXPECT_EQ(results.at("dx").at(int64_t{7} * 64), 0);
}

TEST(ChunkedLoss, NeverHoldsTheLogits) {
  constexpr int64_t kRows = 1024;
  constexpr int64_t kClasses = 49152;
  const UseWeight loss = [&](const Value& x, const Value& w) {
    return x.builder().add("HeadLoss", {x, w, x.builder().input("y", {DType::i64, {kRows}})},
                           {{"ignore", kNoLabel}})[0];
  };
  const auto backend = make_backend("cpu", 1);
  Stage stage(*backend, {.fetched = {{"w", 0}}});
  stage.add_graph(graph_around(loss, {kRows, 576}, {kClasses, 576}));
  EXPECT_LT(stage.arena_bytes(), kRows * kClasses * sizeof(float) / 8);
}

TEST(Buckets, FollowTheLongestRowOfABatch) {
  Ints lengths(90, 16);
  lengths.insert(lengths.end(), 9, 64);
  lengths.push_back(512);
  EXPECT_EQ(choose_buckets(lengths, 1, 4), (Ints{512, 64, 16}));
  EXPECT_EQ(choose_buckets(lengths, 32, 4), (Ints{512, 64}));
  EXPECT_EQ(choose_buckets(lengths, 1000, 4), (Ints{512}));
  EXPECT_EQ(rounded_lengths({1, 16, 17, 39}, 40), (Ints{16, 16, 32, 40}));
}

}  // namespace
}  // namespace baton::test
