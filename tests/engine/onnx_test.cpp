// Importing and exporting ONNX files.
#include "baton/engine/model/fine_tuning.h"
#include "baton/engine/onnx/export.h"
#include "baton/engine/onnx/import.h"
#include "baton/engine/runtime/module.h"
#include "support/checks.h"
#include "support/onnx_text.h"

namespace baton::test {
namespace {

const std::string kLinear = "g (float[N, 3] x) => (float[N, 2] y) { y = MatMul(x, w) }";

class Onnx : public ::testing::Test {
 protected:
  Model load(const std::string& text, const TensorMap& weights = {}, int opset = 17) {
    return import_onnx(scratch.write("m.onnx", onnx_bytes(text, weights, opset))).model;
  }
  std::string error_for(const std::string& bytes) {
    return error_of([&] { import_onnx(scratch.write("m.onnx", bytes)); });
  }
  static Tensor run(const Model& model, const Tensor& x) {
    return Module(model).forward({{model.inputs[0], x}}, Mode::evaluation).at(model.outputs[0]);
  }

  Scratch scratch;
};

TEST_F(Onnx, ShapeArithmeticIntegersAndScalarsFold) {
  const Model model = load(R"(g (float[N, 2, 3] x) => (int64[N, 6] y) {
    shape = Shape(x)  batch = Gather(shape, zero)  rows = Unsqueeze(batch, axes)  sizes = Concat<axis = 0>(rows, rest)
    flat = Reshape(x, sizes)  whole = Cast<to = 6>(flat)  y = Mul(whole, batch) })",
                           {{"zero", Tensor::integers({}, {0})},
                            {"axes", Tensor::integers({1}, {0})},
                            {"rest", Tensor::integers({1}, {-1})}});
  EXPECT_TRUE(model.state().empty());
  EXPECT_TRUE(is_close(run(model, Tensor::floats({2, 2, 3}, {1.9F, -1.9F, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11})),
                       Tensor::integers({2, 6}, {2, -2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22}), 0));
}

TEST_F(Onnx, OnlyParametersAreTrained) {
  const Tensor vector = Tensor::floats({2}, {1, 2});
  const Model model = load(R"(g (float[N, 2] x) => (float[N, 2] y) {
    centred = Sub(x, mean)  scaled = Mul(centred, half)  shifted = Add(scaled, val_3)  product = MatMul(shifted, val_4)
    normal = BatchNormalization(product, scale, bias, running, variance)  y = Pow(normal, powers) })",
                           {{"mean", vector},
                            {"half", Tensor::floats({}, {0.5})},
                            {"val_3", vector},
                            {"val_4", random_floats({2, 2})},
                            {"scale", vector},
                            {"bias", vector},
                            {"running", vector},
                            {"variance", vector},
                            {"powers", vector},
                            {"unread", vector}});
  std::map<std::string, Role> roles;
  for (const auto& [name, weight] : model.weights) roles[name] = weight.role;
  EXPECT_EQ(roles, (std::map<std::string, Role>{{"mean", Role::frozen},
                                                {"half", Role::constant},
                                                {"val_3", Role::constant},
                                                {"val_4", Role::parameter},
                                                {"scale", Role::parameter},
                                                {"bias", Role::parameter},
                                                {"running", Role::statistic},
                                                {"variance", Role::statistic},
                                                {"powers", Role::constant}}));
}

TEST_F(Onnx, StatisticsThatAnExportMergedAreKeptApart) {
  const Tensor ones = Tensor::floats({2}, {1, 1});
  const Model model = load(R"(g (float[N, 2] x) => (float[N, 2] y) {
    second_var = Identity(scale)  a = BatchNormalization(x, scale, bias, bias, scale)  y = BatchNormalization(a, scale, bias, bias, second_var) })",
                           {{"scale", ones}, {"bias", ones}});
  EXPECT_EQ(keys_of(model.state()),
            (Names{"a.running_mean", "a.running_var", "bias", "scale", "second_var", "y.running_mean"}));
  EXPECT_EQ(model.parameter_count(), 4);
}

