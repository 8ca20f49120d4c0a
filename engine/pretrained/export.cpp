#include "baton/engine/pretrained/export.h"

#include <algorithm>
#include <cmath>

#include "baton/engine/formats/safetensors.h"
#include "baton/engine/formats/shallow_json.h"
#include "baton/engine/model/fine_tuning.h"
#include "baton/engine/text/chat_format.h"

namespace baton {
namespace {

void copy_if_there(const std::filesystem::path& from, const std::filesystem::path& to) {
  std::error_code ignored;
  if (std::filesystem::exists(from, ignored)) {
    write_text_file(to, read_text_file(from, 256 << 20));
  } else {
    // One from an earlier export would be taken for this model's.
    std::filesystem::remove(to, ignored);
  }
}

void copy_tokenizer(const TrainedDecoder& decoder, const std::filesystem::path& folder) {
  for (const std::string& name : chat_format_files()) {
    if (!name.ends_with("config.json") || name.starts_with("tokenizer"))
      copy_if_there(decoder.tokenizer_folder / name, folder / name);
  }
}

void write_json(const std::filesystem::path& file, const nlohmann::ordered_json& json) {
  write_text_file(file, json.dump(2, ' ', false, nlohmann::ordered_json::error_handler_t::replace) + "\n");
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
  Safetensors file{.metadata = {{"format", "pt"}}};
  Names modules;
  for (const auto& [name, adapter] : model.adapters) {
    modules.push_back(name.substr(0, name.rfind('.')));
    for (const std::string& part : {adapter.down, adapter.up}) {
      file.tensors["base_model.model." + part] = model.weights.at(part).value;
      others.erase(part);
    }
  }
  if (!others.empty()) throw refusal("the run also trained " + quoted_list(keys_of(others), 4));
  const Adapter& first = model.adapters.begin()->second;
  const int64_t rank = model.weights.at(first.down).value.shape()[0];
  make_folder(folder);
  write_safetensors(folder / "adapter_model.safetensors", file);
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
  copy_tokenizer(decoder, folder);
}

void export_transformers(const TrainedDecoder& decoder, const std::filesystem::path& folder) {
  Model model = decoder.model;
  merge_adapters(model);
  nlohmann::ordered_json config = read_json_file(decoder.folder / "config.json");
  // Much of a small change would be lost in rounding the merged weights to 16 bits.
  config["dtype"] = config["torch_dtype"] = "float32";
  config["tie_word_embeddings"] = !model.weights.contains("lm_head.weight");
  config.erase("auto_map");
  make_folder(folder);
  write_safetensors(folder / "model.safetensors", {model.state(), {{"format", "pt"}}});
  write_json(folder / "config.json", config);
  copy_if_there(decoder.folder / "generation_config.json", folder / "generation_config.json");
  copy_tokenizer(decoder, folder);
}

}  // namespace baton
