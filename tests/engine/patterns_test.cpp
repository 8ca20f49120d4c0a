// The fused primitives are found in what exporters write, and compute what the plain operators do.
#include <algorithm>

#include "baton/engine/autodiff/autodiff.h"
#include "baton/engine/graph/primitive.h"
#include "baton/engine/model/lowering.h"
#include "baton/engine/onnx/import.h"
#include "baton/engine/primitives/ops.h"
#include "baton/engine/runtime/backend.h"
#include "support/checks.h"
#include "support/onnx_text.h"

namespace baton::test {
namespace {

struct Pattern {
  const char* name;
  /// Empty if nothing may be fused.
  const char* primitive;
  /// From x [2, 4, 6, 8], the weight w [8] and the constants below, to y. '@' marks a tensor within the
  /// pattern.
  std::string nodes;
};

void PrintTo(const Pattern& pattern, std::ostream* out) { *out << pattern.name; }

TensorMap pattern_constants() {
  TensorMap all = {{"w", random_floats({8}, "w")},
                   {"square", random_floats({8, 8}, "square")},
                   {"bias_row", random_floats({1, 8}, "bias_row")},
                   {"always", Tensor::integers({}, {1}).cast(DType::boolean)},
                   {"cos", random_floats({1, 1, 6, 8}, "cos")},
                   {"sin", random_floats({1, 1, 6, 8}, "sin")},
                   {"bias", random_floats({2, 1, 6, 6}, "bias")},
                   {"mask", random_labels({6, 6}, 2).cast(DType::boolean)}};
  for (const auto& [name, value] : std::map<std::string, float>{{"zero", 0},
                                                                {"half", 0.5},
                                                                {"one", 1},
                                                                {"two", 2},
                                                                {"three", 3},
                                                                {"root", 1.4142135F},
                                                                {"cubic", 0.044715F},
                                                                {"slope", 0.7978846F},
                                                                {"tiny", 1e-3F},
                                                                {"never", -1e9F}})
    all[name] = Tensor::floats({}, {value});
  for (const auto& [name, values] : std::map<std::string, Ints>{{"i0", {0}},
                                                                {"i1", {1}},
                                                                {"i2", {2}},
                                                                {"i3", {3}},
                                                                {"i4", {4}},
                                                                {"i8", {8}},
                                                                {"flat", {8, 6, 8}},
                                                                {"turned", {2, 4, 8, 6}},
                                                                {"whole", {2, 4, 6, 8}},
                                                                {"rows", {48, 8}},
                                                                {"steps_first", {6, 2, 4, 8}},
                                                                {"twice", {2, 2, 2, 6, 8}}})
    all[name] = Tensor::integers({std::ssize(values)}, values);
  return all;
}

class Patterns : public ::testing::TestWithParam<Pattern> {
 protected:
  /// With the result and all gradients as its outputs. `barrier` stands for '@'.
  Graph graph_with(const std::string& barrier) {
    std::string nodes = GetParam().nodes;
    return graph_of(nodes.replace(nodes.find('@'), 1, barrier));
  }

  Graph graph_of(const std::string& nodes, const Names& read_later = {}) {
    const std::string text = "g (float[2, 4, 6, 8] x) => (float[A, B, C, D] y) { " + nodes + " }";
    const Model model = import_onnx(scratch.write("m.onnx", onnx_bytes(text, pattern_constants()))).model;
    weights = model.state();
    Builder builder;
    Lowering lowering(builder, model, Mode::training);
    const Value x = builder.input("x", {DType::f32, {2, 4, 6, 8}});
    lowering.bind("x", x);
    lowering.run(read_later);
    const Value y = lowering.value("y");
    builder.output(OutputKind::result, "y", y);
    builder.output(OutputKind::result, "x",
                   differentiate(builder, {{y, builder.input("error", y.type())}}, {x})[0]);
    return builder.finish();
  }