TEST_F(Onnx, AnInstanceNormWithRunningStatisticsIsWarnedOfAndTheyAreNotTrained) {
  const Tensor vector = Tensor::floats({2}, {1, 2});
  const ImportedModel imported =
      import_onnx(scratch.write("m.onnx", onnx_bytes(R"(g (float[N, 2] x) => (float[N, 2] y) {
    mean = Tile(running_mean, once)  variance = Tile(running_var, once)
    y = BatchNormalization(x, scale, bias, mean, variance) })",
                                                     {{"scale", vector},
                                                      {"bias", vector},
                                                      {"running_mean", vector},
                                                      {"running_var", vector},
                                                      {"once", Tensor::integers({1}, {1})}})));
  ASSERT_FALSE(imported.warnings.empty());
  EXPECT_THAT(imported.warnings[0].message, HasSubstr("track_running_stats=False"));
  EXPECT_EQ(imported.guessed_buffers, (Names{"running_mean", "running_var"}));
}

TEST_F(Onnx, AGruFromPyTorchThatIsNotPyTorchsIsWarnedOf) {
  const auto is_warned_of = [&](int linear_before_reset, const std::string& producer) {
    const std::string text = fmt::format(
        "g (float[N, 1, 2] x) => (float[N, 1, 1, 3] y) {{ y = GRU<hidden_size = 3, layout = 1, "
        "linear_before_reset = {}>(x, w, r) }}",
        linear_before_reset);
    // A message may be continued, here by its second field.
    const std::string bytes =
        onnx_bytes(text, {{"w", random_floats({1, 9, 2})}, {"r", random_floats({1, 9, 3})}}) + "\x12" +
        static_cast<char>(producer.size()) + producer;
    return std::ranges::any_of(import_onnx(scratch.write("m.onnx", bytes)).warnings, [](const auto& warning) {
      return warning.message.find("linear_before_reset") != std::string::npos;
    });
  };
  EXPECT_TRUE(is_warned_of(0, "pytorch"));
  EXPECT_FALSE(is_warned_of(1, "pytorch"));
  EXPECT_FALSE(is_warned_of(0, "tf2onnx"));
}

TEST_F(Onnx, AConstantThatNoMessageCouldHoldTravelsAsAFrozenWeight) {
  const auto role_of_constant = [&](int64_t values) {
    return load("g (float[N, 1] x) => (float[N, 1] y) { m = ReduceMax(val_1)  y = Add(x, m) }",
                {{"val_1", Tensor::zeros({DType::f32, {values}})}})
        .weights.at("val_1")
        .role;
  };
  EXPECT_EQ(role_of_constant(1 << 10), Role::constant);
  EXPECT_EQ(role_of_constant(1 << 27), Role::frozen);
}

TEST_F(Onnx, AFixedBatchSizeIsFreed) {
  for (const int64_t batch : {1, 2, 4}) {
    const auto sizes = [](const Ints& values) { return Tensor::integers({std::ssize(values)}, values); };
    const Tensor token = Tensor::floats({batch, 1, 4}, std::vector<float>(batch * 4, 0.5));
    const Model fixed = load(fmt::format(R"(g (float[{0}, 3, 4] x) => (float[{0}, 16] y) {{
      joined = Concat<axis = 1>(token, x)  steps = Transpose<perm = [1, 0, 2]>(joined)  rows = Reshape(steps, as_rows)
      mixed = Gemm(rows, w)  heads = Reshape(mixed, as_heads)  first = Transpose<perm = [1, 0, 2]>(heads)
      soft = Softmax<axis = 1>(first)  y = Reshape(soft, flat) }})",
                                         batch),
                             {{"token", token},
                              {"w", random_floats({4, 4})},
                              {"as_rows", sizes({4 * batch, 4})},
                              {"as_heads", sizes({4, 2 * batch, 2})},
                              {"flat", sizes({batch, -1})}});
    Model free = fixed;
    free_batch_size(free, {{"x", {DType::f32, {7, 3, 4}}}});
    const Tensor x = random_floats({12, 3, 4});
    const Tensor all = run(free, x);
    for (int64_t first = 0; first < 12; first += batch)
      EXPECT_TRUE(is_close(all.rows(first, batch), run(fixed, x.rows(first, batch)), 1e-6)) << batch;
    EXPECT_EQ(free.layers.back().end, std::ssize(free.operations));
  }
}

TEST_F(Onnx, IndicesThatCountTheSamplesFollowTheBatch) {
  Model model = load("g (float[1, 3] x) => (float[1, 2] y) { y = GatherND(x, places) }",
                     {{"places", Tensor::integers({1, 2, 2}, {0, 2, 0, 0})}});
  free_batch_size(model, {{"x", {DType::f32, {5, 3}}}});
  EXPECT_TRUE(is_close(run(model, Tensor::floats({2, 3}, {1, 2, 3, 4, 5, 6})),
                       Tensor::floats({2, 2}, {3, 1, 6, 4}), 0));
}

