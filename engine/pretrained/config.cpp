#include "baton/engine/pretrained/config.h"

#include <fnmatch.h>

#include <algorithm>

#include "baton/engine/formats/shallow_json.h"

namespace baton {
namespace {

bool matches_any(const std::string& key, std::initializer_list<const char*> patterns) {
  return std::ranges::any_of(patterns,
                             [&](const char* pattern) { return fnmatch(pattern, key.c_str(), 0) == 0; });
}

/// These concern loading, initialising, other heads or generating.
bool is_harmless(const std::string& key) {
  return matches_any(key, {"_*",
                           "*_token_id",
                           "*_version",
                           "*dtype",
                           "id2label",
                           "label2id",
                           "problem_type",
                           "finetuning_task",
                           "initializer_range",
                           "is_llama_config",
                           "use_cache",
                           "pretraining_tp",
                           "transformers.js_config",
                           "summary_*",
                           "task_specific_params",
                           "n_ctx",
                           "reorder_and_upcast_attn",
                           "gradient_checkpointing",
                           "output_*",
                           "return_dict",
                           "attn_implementation",
                           "sliding_window",
                           "max_window_layers",
                           "chunk_size_feed_forward"});
}

bool sounds_like_arithmetic(const std::string& key) {
  return matches_any(
      key, {"*rope*",   "*rotary*", "*attn*",    "*attention*",  "*scal*", "*softcap*", "*norm*", "*bias*",
            "*window*", "*expert*", "*quantiz*", "*multiplier*", "*_act*", "*clip*",    "*head*", "*layer*",
            "*logit*",  "*embed*",  "*drop*",    "*residual*",   "*mlp*",  "*position*"});
}

}  // namespace

ModelConfig::ModelConfig(const std::filesystem::path& file, const Ints& kept_blocks)
    : file_(file), json_(std::make_shared<nlohmann::json>(read_json_file<nlohmann::json>(file))) {
  if (!kept_blocks.empty()) keep_blocks(kept_blocks);
}

void ModelConfig::keep_blocks(const Ints& kept) {
  const std::map<std::string, std::string> own_keys = {{"gpt2", "n_layer"}, {"distilbert", "n_layers"}};
  const auto own_key = own_keys.find(text("model_type", ""));
  (*json_)[own_key == own_keys.end() ? "num_hidden_layers" : own_key->second] = kept.size();
  if (const Names types = texts("layer_types"); !types.empty()) {
    if (kept.back() >= std::ssize(types)) throw refusal("layer_types");
    nlohmann::json& kept_types = (*json_)["layer_types"] = nlohmann::json::array();
    for (const int64_t block : kept) kept_types.push_back(types[block]);
  }
  if (flag("use_sliding_window", false)) {
    const double first_sliding = number("max_window_layers", 28);
    (*json_)["max_window_layers"] = std::ranges::count_if(
        kept, [&](int64_t block) { return static_cast<double>(block) < first_sliding; });
  }
  // These name the blocks whose outputs a backbone gives, and by default that is the last.
  for (const char* key : {"out_features", "out_indices", "stage_names"}) json_->erase(key);
}

std::string ModelConfig::json_text() const { return json_->dump(); }

Names ModelConfig::class_names() {
  const nlohmann::json* labels = find("id2label");
  Names names;
  while (labels != nullptr && names.size() < labels->size()) {
    const auto name = labels->find(std::to_string(names.size()));
    if (name == labels->end() || !name->is_string())
      throw misfit("id2label", "a name for each number from 0");
    names.push_back(*name);
  }
  return names;
}

std::vector<double> ModelConfig::numbers(const std::string& key, const std::vector<double>& usual) {
  const nlohmann::json* value = find(key);
  if (value == nullptr) return usual;
  std::vector<double> values;
  // A number counts as a list of itself.
  for (const nlohmann::json& item : *value) {
    if (!item.is_number()) throw misfit(key, "a number, or a list of numbers");
    values.push_back(item);
  }
  return values;
}

bool ModelConfig::is_object(const std::string& key) { return has(key) && find(key)->is_object(); }

const nlohmann::json* ModelConfig::find(const std::string& key) {
  read_.insert(key);
  const auto found = json_->find(key);
  return found == json_->end() || found->is_null() ? nullptr : &*found;
}

bool ModelConfig::has(const std::string& key) { return find(key) != nullptr; }

bool ModelConfig::is_null(const std::string& key) const {
  return json_->contains(key) && json_->at(key).is_null();
}

Error ModelConfig::misfit(const std::string& key, std::string_view wanted) const {
  return error(Code::data, "{}: '{}' must be {}, but is {}", file_.string(), key, wanted,
               json_->contains(key) ? json_->at(key).dump() : "missing");
}

int64_t ModelConfig::count(const std::string& key, std::optional<int64_t> usual) {
  constexpr int64_t kLargest = 1 << 24;
  const nlohmann::json* value = find(key);
  if (value == nullptr && usual) return *usual;
  if (value == nullptr || !value->is_number_integer() || *value < 1 || *value > kLargest)
    throw misfit(key, "a whole number from 1 to 16,777,216");
  return *value;
}

double ModelConfig::number(const std::string& key, std::optional<double> usual) {
  const nlohmann::json* value = find(key);
  if (value == nullptr && usual) return *usual;
  if (value == nullptr || !value->is_number() || *value < 0 || *value > 1e15)
    throw misfit(key, "a number that is not negative");
  return *value;
}

bool ModelConfig::flag(const std::string& key, bool usual) {
  const nlohmann::json* value = find(key);
  if (value != nullptr && !value->is_boolean()) throw misfit(key, "true or false");
  return value == nullptr ? usual : value->get<bool>();
}

std::string ModelConfig::text(const std::string& key, const std::string& usual) {
  const nlohmann::json* value = find(key);
  if (value != nullptr && !value->is_string()) throw misfit(key, "a string");
  return value == nullptr ? usual : value->get<std::string>();
}

Names ModelConfig::texts(const std::string& key) {
  const nlohmann::json* value = find(key);
  if (value == nullptr) return {};
  const auto is_text = [](const nlohmann::json& item) { return item.is_string(); };
  if (!value->is_array() || !std::all_of(value->begin(), value->end(), is_text))
    throw misfit(key, "a list of strings");
  return value->get<Names>();
}

void ModelConfig::open(const std::string& key) {
  const nlohmann::json* value = find(key);
  if (value == nullptr) return;
  if (!value->is_object()) throw misfit(key, "an object");
  for (const auto& entry : value->items()) (*json_)[key + "." + entry.key()] = entry.value();
}

Error ModelConfig::refusal(const std::string& key) const {
  constexpr size_t kMostShown = 80;
  const std::string value = json_->value(key, nlohmann::json()).dump(-1, ' ', true).substr(0, kMostShown);
  return error(Code::unsupported, "{} has {}: {}, which is not supported", file_.string(), key, value)
      .hint("export the model to ONNX and name that file under 'onnx', as docs/onnx.md shows");
}

Names ModelConfig::check_unread() const {
  Names unknown;
  for (const auto& [key, value] : json_->items()) {
    const bool is_off = value.empty() || value == false;
    if (is_off || read_.contains(key) || is_harmless(key)) continue;
    if (sounds_like_arithmetic(key)) throw refusal(key);
    unknown.push_back(key);
  }
  return unknown;
}

}  // namespace baton