  TensorMap results(const Graph& graph, const std::string& backend_name) const {
    const auto backend = make_backend(backend_name, 2);
    std::vector<Tensor> values;
    for (const TensorInfo& tensor : graph.tensors) {
      values.push_back(is_state(tensor.role) ? weights.at(tensor.name) : tensor.value);
      if (tensor.role == Role::input) values.back() = random_floats(tensor.type.shape, tensor.name);
    }
    for (const Node& node : graph.nodes) {
      std::vector<Tensor> inputs;
      for (const TensorId id : node.inputs) inputs.push_back(values[id]);
      const auto outputs =
          run_primitive(*backend, *node.primitive, node.attributes, inputs, {.micro_batch = {0, 0, 0, 2}});
      for (size_t i = 0; i < outputs.size(); ++i) values[node.outputs[i]] = outputs[i];
    }
    TensorMap all;
    for (const Output& output : graph.outputs) all[output.name] = values[output.tensor];
    return all;
  }

  static std::string fused_in(const Graph& graph) {
    const Names fused = {"Attention", "LayerNorm", "Rotary", "Gelu",
                         "GeluTanh",  "Silu",      "SwiGlu", "HardSwish"};
    const auto found = std::ranges::find_if(graph.nodes, [&](const Node& node) {
      return node.pass == Pass::forward && std::ranges::count(fused, node.primitive->name) > 0;
    });
    return found == graph.nodes.end() ? "" : std::string(found->primitive->name);
  }