TEST_F(Onnx, ASamplesOwnNumberIsNeverRepeatedForTheOthers) {
  for (const int64_t batch : {1, 2}) {
    Model model = load(fmt::format(R"(g (float[{0}, 3] x, int64[{0}, 1] at) => (float[{0}] y) {{
      places = Concat<axis = 1>(rows, at)  y = GatherND(x, places) }})",
                                   batch),
                       {{"rows", Tensor::integers({batch, 1}, batch == 1 ? Ints{0} : Ints{0, 1})}});
    EXPECT_THAT(error_of([&] {
                  free_batch_size(model, {{"x", {DType::f32, {5, 3}}}, {"at", {DType::i64, {5, 1}}}});
                }),
                HasSubstr("dynamic_axes"));
  }
}

TEST_F(Onnx, ASqueezeWithoutAxesKeepsABatchOfOne) {
  Model model =
      load("g (float[N, 3, 1] x) => (float[N, 2] y) { flat = Squeeze(x)  y = Gemm(flat, val_head) }",
           {{"val_head", random_floats({3, 2})}});
  free_batch_size(model, {{"x", {DType::f32, {5, 3, 1}}}});
  EXPECT_EQ(run(model, random_floats({1, 3, 1})).shape(), (Shape{1, 2}));
}

TEST_F(Onnx, AModelThatMixesItsSamplesIsNotFreed) {
  Model model =
      load("g (float[2, 3] x) => (float[2, 3] y) { y = MatMul(w, x) }", {{"w", random_floats({2, 2})}});
  EXPECT_THAT(error_of([&] {
                free_batch_size(model, {{"x", {DType::f32, {5, 3}}}});
              }),
              AllOf(HasSubstr("fixed to batches of 2"), HasSubstr("dynamic_shapes")));
}

TEST_F(Onnx, EverythingUnsupportedIsListedAtOnce) {
  const std::string bytes = onnx_bytes(
      "g (float[N] x, string[N] s) => (float[N] y, string[N] t) { a = Relu(x) b = NonZero(a) c = Det(b) y = "
      "Det(c) t = Identity(s) }");
  EXPECT_THAT(error_for(bytes),
              AllOf(HasSubstr("error[unsupported]"), HasSubstr("operator NonZero, in 'b'"),
                    HasSubstr("operator Det, in 'c', 'y'"), HasSubstr("type string, of 's'")));
  EXPECT_EQ(import_onnx(scratch / "m.onnx", "a").model.inputs, Names{"x"})
      << "what follows the end is not needed";
}

TEST_F(Onnx, BadFilesNameTheirFault) {
  const std::string sound = onnx_bytes(kLinear, {{"w", random_floats({3, 2})}});
  for (size_t length = 0; length < sound.size(); ++length)
    EXPECT_THAT(error_for(sound.substr(0, length)), HasSubstr("truncated")) << length;
  EXPECT_THAT(error_for(onnx_bytes("g (float[N] x) => (float[N] y) { a = Add(x, y) y = Relu(a) }")),
              HasSubstr("a cycle through node"));
  EXPECT_THAT(error_for(onnx_bytes("g (float[N] x) => (float[N] y) { y = Relu(x) y = Tanh(x) }")),
              HasSubstr("'y' twice"));
  EXPECT_THAT(error_for(onnx_bytes(kLinear)), HasSubstr("nothing defines the tensor 'w'"));
  EXPECT_THAT(error_for(onnx_bytes("g (float[N, 2000000000, 2000000000] x) => (float[N] y) { y = Relu(x) }")),
              AllOf(HasSubstr("error[limit]"), HasSubstr("input 'x'")));
  EXPECT_THAT(error_for(onnx_bytes(kLinear, {}, 27)), AllOf(HasSubstr("opset 27"), HasSubstr("opset 26")));
  EXPECT_THAT(error_for("PK\3\4 a zip archive"), HasSubstr("torch.save"));
}

