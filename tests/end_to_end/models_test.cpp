// Users' own models through the real binaries: import, fine-tuning, export, eval and predict.
#include "baton/engine/data/arrays/array_file.h"
#include "baton/engine/formats/safetensors.h"
#include "baton/engine/onnx/import.h"
#include "support/onnx_text.h"
#include "support/workbench.h"

namespace baton::test {
namespace {

using ::testing::ContainsRegex;

const std::string kImported = R"(data: {train: &all {arrays: {input: x.npy, label: y.npy}}, test: *all}
models: {net: {onnx: m.onnx}}
train: {epochs: 2, batch_size: 16, micro_batches: 2, optimizer: {type: adam, lr: 0.01}}
)";

class Imported : public ::testing::Test {
 protected:
  /// Fixed to batches of 1, with a skip connection and a weight that is used twice.
  Imported() {
    const Tensor ones = Tensor::floats({4}, {1, 1, 1, 1});
    initial = {{"conv", random_floats({4, 2, 3, 3})},
               {"scale", ones},
               {"shift", ones},
               {"running", ones},
               {"variance", ones},
               {"twice", random_floats({4, 4})},
               {"fc", random_floats({5, 4})}};
    TensorMap all = initial;
    all["flat_shape"] = Tensor::integers({2}, {1, -1});
    bench.write("m.onnx", onnx_bytes(R"(g (float[1, 2, 8, 8] pixels) => (float[1, 5] scores) {
      map = Conv(pixels, conv)  normal = BatchNormalization(map, scale, shift, running, variance)  active = Relu(normal)
      pooled = GlobalAveragePool(active)  flat = Reshape(pooled, flat_shape)  once = MatMul(flat, twice)  thin = Dropout(once)
      again = MatMul(thin, twice)  features = Add(again, flat)  scores = Gemm<transB = 1>(features, fc) })",
                                     all));
  }

  Tensor predict(const std::string& source, const std::string& input = "x.npy", const Names& more = {}) {
    Names arguments = {"predict", bench / source, "--input", bench / input, "--output", bench / "p.npy"};
    arguments.insert(arguments.end(), more.begin(), more.end());
    const auto result = bench.baton(arguments);
    if (result.status != 0) throw std::runtime_error(result.output);
    return read_array(bench / "p.npy").values;
  }

  void export_run(const std::string& run) {
    const auto result = bench.baton({"export", bench / run, "--output", bench / "out.onnx"});
    ASSERT_EQ(result.status, 0) << result.output;
  }

  Names changed(const TensorMap& trained) {
    Names names = keys_of(trained);
    std::erase_if(names, [&](const std::string& name) {
      return initial.contains(name) && is_close(trained.at(name), initial.at(name), 0);
    });
    return names;
  }

  Workbench bench;
  TensorMap initial;
};

TEST_F(Imported, ACutAfterEveryNodeGivesTheSameBits) {
  const TensorMap unsplit = bench.train(kImported, "unsplit");
  EXPECT_EQ(changed(unsplit), keys_of(initial));
  std::string split = kImported + "devices: {a: , b: , c: }\nplacement:\n";
  int index = 0;
  for (const char* node :
       {"map", "normal", "active", "pooled", "flat", "once", "thin", "again", "features", "scores"})
    split += fmt::format("  - {{device: {}, until: {}}}\n", "abc"[index++ % 3], node);
  EXPECT_TRUE(same_bits(bench.train(split, "split"), unsplit));
}

TEST_F(Imported, ANewHeadTrainsOnAFrozenBodyThatNeedsNoBackwardPass) {
  const Names settings = {
      "--set",
      "models.net={onnx: m.onnx, until: features, frozen: true, layers: [{type: dense, units: 7, name: fc}]}",
      "--set",
      "devices={a: , b: }",
      "--set",
      "placement=[{device: a, until: features}, {device: b}]"};
  EXPECT_EQ(changed(bench.train(kImported, "run", settings)), (Names{"fc.bias", "fc.weight"}));
  EXPECT_THAT(
      bench.baton({"check", bench / "run/experiment.yaml"}).output,
      AllOf(HasSubstr("35 parameters to train and 104 frozen"), ::testing::Not(HasSubstr("external error"))));
  EXPECT_EQ(predict("run").shape(), (Shape{43, 7}));
}