  Scratch scratch;
  TensorMap weights;
};

TEST_P(Patterns, AreFusedAndGiveThePlainResultsAndGradients) {
  // Two negations change no value, and no pattern looks through them.
  const Graph plain = graph_with("negated = Neg(inner)  seen = Neg(negated)");
  const Graph fused = graph_with("seen = Identity(inner)");
  EXPECT_EQ(fused_in(plain), "");
  EXPECT_EQ(fused_in(fused), GetParam().primitive);
  for (const std::string& backend : tested_backends())
    EXPECT_TRUE(is_close(results(fused, backend), results(plain, "eigen"), 2e-5)) << backend;
}

const std::string kRoot =
    "s = Pow(c, two)  m = ReduceMean<axes = [-1]>(s)  e = Add(m, tiny)  inner = Sqrt(e)  @  ";
const std::string kHalves = "a = Slice(x, i0, i4, i3)  b = Slice(x, i4, i8, i3)  n = Neg(b)  ";
const std::string kTurned = "  @  p = Mul(x, cos)  q = Mul(seen, sin)  y = Add(p, q)";
const std::string kKeys = "k = Sin(x)  v = Cos(x)  kt = Transpose<perm = [0, 1, 3, 2]>(k)  ";

INSTANTIATE_TEST_SUITE_P(
    Fusion, Patterns,
    ::testing::Values(
        Pattern{"gelu", "Gelu",
                "d = Div(x, root)  inner = Erf(d)  @  a = Add(seen, one)  m = Mul(x, a)  y = Mul(m, half)"},
        Pattern{"gelu_with_another_slope", "",
                "d = Div(x, two)  inner = Erf(d)  @  a = Add(seen, one)  m = Mul(x, a)  y = Mul(m, half)"},
        Pattern{"gelu_by_tanh", "GeluTanh",
                "h = Mul(x, half)  p = Pow(x, three)  c = Mul(p, cubic)  s = Add(x, c)  t = Mul(s, slope)  "
                "inner = Tanh(t)  @  a = Add(seen, one)  y = Mul(h, a)"},
        Pattern{"silu", "Silu", "inner = Sigmoid(x)  @  y = Mul(x, seen)"},
        Pattern{"swiglu", "SwiGlu", "inner = Sigmoid(x)  @  g = Mul(x, seen)  u = Mul(x, w)  y = Mul(g, u)"},
        Pattern{"hard_swish", "HardSwish",
                "z = Mul(x, w)  inner = HardSigmoid<alpha = 0.16666667>(z)  @  y = Mul(z, seen)"},
        Pattern{"rms", "LayerNorm",
                "c = Identity(x)  " + kRoot + "r = Div(one, seen)  n = Mul(c, r)  y = Mul(w, n)"},
        Pattern{
            "layer_norm", "LayerNorm",
            "u = ReduceMean<axes = [-1]>(x)  c = Sub(x, u)  " + kRoot + "n = Div(c, seen)  y = Mul(n, w)"},
        Pattern{"rms_over_other_axes", "",
                "s = Pow(x, two)  m = ReduceMean<axes = [2, 3]>(s)  e = Add(m, tiny)  inner = Sqrt(e)  @  n "
                "= Div(x, seen)  y = Mul(n, w)"},
        Pattern{"rotary", "Rotary", kHalves + "inner = Concat<axis = -1>(n, a)" + kTurned},
        Pattern{"rotary_the_other_way", "", kHalves + "inner = Concat<axis = -1>(a, n)" + kTurned},
        Pattern{"attention", "Attention",
                kKeys + "s = MatMul(x, kt)  d = Div(s, three)  b = Add(d, bias)  inner = Softmax(b)  @  y = "
                        "MatMul(seen, v)"},
        Pattern{"attention_scaled_twice_and_guarded", "Attention",
                "k = Sin(x)  f = Reshape(k, flat)  t = Transpose<perm = [0, 2, 1]>(f)  kt = Reshape(t, "
                "turned)  q = Mul(x, half)  "
                "ks = Mul(kt, half)  s = MatMul(q, ks)  inner = Softmax(s)  @  lost = IsNaN(seen)  p = "
                "Where(lost, zero, seen)  y = MatMul(p, x)"},
        Pattern{"attention_with_masked_fill_and_dropout", "Attention",
                kKeys + "s = MatMul(x, kt)  m = Where(mask, never, s)  inner = Softmax(m)  @  p = "
                        "Dropout(seen, half)  y = MatMul(p, v)"},
        Pattern{"attention_with_shared_heads", "Attention",
                "few = Slice(x, i0, i2, i1)  u = Unsqueeze(few, i2)  e = Expand(u, twice)  k = Reshape(e, "
                "whole)  "
                "kt = Transpose<perm = [0, 1, 3, 2]>(k)  s = MatMul(x, kt)  inner = Softmax(s)  @  y = "
                "MatMul(seen, k)"},
        Pattern{"attention_without_heads", "Attention",
                "q = Reshape(x, flat)  k = Sin(q)  kt = Transpose<perm = [0, 2, 1]>(k)  s = MatMul(q, kt)  "
                "inner = Softmax(s)  @  "
                "o = MatMul(seen, q)  y = Reshape(o, whole)"},
        Pattern{"attention_over_the_queries", "",
                kKeys + "s = MatMul(x, kt)  inner = Softmax<axis = 2>(s)  @  y = MatMul(seen, v)"}),
    [](const auto& test) { return test.param.name; });

TEST(Bf16, TheAnglesOfRotaryPositionsKeepAllTheirBits) {
  Builder builder;
  builder.cursor().precision = Precision::bf16;
  const auto is_rounded = [&](int64_t depth) {
    const Value product = ops::matmul(builder.input("a", {DType::f32, {4, depth}}),
                                      builder.input("b", {DType::f32, {depth, 300}}));
    return product.made_by("MatMul")->attributes.flag(kBf16);
  };
  EXPECT_FALSE(is_rounded(1));
  EXPECT_TRUE(is_rounded(2));
}

/// A transformer's last layers, of which `ending` reads one token of six.
class UnreadRows : public Patterns {
 protected:
  Graph graph_ending_in(const std::string& ending, const Names& read_later = {}) {
    return graph_of(
        "a = MatMul(x, square)  b = Add(a, x)  c = LayerNormalization(b, w)  d = MatMul(c, square)  "
        "e = Add(d, bias_row)  f = Tanh(e)  g = Dropout(f, half, always)  h = Add(g, c)  i = Mul(h, w)  " +
            ending,
        read_later);
  }