TEST_F(Onnx, ExternalDataIsReadOnlyFromTheModelsFolder) {
  const Tensor w = random_floats({3, 2});
  const std::string model = onnx_bytes(kLinear, {{"w", w}});
  const std::string data = "skip" + std::string(reinterpret_cast<const char*>(w.data()), w.bytes().size());
  std::filesystem::create_directory(scratch / "parts");
  scratch.write("parts/w.bin", data);
  EXPECT_TRUE(same_bits(
      import_onnx(scratch.write("m.onnx", with_external_data(model, "w", "parts/w.bin", "4"))).model.state(),
      {{"w", w}}));

  const Scratch other;
  const std::filesystem::path outside = other.write("w.bin", data);
  std::filesystem::create_symlink(outside, scratch / "soft");
  std::filesystem::create_directory_symlink(other.path(), scratch / "folder");
  std::filesystem::create_hard_link(outside, scratch / "hard");
  for (const std::string& location : Names{outside, std::filesystem::relative(outside, scratch.path()),
                                           "soft", "folder/w.bin", "hard", ""}) {
    EXPECT_THAT(error_for(with_external_data(model, "w", location)), HasSubstr("leaves the model's folder"))
        << location;
  }
  EXPECT_THAT(error_for(with_external_data(model, "w", "absent.bin")), HasSubstr("absent.bin is missing"));
  EXPECT_THAT(error_for(with_external_data(model, "w", "parts/w.bin", "5")), HasSubstr("is truncated"));
  EXPECT_THAT(error_for(with_external_data(model, "w", "parts/w.bin", "-1")), HasSubstr("not a number"));
}

TEST_F(Onnx, AnExportReadsBackWithItsWeightsInsideOrOutside) {
  const Model model =
      load("g (float[N, 3] x) => (float[N, 2] y) { p = MatMul(x, w) c = Clip<min = 0.25>(p) y = Softmax(c) }",
           {{"w", random_floats({3, 2})}}, 10);
  const Tensor x = random_floats({5, 3});
  for (const size_t most_inline_bytes : {1000, 0}) {
    export_onnx(model, {{"x", x.type()}}, scratch / "out.onnx", {}, most_inline_bytes);
    EXPECT_EQ(std::filesystem::exists(scratch / "out.onnx.data"), most_inline_bytes == 0);
    const Model back = import_onnx(scratch / "out.onnx").model;
    EXPECT_TRUE(same_bits(back.state(), model.state()));
    EXPECT_TRUE(is_close(run(back, x), run(model, x), 0));
  }
}

TEST_F(Onnx, AdaptersEqualTheirMergedWeightsInEveryLayout) {
  Model model = load(R"(g (float[N, 2, 3] x) => (float[N, 2] y) {
    map = Conv<pads = [1, 1]>(x, conv)  turned = Transpose(linear)  a = MatMul(map, turned)  b = MatMul(a, plain)  flat = Flatten(b)
    c = Gemm<transB = 1, alpha = 0.5>(flat, gemm)  y = Gemm(c, last) })",
                     {{"conv", random_floats({4, 2, 3})},
                      {"linear", random_floats({5, 3})},
                      {"plain", random_floats({5, 2})},
                      {"gemm", random_floats({3, 8})},
                      {"last", random_floats({3, 2})}});
  const Tensor x = random_floats({3, 2, 3});
  const Tensor before = run(model, x);
  const Names names = keys_of(model.state());
  Setting lora = yaml("{rank: 2, alpha: 6, targets: '*'}");
  add_adapters(model, lora, {names.begin(), names.end()}, 1);
  EXPECT_TRUE(is_close(run(model, x), before, 0));
  ASSERT_EQ(model.result().size(), 10U);
  for (const auto& [name, value] : model.result())
    model.weights[name].value = random_floats(value.shape(), name);
  const Tensor adapted = run(model, x);
  EXPECT_FALSE(is_close(adapted, before, 0.1));
  merge_adapters(model);
  EXPECT_EQ(keys_of(model.state()), names);
  EXPECT_TRUE(is_close(run(model, x), adapted, 1e-4));
}

TEST(Attention, AMaskedStepHasNoEffect) {
  Setting layers = yaml("[{type: transformer, heads: 2, hidden: 8, mask: keep}, {type: select, index: 0}]");
  const Tensor x = random_floats({1, 3, 4});
  const Tensor keep = Tensor::integers({1, 3}, {1, 1, 0});
  const Model model = build_model(layers, {{{"input", x.type()}, {"keep", keep.type()}}});
  Module module(model);
  const Tensor shortened = x.reshaped({3, 4}).rows(0, 2).reshaped({1, 2, 4});
  EXPECT_TRUE(is_close(
      module.forward({{"input", x}, {"keep", keep}}, Mode::evaluation),
      module.forward({{"input", shortened}, {"keep", Tensor::integers({1, 2}, {1, 1})}}, Mode::evaluation),
      1e-6));
}

}  // namespace

}  // namespace baton::test
