#include "baton/engine/pretrained/export.h"

#include <algorithm>
#include <cmath>

#include "baton/engine/formats/safetensors.h"
#include "baton/engine/formats/shallow_json.h"
#include "baton/engine/model/fine_tuning.h"
#include "baton/engine/pretrained/config.h"
#include "baton/engine/text/chat_format.h"

namespace baton {
namespace {

const std::map<std::string, std::string> kExportMarks = {{"format", "pt"}, {"exporter", "baton"}};

/// Files of another model would be replaced, or be taken for this one's.
void write_weights(const std::filesystem::path& folder, const char* name, TensorMap weights) {
  std::error_code ignored;
  const bool is_taken =
      std::filesystem::exists(folder, ignored) && !std::filesystem::is_empty(folder, ignored);
  if (is_taken && (!std::filesystem::exists(folder / name, ignored) ||
                   open_safetensors(folder / name).metadata != kExportMarks))
    throw error(Code::usage, "{} is not empty, and is no earlier export in this format", folder.string())
        .hint("choose another --output");
  make_folder(folder);
  write_safetensors(folder / name, {std::move(weights), kExportMarks});
}

void write_json(const std::filesystem::path& file, const nlohmann::ordered_json& json) {
  write_text_file(file, json.dump(2, ' ', false, nlohmann::ordered_json::error_handler_t::replace) + "\n");
}

/// A base model's own does not stop at the token with which its template ends a turn.
nlohmann::ordered_json generation_config(const TrainedDecoder& decoder) {
  const std::filesystem::path own = decoder.folder / "generation_config.json";
  std::error_code ignored;
  auto config =
      std::filesystem::exists(own, ignored) ? read_json_file(own) : nlohmann::ordered_json::object();
  const Ints ends = ChatFormat(decoder.chat_format).end_ids();
  if (!ends.empty()) config["eos_token_id"] = std::set(ends.begin(), ends.end());
  return config;
}

nlohmann::ordered_json exported_config(const std::filesystem::path& folder, const Ints& kept_blocks) {
  auto config = nlohmann::ordered_json::parse(ModelConfig(folder / "config.json", kept_blocks).json_text());
  // Much of a small change would be lost in rounding the merged weights to 16 bits.
  config["dtype"] = config["torch_dtype"] = "float32";
  config.erase("auto_map");
  return config;
}

/// BitImageProcessor can say all of it, whichever class the model came with.
nlohmann::ordered_json preprocessor_config(const PicturePreparation& pictures) {
  const auto sides = [](Extent size) {
    return nlohmann::ordered_json{{"height", size.height}, {"width", size.width}};
  };
  const auto by_channel = [](const std::vector<double>& values) {
    return values.size() == 1 ? std::vector(3, values[0]) : values;
  };
  constexpr int kBilinear = 2;
  return {{"image_processor_type", "BitImageProcessor"},
          {"size", pictures.keeps_shape ? nlohmann::ordered_json{{"shortest_edge", pictures.resized.height}}
                                        : sides(pictures.resized)},
          {"resample", kBilinear},
          {"do_center_crop", pictures.cropped.has_value()},
          {"crop_size", sides(pictures.cropped.value_or(pictures.resized))},
          {"image_mean", by_channel(pictures.mean)},
          {"image_std", by_channel(pictures.deviation)}};
}

/// The shortest decimal that gives this float.
double as_written(float value) { return std::stod(fmt::format("{}", value)); }

}  // namespace

void export_peft(const TrainedDecoder& decoder, const std::filesystem::path& folder) {
  const Model& model = decoder.model;
  const auto refusal = [](const std::string& why) {
    return error(Code::usage, "a PEFT adapter holds only the weights of 'lora', but {}", why)
        .hint("--format transformers writes the whole model");
  };
  if (model.adapters.empty()) throw refusal("this model has none");
  TensorMap others = model.result();
  TensorMap adapters;
  Names modules;
  for (const auto& [name, adapter] : model.adapters) {
    modules.push_back(name.substr(0, name.rfind('.')));
    for (const std::string& part : {adapter.down, adapter.up}) {
      adapters["base_model.model." + part] = model.weights.at(part).value;
      others.erase(part);
    }
  }
  if (!others.empty()) throw refusal("the run also trained " + quoted_list(keys_of(others), 4));
  const Adapter& first = model.adapters.begin()->second;
  const int64_t rank = model.weights.at(first.down).value.shape()[0];
  write_weights(folder, "adapter_model.safetensors", adapters);
  write_json(folder / "adapter_config.json",
             {{"peft_type", "LORA"},
              {"task_type", "CAUSAL_LM"},
              {"base_model_name_or_path", decoder.name},
              {"revision", decoder.revision.empty() ? nlohmann::ordered_json()
                                                    : nlohmann::ordered_json(decoder.revision)},
              {"r", rank},
              {"lora_alpha", as_written(first.scale * static_cast<float>(rank))},
              {"lora_dropout", as_written(first.dropout)},
              {"target_modules", modules},
              {"fan_in_fan_out", first.transposed},
              {"bias", "none"},
              {"inference_mode", true}});
  write_tokenizer_files(decoder.chat_format, folder);
}

void export_transformers(const TrainedDecoder& decoder, const std::filesystem::path& folder) {
  Model model = decoder.model;
  merge_adapters(model);
  nlohmann::ordered_json config = exported_config(decoder.folder, decoder.kept_blocks);
  config["tie_word_embeddings"] = !model.weights.contains("lm_head.weight");

  write_weights(folder, "model.safetensors", model.state());
  write_json(folder / "config.json", config);
  write_json(folder / "generation_config.json", generation_config(decoder));
  write_tokenizer_files(decoder.chat_format, folder);
}

void export_transformers(const TrainedEncoder& encoder, const std::filesystem::path& folder) {
  Model model = encoder.model;
  merge_adapters(model);
  nlohmann::ordered_json config = exported_config(encoder.folder, encoder.kept_blocks);
  const std::string family = config.at("model_type");
  config["architectures"] = {encoder_architecture(family)};
  for (const char* key : {"id2label", "label2id", "num_labels", "_num_labels", "problem_type"})
    config.erase(key);
  for (size_t index = 0; index < encoder.classes.size(); ++index) {
    config["id2label"][std::to_string(index)] = encoder.classes[index];
    config["label2id"][encoder.classes[index]] = index;
  }
  if (!encoder.problem.empty()) config["problem_type"] = encoder.problem;
  if (family == "dinov2") config["use_mask_token"] = false;
  write_weights(folder, "model.safetensors", model.state());
  write_json(folder / "config.json", config);
  if (encoder.pictures)
    write_json(folder / "preprocessor_config.json", preprocessor_config(*encoder.pictures));
  if (encoder.chat_format.empty()) return;
  write_tokenizer_files(encoder.chat_format, folder);
  nlohmann::ordered_json settings = read_json_file(folder / "tokenizer_config.json");
  settings["model_max_length"] = encoder.most_tokens;
  if (family == "bert") settings["model_input_names"].push_back("token_type_ids");
  write_json(folder / "tokenizer_config.json", settings);
}

}  // namespace baton