  static double product_operations(const Graph& graph) {
    double count = 0;
    for (const Node& node : graph.nodes)
      count += node.primitive->name == "MatMul" ? operation_count(graph, node) : 0;
    return count;
  }
};

TEST_F(UnreadRows, AreNotComputedAndChangeNoResult) {
  // Rows are not followed through a Concat.
  const Graph whole = graph_ending_in("j = Concat<axis = 2>(i, i)  y = Slice(j, i3, i4, i2)");
  for (const char* ending : {"y = Slice(i, i3, i4, i2)", "y = Gather<axis = 2>(i, i3)"}) {
    const Graph lean = graph_ending_in(ending);
    EXPECT_EQ(6 * product_operations(lean), product_operations(whole)) << ending;
    const TensorMap found = results(lean, "cpu");
    const TensorMap wanted = results(whole, "cpu");
    EXPECT_TRUE(same_bits({{"y", found.at("y")}}, {{"y", wanted.at("y")}}));
    EXPECT_TRUE(is_close(found, wanted, 1e-5));
  }
}

TEST_F(UnreadRows, LeaveEachProductAtItsOperatorsPosition) {
  std::set<int> positions;
  for (const Node& node : graph_ending_in("y = Slice(i, i3, i4, i2)").nodes) {
    if (node.primitive->name == "MatMul") positions.insert(node.position);
  }
  EXPECT_EQ(positions, (std::set{0, 3}));
}

TEST_F(UnreadRows, AreComputedOnceIfAnotherOperatorReadsThem) {
  const Graph two = graph_ending_in("p = Slice(i, i3, i4, i2)  q = Slice(i, i1, i2, i2)  y = Add(p, q)");
  EXPECT_EQ(product_operations(two), product_operations(graph_ending_in("y = Identity(i)")));
}

TEST_F(UnreadRows, EndAtATensorThatAnotherOperatorOrTheCallerReads) {
  // The first product is whole, and the second takes one row of six.
  const double wanted = product_operations(graph_ending_in("y = Identity(i)")) / 12 * 7;
  const std::string slice = "p = Slice(i, i3, i4, i2)  ";
  EXPECT_EQ(product_operations(graph_ending_in(slice + "y = Add(p, c)")), wanted);
  EXPECT_EQ(product_operations(graph_ending_in(slice + "y = Identity(p)", {"c"})), wanted);
}

TEST_F(UnreadRows, DoNotFollowAResidualStreamThatIsMixedAcrossRows) {
  const std::string block = "m = ReduceMean<axes = [2]>(i)  r = Add(i, m)  s = MatMul(r, square)  ";
  const double each = product_operations(graph_ending_in("y = Identity(i)")) / 2;
  EXPECT_EQ(product_operations(graph_ending_in(block + "y = Slice(s, i3, i4, i2)")), (2 * each) + (each / 6));
  const std::string mixed = "m = Softmax<axis = 2>(i)  r = Add(i, m)  s = MatMul(r, square)  ";
  const Graph lean = graph_ending_in(mixed + "y = Slice(s, i3, i4, i2)");
  EXPECT_EQ(product_operations(lean), (2 * each) + (each / 6));
  const Graph whole = graph_ending_in(mixed + "j = Concat<axis = 2>(s, s)  y = Slice(j, i3, i4, i2)");
  EXPECT_TRUE(is_close(results(lean, "cpu"), results(whole, "cpu"), 1e-5));
}

TEST_F(UnreadRows, EndAtAnOperandThatDiffersFromRowToRow) {
  const Graph lean = graph_ending_in("j = Mul(i, cos)  y = Slice(j, i3, i4, i2)");
  const Graph whole =
      graph_ending_in("j = Mul(i, cos)  k = Concat<axis = 2>(j, j)  y = Slice(k, i3, i4, i2)");
  EXPECT_TRUE(is_close(results(lean, "cpu"), results(whole, "cpu"), 1e-5));
}

class ReorderedRows : public Patterns {};

// As PyTorch exports MultiheadAttention's first layer, and its last. Rows are not followed through a Concat.
TEST_F(ReorderedRows, GoThroughADenseLayerWithoutBeingMoved) {
  const std::string there = "t = Transpose<perm = [2, 0, 1, 3]>(x)  ";
  const std::string back = "  y = Transpose<perm = [1, 2, 0, 3]>(z)";
  const std::string barrier = "c = Concat<axis = 3>(t, x_again)  r = Slice(c, i0, i8, i3)  ";
  const auto transposes = [](const Graph& graph) {
    // That of the bias moves nothing.
    return std::ranges::count_if(graph.nodes, [&](const Node& node) {
      return node.primitive->name == "Transpose" && graph.type(node.outputs[0]).elements() > 8;
    });
  };
  for (const char* layer :
       {"m = MatMul(r, square)  z = Add(m, w)",
        "f = Reshape(r, rows)  g = Gemm<transB = 1>(f, square, w)  z = Reshape(g, steps_first)"}) {
    const Graph lean = graph_of(there + "r = Identity(t)  " + layer + back);
    const Graph moved = graph_of(there + "x_again = Reshape(x, steps_first)  " + barrier + layer + back);
    EXPECT_EQ(transposes(lean), 0) << layer;
    EXPECT_GT(transposes(moved), 0) << layer;
    const TensorMap found = results(lean, "cpu");
    const TensorMap wanted = results(moved, "cpu");
    EXPECT_TRUE(same_bits({{"y", found.at("y")}}, {{"y", wanted.at("y")}})) << layer;
    // The weights' gradients sum the rows in another order.
    EXPECT_TRUE(is_close(found, wanted, 1e-5)) << layer;
  }
}

TEST(Layout, DropoutRunsWhereTheSamplesComeFirst) {
  // Three samples of five steps: as a recurrent layer gives them, and as it takes them.
  for (const Shape& stored : {Shape{5, 3, 4}, Shape{3, 5, 4}}) {
    Builder builder(split_batch(3, 1));
    const Value swapped = ops::transpose(builder.input("x", {DType::f32, stored}), {1, 0, 2});
    const Value dropped = ops::as_transposed(ops::dropout(swapped, 0.5, "mask")).source;
    EXPECT_NE(dropped.made_by("Dropout"), nullptr);
    EXPECT_EQ(dropped.shape(), (Shape{3, 5, 4}));
  }
}

TEST(Layout, AReshapeOfATransposeGivesThePlainValuesWhateverItIsFoldedTo) {
  const Tensor x = random_floats({2, 1, 6, 4});
  const auto backend = make_backend("cpu", 1);
  Ints order = {0, 1, 2, 3};
  do {
    const Tensor turned =
        run_primitive(*backend, find_primitive("Transpose"), {{"order", order}}, {x}, {})[0];
    for (const Shape& shape :
         std::vector<Shape>{{48}, {2, 24}, {12, 1, 4}, {1, 2, 2, 2, 6}, {4, 3, 2, 2}, {6, 8, 1}, {2, 4, 6}}) {
      Builder builder;
      const Value source = builder.input("x", x.type());
      builder.output(OutputKind::result, "y", ops::reshape(ops::transpose(source, order), shape));
      Tensor value = x;
      const Graph graph = builder.finish();
      for (const Node& node : graph.nodes)
        value = run_primitive(*backend, *node.primitive, node.attributes, {value}, {})[0];
      EXPECT_TRUE(same_bits({{"y", value}}, {{"y", turned.reshaped(shape)}}))
          << to_string(order) << to_string(shape);
    }
  } while (std::ranges::next_permutation(order).found);
}

}  // namespace
}  // namespace baton::test
