#include "simulation/scenario.h"

#include "baton/engine/data/arrays/array_file.h"
#include "baton/engine/formats/file.h"
#include "baton/engine/formats/safetensors.h"
#include "baton/orchestrator/experiment/prediction.h"
#include "baton/orchestrator/experiment/sources.h"
#include "baton/protocol/contracts/ownership.h"

namespace baton::test {
namespace {

/// The group's pattern matches the layer `second` here, and also weights of the decoder, which has no biases.
constexpr const char* kSmall = R"(
data: {train: {arrays: {input: x.npy, label: y.npy}, limit: 10}, test: {arrays: {input: x.npy, label: y.npy}, limit: 4}}
models: {net: {layers: [{type: dense, units: 3, name: first}, dropout, {type: dense, units: 3, name: second}, {type: dense, units: 5}]}}
train:
  epochs: 3
  batch_size: 4
  micro_batches: 2
  optimizer: {type: sgd, lr: 0.1, momentum: 0.9, groups: [{match: '*d*', lr: 0.05}]}
  clip_norm: 0.3
devices: {a: {launch: join}, b: {launch: join}, c: {launch: join}}
recovery: {heartbeat_timeout: 400ms, progress_timeout: 2s}
)";

/// A Llama of two blocks, whose tokens are single letters.
void write_decoder(const Scratch& scratch) {
  make_folder(scratch / "decoder");
  scratch.write("decoder/config.json",
                R"({"model_type": "llama", "vocab_size": 5, "hidden_size": 4, "intermediate_size": 4,
      "num_hidden_layers": 2, "num_attention_heads": 1, "tie_word_embeddings": true})");
  scratch.write("decoder/tokenizer.json", R"({"model": {"vocab": {"a": 0, "b": 1, "c": 2}, "merges": []}})");
  TensorMap weights = {{"embed_tokens.weight", random_floats({5, 4})}, {"norm.weight", random_floats({4})}};
  for (const int block : {0, 1}) {
    for (const std::string_view module :
         {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj", "self_attn.o_proj", "mlp.gate_proj",
          "mlp.up_proj", "mlp.down_proj", "input_layernorm", "post_attention_layernorm"}) {
      const std::string name = fmt::format("layers.{}.{}.weight", block, module);
      weights[name] = random_floats(Shape(module.ends_with("norm") ? 1 : 2, 4), name);
    }
  }
  write_safetensors(scratch / "decoder/model.safetensors", {weights});
  std::string chat;
  for (int line = 0; line < 10; ++line)
    chat += fmt::format(R"({{"prompt": "{}", "completion": "bc"}})"
                        "\n",
                        std::string(line == 3 ? 30 : 1 + line, 'a'));
  scratch.write("chat.jsonl", chat);
  scratch.write("prompts.jsonl",
                chat + R"({"prompt": "ab"})" + "\n" + R"({"prompt": "cccccccccccccccccca"})");
}

Experiment as_generation(Experiment experiment) {
  experiment.devices.clear();
  experiment.placement.clear();
  prepare_generation(experiment, Completion({0, 1, 2, 1}, 40, {}, {.temperature = 1}));
  return experiment;
}

}  // namespace

Scenario::Scenario(Names overrides, Promise promise)
    : file_{scratch_.write("e.yaml", kSmall), std::move(overrides)}, promise_(promise) {
  write_npy(scratch_ / "x.npy", random_floats({43, 3}));
  write_npy(scratch_ / "y.npy", random_labels({43}, 5));
  write_decoder(scratch_);
  scratch_.write("left.csv", "id,age,y\np1,3,u\np2,1,v\np3,4,u\np4,1,v\np5,5,u\np6,9,v\n");
  scratch_.write("right.csv", "id,height\np6,2\np5,7\np7,1\np3,8\np2,2\np1,8\n");
  // Two sites, with other numbers of rows, other ranges, and each a class and a category of its own.
  for (const int site : {0, 1}) {
    std::string table = "age,kind,y\n";
    for (int row = 0; row < 3 + (4 * site); ++row)
      table += fmt::format("{},{},{}\n", (30 * site) + row, "abc"[site + (row % 2)], "uvw"[site + (row % 2)]);
    scratch_.write(fmt::format("site-{}.csv", site), table);
  }
  for (const int site : {0, 1, 2}) {
    const std::string name = fmt::format("-{}.npy", site);
    write_npy(scratch_ / ("x" + name), random_floats({3 + (2 * site), 3}, name));
    write_npy(scratch_ / ("y" + name), random_labels({3 + (2 * site)}, 5));
  }
  outline_ = file_.outline();
}

bool Scenario::sums_securely() const {
  return std::ranges::count(file_.overrides, "privacy.secure_aggregation=true") > 0;
}

const ScheduledExperiment& Scenario::prepare(const Descriptions& first, const Descriptions& all) {
  for (const auto& [owner, description] : all)
    BATON_CHECK(checksum_of(description) ==
                checksum_of(descriptions_.try_emplace(owner, description).first->second));
  const std::pair key{keys_of(first), keys_of(all)};
  if (readings_.contains(key)) return readings_.at(key);
  ReadOptions options{all};
  if (key.first != key.second)
    options.stored = sources_of(readings_.at({key.first, key.first}).experiment).preparation();
  Observer silent;
  Experiment experiment = file_.read(silent, options);
  const bool generates = promise_ == Promise::same_tokens;
  if (generates) experiment = as_generation(std::move(experiment));
  const auto purpose = generates ? RunSchedule::Purpose::generation : RunSchedule::Purpose::training;
  return readings_.try_emplace(key, std::move(experiment), purpose, silent).first->second;
}

}  // namespace baton::test
