#include "baton/engine/pretrained/decoder.h"

#include <algorithm>

#include "baton/engine/operators/operator.h"
#include "baton/engine/pretrained/decoder_blocks.h"
#include "baton/engine/pretrained/encoder.h"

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
    throw config.refusal("model_type")
        .within(fmt::format("'pretrained' takes {}, and the encoders {}", quoted_list(names_of(kFamilies)),
                            quoted_list(encoder_families())));
  for (const std::string& architecture : config.texts("architectures")) {
    if (!architecture.ends_with("ForCausalLM") && !architecture.ends_with("Model"))
      throw config.refusal("architectures");
  }
  if (config.has("quantization_config"))
    throw config.refusal("quantization_config").within("'quantize' needs a model's original weights");
  if (!config.flag("is_causal", true)) throw config.refusal("is_causal");
  return *family;
}

}  // namespace

void check_decoder_family(const std::filesystem::path& config_file) {
  ModelConfig config(config_file);
  family_of(config);
}

PretrainedModel open_decoder(const std::filesystem::path& folder, const Ints& kept_blocks) {
  ModelConfig config(folder / "config.json", kept_blocks);
  const DecoderFamily& family = family_of(config);
  PretrainedModel decoder{.model = {.inputs = {"input"}}, .shape = {.family = family.name}};
  decoder.model.declared["input"] = {DType::i64, Shape{-1, -1}, {"batch", "steps"}};
  DecoderBlocks blocks(config, open_stored_weights(folder, kept_blocks), decoder);
  family.build(blocks);
  decoder.unknown_keys = config.check_unread();
  // Older versions of transformers saved these tables and masks.
  blocks.check_all_read({"*rotary_emb.inv_freq", "*.attn.bias", "*.masked_bias"});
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

bool is_whole_decoder(const Model& model) {
  return is_decoder(model) && model.layers.back().name == "lm_head";
}

bool is_decoder(const Model& model) {
  return std::ranges::count(model.operations, kCausalAttention, &Operation::type) > 0;
}

}  // namespace baton