TEST_F(Imported, FrozenPatternsSelectAndExclude) {
  EXPECT_EQ(changed(bench.train(kImported, "some", {"--set", "models.net.frozen=[s*, conv, '!shift']"})),
            (Names{"fc", "shift", "twice"}))
      << "a frozen scale keeps its statistics";
  EXPECT_EQ(changed(bench.train(kImported, "most", {"--set", "models.net.frozen=['!fc']"})), Names{"fc"});
}

TEST_F(Imported, LoraStoresOnlyAdaptersAndMergesThemOnExport) {
  const TensorMap trained =
      bench.train(kImported, "run",
                  {"--set", "models.net.lora={rank: 2, targets: [twice, conv]}", "--set",
                   "devices={a: , b: }", "--set", "placement=[{device: a, until: once}, {device: b}]"});
  EXPECT_EQ(keys_of(trained), (Names{"conv.lora_A.weight", "conv.lora_B.weight", "twice.lora_A.weight",
                                     "twice.lora_B.weight"}));
  EXPECT_EQ(
      changed(bench.train(kImported, "head",
                          {"--set", "models.net={onnx: m.onnx, lora: {targets: conv}, frozen: ['!f*']}"})),
      (Names{"conv.lora_A.weight", "conv.lora_B.weight", "fc"}));
  export_run("run");
  EXPECT_EQ(changed(import_onnx(bench / "out.onnx").model.state()), (Names{"conv", "twice"}));
  EXPECT_TRUE(is_close(predict("out.onnx"), predict("run"), 1e-5));
  const auto again = bench.run(kImported, "again",
                               {"--set", "models.net={onnx: out.onnx}", "--set", "train.optimizer.lr=0",
                                "--set", "models.net.frozen=['!fc']"});
  ASSERT_EQ(again.status, 0) << again.output;
  EXPECT_NEAR(bench.summary("again")["models"]["net"]["loss"], bench.summary("run")["models"]["net"]["loss"],
              1e-4);
}

TEST_F(Imported, MistakesAreRefusedBeforeAnyAgentStarts) {
  write_npy(bench / "wide.npy", random_floats({43, 2, 8, 9}));
  write_safetensors(bench / "w.safetensors", {{{"fc", initial["fc"]}}});
  const std::vector<Names> cases = {
      {"models.net.until=feature", "did you mean 'features'?"},
      {"models.net.frozen=[cnv]", "'cnv' matches no parameter"},
      {"models.net.frozen=true", "nothing to train"},
      {"models.net.lora={targets: [scale]}", "matches no weight of a product"},
      {"models.net.inputs={pixel: input}", "did you mean 'pixels'?"},
      {"models.net.weights=w.safetensors", "tensor 'conv', of shape [4, 2, 3, 3], is missing"},
      {"models.net.onnx=x.npy", "no ONNX file"},
      {"data={train: {arrays: {input: wide.npy, label: y.npy}}}",
       "the input 'pixels' takes float32 [1, 2, 8, 8], but gets float32 [1, 2, 8, 9]"},
      {"placement=[{device: local, until: flatt}, {device: local}]", "did you mean 'flat'?"},
  };
  for (const Names& entry : cases) {
    const auto result = bench.run(kImported, "run", {"--set", entry[0]});
    EXPECT_EQ(result.status, 2) << entry[0];
    EXPECT_THAT(result.output, HasSubstr(entry[1]));
  }
  EXPECT_FALSE(std::filesystem::exists(bench / "run"));
}

TEST_F(Imported, ARunRefusesAChangedModelFileAndNeverOverwritesIt) {
  bench.train(kImported, "run");
  EXPECT_THAT(bench.baton({"export", bench / "run", "--output", bench / "m.onnx"}).output,
              HasSubstr("would replace"));
  export_run("run");
  std::filesystem::rename(bench / "out.onnx", bench / "m.onnx");
  EXPECT_THAT(bench.baton({"eval", bench / "run"}).output, HasSubstr("m.onnx has changed since the run"));
}

