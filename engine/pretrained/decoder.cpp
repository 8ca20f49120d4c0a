#include "baton/engine/pretrained/decoder.h"

#include <algorithm>

#include "baton/engine/formats/safetensors.h"
#include "baton/engine/operators/operator.h"
#include "baton/engine/pretrained/blocks.h"

namespace baton {
namespace {

struct DecoderFamily {
  const char* name;
  void (*build)(DecoderBlocks&);
};

const DecoderFamily& family_of(ModelConfig& config) {
  static constexpr auto kFamilies = std::to_array<DecoderFamily>({{"llama", build_llama},
                                                                  {"mistral", build_mistral},
                                                                  {"qwen2", build_qwen2},
                                                                  {"qwen3", build_qwen3},
                                                                  {"gpt2", build_gpt2}});
  const std::string type = config.text("model_type", "");
  const auto* family = std::ranges::find(kFamilies, type, &DecoderFamily::name);
  if (family == kFamilies.end())
    throw config.refusal("model_type").within("'pretrained' takes " + quoted_list(names_of(kFamilies)));
  for (const std::string& architecture : config.texts("architectures")) {
    if (!architecture.ends_with("ForCausalLM") && !architecture.ends_with("Model"))
      throw config.refusal("architectures");
  }
  if (config.has("quantization_config"))
    throw config.refusal("quantization_config").within("'quantize' needs a model's original weights");
  if (!config.flag("is_causal", true)) throw config.refusal("is_causal");
  return *family;
}

TensorMap open_stored_weights(const std::filesystem::path& folder) {
  for (const char* name : {"model.safetensors", "model.safetensors.index.json"}) {
    // A link into a cache counts even if it is broken, so that the error names it.
    if (std::error_code ignored;
        std::filesystem::exists(std::filesystem::symlink_status(folder / name, ignored)))
      return open_weights(folder / name);
  }
  throw error(Code::file, "{} has no model.safetensors, nor an index of shards", folder.string())
      .hint(
          "pickled weights can run code, and are not read. transformers' save_pretrained() writes "
          "safetensors");
}

}  // namespace

void check_decoder_family(const std::filesystem::path& config_file) {
  ModelConfig config(config_file);
  family_of(config);
}

Decoder open_decoder(const std::filesystem::path& folder) {
  if (std::error_code ignored; std::filesystem::exists(folder / "adapter_config.json", ignored))
    throw error(Code::data, "{} holds a PEFT adapter, and no whole model", folder.string())
        .hint("name its run, or export that with --format transformers");
  ModelConfig config(folder / "config.json");
  const DecoderFamily& family = family_of(config);
  Decoder decoder{.model = {.inputs = {"input"}}, .shape = {.family = family.name}};
  decoder.model.declared["input"] = {DType::i64, Shape{-1, -1}, {"batch", "steps"}};
  DecoderBlocks blocks(config, open_stored_weights(folder), decoder);
  family.build(blocks);
  decoder.unknown_keys = config.check_unread();
  blocks.check_all_read();
  return decoder;
}

void take_positions(Model& model) {
  if (model.declared.contains(kPositionField)) return;
  model.inputs.emplace_back(kPositionField);
  model.declared[kPositionField] = model.declared.at("input");
  // Each block reads the field itself, so nothing that follows from it has to cross a cut.
  for (Operation& operation : model.operations) {
    if (operation.type == kCausalAttention || operation.type == kPositions)
      operation.inputs.emplace_back(kPositionField);
  }
}

void drop_positions(Model& model) {
  model.declared.erase(kPositionField);
  std::erase(model.inputs, kPositionField);
  for (Operation& operation : model.operations) std::erase(operation.inputs, kPositionField);
}

void keep_keys_and_values(Model& model, int64_t positions) {
  take_positions(model);
  for (Operation& operation : model.operations) {
    if (operation.type == kCausalAttention) operation.attributes.set("cache", positions);
  }
}

bool is_decoder(const Model& model) {
  return std::ranges::count(model.operations, kCausalAttention, &Operation::type) > 0;
}

}  // namespace baton