TEST_F(Imported, EvalPredictAndExportAgreeWithTheRunAndTheLastTwoNeedNoData) {
  bench.train(kBranchingExperiment, "run");
  const Json test = bench.summary("run")["models"]["net"];
  const Json again = Json::parse(bench.baton({"eval", bench / "run", "--json"}).output);
  EXPECT_EQ(again["loss"], test["loss"]);
  EXPECT_EQ(again["accuracy"], test["accuracy"]);
  EXPECT_THAT(bench.baton({"eval", bench / "run", "--set", "data.test.limit=5"}).output,
              ContainsRegex("test accuracy .* on 5 samples"));

  std::filesystem::rename(bench / "x.npy", bench / "moved.npy");
  const Tensor scores = predict("run", "moved.npy");
  const Tensor labels = read_array(bench / "y.npy").values;
  double loss = 0;
  for (int64_t row = 0; row < 21; ++row) {
    double sum = 0;
    for (const float score : scores.rows(row, 1).values<float>()) sum += std::exp(score);
    loss += (std::log(sum) - scores.rows(row, 1).at(labels.values<int64_t>()[row])) / 21;
  }
  EXPECT_NEAR(loss, test["loss"], 1e-5);
  export_run("run");
  for (const char* size : {"1", "32"})
    EXPECT_TRUE(is_close(predict("out.onnx", "moved.npy", {"--batch-size", size}), scores, 1e-5));
  EXPECT_EQ(bench
                .baton({"predict", bench / "out.onnx", "--input", bench / "moved.npy", "--output",
                        bench / "p.safetensors"})
                .status,
            0);
  EXPECT_EQ(keys_of(read_safetensors(bench / "p.safetensors").tensors), Names{"output"});
  EXPECT_THAT(
      bench.baton({"predict", bench / "run", "--input", bench / "y.npy", "--output", bench / "p.npy"}).output,
      HasSubstr("takes float32 [batch, 2, 8, 8], but gets int64 [43]"));
}

const std::string kLanguageModel = R"(data: {train: {arrays: {input: tokens.npy, label: next.npy}}}
models:
  net:
    layers:
      - {type: embedding, vocabulary: 11, units: 8, name: words}
      - position_embedding
      - {type: repeat, name: blocks, times: 2, layers: [{type: transformer, heads: 2, hidden: 8, causal: true}]}
      - {type: gru, units: 8, name: memory}
      - {type: dense, tie: words}
train: {steps: 100, batch_size: 8, micro_batches: 2, optimizer: {type: adam, lr: 0.01}}
)";

class Sequences : public ::testing::Test {
 protected:
  /// Sample i has its first i % 6 labels masked.
  Sequences() {
    const Tensor tokens = random_labels({20, 6}, 11);
    const Tensor next = tokens.clone();
    for (int64_t row = 0; row < 20; ++row)
      std::ranges::fill(next.rows(row, 1).values<int64_t>().first(row % 6), -100);
    write_npy(bench / "tokens.npy", tokens);
    write_npy(bench / "next.npy", next);
  }

  Workbench bench;
};

TEST_F(Sequences, AnEmbeddingTiedToTheOutputOnAnotherAgentEqualsUnsplit) {
  const TensorMap split = bench.train(kLanguageModel +
                                          "devices: {a: , b: , c: }\nplacement: [{device: a, until: "
                                          "blocks.0}, {device: b, until: memory}, {device: c}]",
                                      "split");
  EXPECT_TRUE(same_bits(split, bench.train(kLanguageModel, "unsplit")));
  EXPECT_FALSE(split.contains("4.weight"));
  const std::vector<Json> lines = bench.lines("split/metrics.jsonl");
  EXPECT_LT(lines.back()["loss"], lines[0]["loss"].get<double>() / 2);
}

TEST_F(Sequences, UnevenlyMaskedLabelsGiveOneGradientForAnyNumberOfMicroBatches) {
  const auto train = [&](int parts) {
    return bench.train(
        kLanguageModel, fmt::format("run{}", parts),
        {"--set",
         fmt::format("train={{steps: 1, batch_size: 8, micro_batches: {}, optimizer: {{type: sgd, lr: 1}}}}",
                     parts),
         "--set", "models.net.layers.blocks.layers.0.dropout=0"});
  };
  const TensorMap whole = train(1);
  for (const int parts : {2, 3, 8}) EXPECT_TRUE(is_close(train(parts), whole, 1e-5)) << parts;
}

TEST_F(Sequences, ATokenOutsideTheVocabularyIsRefusedBeforeTraining) {
  const auto result = bench.run(kLanguageModel, "run", {"--set", "models.net.layers.words.vocabulary=10"});
  EXPECT_EQ(result.status, 2);
  EXPECT_THAT(result.output,
              AllOf(HasSubstr("tokens.npy has the number 10 in sample"), HasSubstr("looks up 0 to 9")));
}

}  // namespace

}  // namespace baton::test
