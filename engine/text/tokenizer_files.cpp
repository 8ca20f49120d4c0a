// A ChatFormat's text from the files of a Hugging Face folder, and such files from that text.
#include <algorithm>
#include <sstream>

#include "baton/engine/formats/file.h"
#include "baton/engine/formats/shallow_json.h"
#include "baton/engine/text/chat_format.h"

namespace baton {
namespace {

using nlohmann::json;

/// An empty object if the file is not there.
json read_optional(const std::filesystem::path& file) {
  if (std::error_code ignored; !std::filesystem::exists(file, ignored)) return json::object();
  return read_json_file<json>(file);
}

std::string template_in(const std::filesystem::path& folder, const json& settings) {
  constexpr uint64_t kLongestFileBytes = 16 << 20;
  if (std::error_code ignored; std::filesystem::exists(folder / "chat_template.jinja", ignored))
    return read_text_file(folder / "chat_template.jinja", kLongestFileBytes);
  const json stated = settings.value("chat_template", json());
  if (stated.is_string()) return stated;
  for (const json& named : stated) {
    if (named.at("name") == "default") return named.at("template");
  }
  return "";
}

json special_tokens_in(const std::filesystem::path& folder, const json& settings) {
  json tokens = json::object();
  for (const json& source : {read_optional(folder / "special_tokens_map.json"), settings}) {
    for (const char* name :
         {"bos_token", "eos_token", "unk_token", "pad_token", "sep_token", "cls_token", "mask_token"}) {
      const json token = source.value(name, json());
      if (!token.is_null()) tokens[name] = token.is_object() ? token.at("content") : token;
    }
  }
  return tokens;
}

json special_token(const json& id, const json& content) {
  return {{"id", id},        {"content", content},  {"single_word", false}, {"lstrip", false},
          {"rstrip", false}, {"normalized", false}, {"special", true}};
}

/// transformers adds the tokens that only the settings list, and takes each that has a role as special.
void add_stated_tokens(json& tokenizer, const json& settings, const json& special_tokens) {
  json& added = tokenizer["added_tokens"];
  const auto find_added = [&](const json& content) {
    return std::find_if(added.begin(), added.end(),
                        [&](const json& one) { return one.at("content") == content; });
  };
  const json listed = settings.value("added_tokens_decoder", json::object());
  for (const auto& entry : listed.items()) {
    json token = entry.value();
    token["id"] = json::parse(entry.key());
    if (find_added(token.at("content")) == added.end()) added.push_back(token);
  }
  const json& vocabulary = tokenizer.at("model").at("vocab");
  for (const json& content : special_tokens) {
    if (const auto found = find_added(content); found != added.end()) {
      (*found)["special"] = true;
    } else if (const auto id = vocabulary.find(content.get<std::string>()); id != vocabulary.end()) {
      added.push_back(special_token(*id, content));
    }
  }
}

/// transformers' LlamaTokenizer sets aside how the file marks spaces, and follows the settings.
void mark_spaces_as_stated(json& tokenizer, const json& settings) {
  const json kind = settings.value("tokenizer_class", json());
  if (kind != "LlamaTokenizer" && kind != "LlamaTokenizerFast") return;
  if (!tokenizer.at("model").value("byte_fallback", false)) return;
  const bool marks_start = settings.value("add_prefix_space", json()) != false;
  const char* where = settings.value("legacy", json()) == true ? "always" : "first";
  tokenizer["normalizer"] = nullptr;
  tokenizer["pre_tokenizer"] = {{"type", "Metaspace"},
                                {"replacement", "\u2581"},
                                {"prepend_scheme", marks_start ? where : "never"},
                                {"split", false}};
  json steps = {{{"type", "Replace"}, {"pattern", {{"String", "\u2581"}}}, {"content", " "}},
                {{"type", "ByteFallback"}},
                {{"type", "Fuse"}}};
  if (marks_start) steps.push_back({{"type", "Strip"}, {"content", " "}, {"start", 1}, {"stop", 0}});
  tokenizer["decoder"] = {{"type", "Sequence"}, {"decoders", steps}};
}

/// Other tokenizers keep a vocab.txt too, and cut a text in other ways.
void check_is_plain_bert(const std::filesystem::path& folder, const json& settings) {
  const json stated = settings.value("tokenizer_class", json());
  const std::string kind = stated.is_string() ? stated.get<std::string>() : "BertTokenizer";
  const Names plain = {"BertTokenizer", "BertTokenizerFast", "DistilBertTokenizer",
                       "DistilBertTokenizerFast"};
  std::string cause;
  if (std::ranges::count(plain, kind) == 0) cause = fmt::format("its class is {}", kind);
  if (!settings.value("do_basic_tokenize", true)) cause = "'do_basic_tokenize' is off";
  if (!settings.value("never_split", json()).empty()) cause = "it has 'never_split'";
  if (!read_optional(folder / "added_tokens.json").empty()) cause = "it has an added_tokens.json";
  if (!cause.empty())
    throw error(Code::data, "without a tokenizer.json, only BERT's plain vocab.txt is read, but {}", cause)
        .hint("save a fast tokenizer with transformers, which writes tokenizer.json");
}

/// The tokenizer.json that transformers makes of BERT's vocab.txt, which has a token on each line.
json word_pieces_in(const std::filesystem::path& folder, const json& settings) {
  check_is_plain_bert(folder, settings);
  constexpr uint64_t kLongestFileBytes = 64 << 20;
  std::istringstream lines(read_text_file(folder / "vocab.txt", kLongestFileBytes));
  json vocabulary = json::object();
  int64_t id = 0;
  for (std::string token; std::getline(lines, token); ++id)
    vocabulary[token.substr(0, token.find('\r'))] = id;
  json added = json::array();
  for (const char* token : {"[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"}) {
    if (!vocabulary.contains(token)) throw error(Code::data, "its vocab.txt lacks BERT's token {}", token);
    added.push_back(special_token(vocabulary[token], token));
  }
  const auto with_id = [&](const char* token) { return json::array({token, vocabulary[token]}); };
  return {
      {"version", "1.0"},
      {"added_tokens", added},
      {"normalizer",
       {{"type", "BertNormalizer"},
        {"clean_text", true},
        {"handle_chinese_chars", settings.value("tokenize_chinese_chars", true)},
        {"strip_accents", settings.value("strip_accents", json())},
        {"lowercase", settings.value("do_lower_case", true)}}},
      {"pre_tokenizer", {{"type", "BertPreTokenizer"}}},
      {"post_processor", {{"type", "BertProcessing"}, {"sep", with_id("[SEP]")}, {"cls", with_id("[CLS]")}}},
      {"decoder", {{"type", "WordPiece"}, {"prefix", "##"}, {"cleanup", true}}},
      {"model",
       {{"type", "WordPiece"},
        {"unk_token", "[UNK]"},
        {"continuing_subword_prefix", "##"},
        {"max_input_chars_per_word", 100},
        {"vocab", vocabulary}}}};
}

bool has_file(const std::filesystem::path& folder, const char* name) {
  std::error_code ignored;
  return std::filesystem::exists(folder / name, ignored);
}

json gather_chat_format(const std::filesystem::path& folder) {
  const json settings = read_optional(folder / "tokenizer_config.json");
  const json special_tokens = special_tokens_in(folder, settings);
  json tokenizer = has_file(folder, "tokenizer.json") ? read_json_file<json>(folder / "tokenizer.json")
                                                      : word_pieces_in(folder, settings);
  add_stated_tokens(tokenizer, settings, special_tokens);
  mark_spaces_as_stated(tokenizer, settings);
  json format = {{"version", kChatFormatVersion},
                 {"tokenizer", tokenizer.dump()},
                 {"template", template_in(folder, settings)},
                 {"special_tokens", special_tokens},
                 {"end_ids", json::array()}};
  for (const char* file : {"generation_config.json", "config.json"}) {
    // A number counts as a list of itself.
    for (const json& id : read_optional(folder / file).value("eos_token_id", json()))
      format["end_ids"].push_back(id);
  }
  return format;
}

}  // namespace

const Names& chat_format_files() {
  static const Names files = {"tokenizer.json",      "tokenizer_config.json",  "special_tokens_map.json",
                              "chat_template.jinja", "generation_config.json", "config.json"};
  return files;
}

bool has_tokenizer(const std::filesystem::path& folder) {
  return has_file(folder, "tokenizer.json") || has_file(folder, "vocab.txt");
}

std::string read_chat_format(const std::filesystem::path& folder) {
  if (!has_tokenizer(folder))
    throw error(Code::file, "{} has no tokenizer.json", folder.string())
        .hint(
            "transformers writes one with AutoTokenizer's save_pretrained(). Or name another as "
            "data.tokenizer");
  try {
    std::string text = gather_chat_format(folder).dump();
    const ChatFormat checked(text);
    return text;
  } catch (const json::exception& failure) {
    throw error(Code::data, "the tokenizer's files in {} are malformed: {}", folder.string(), failure.what());
  } catch (const Error& failure) {
    throw failure.within(fmt::format("the tokenizer in {}", folder.string()));
  }
}

std::string tokenizer_json_in(std::string_view format) { return parse_shallow<json>(format).at("tokenizer"); }

void write_tokenizer_files(std::string_view format_text, const std::filesystem::path& folder) {
  const json format = parse_shallow<json>(format_text);
  json settings = format.at("special_tokens");
  // This class takes tokenizer.json as it is.
  settings["tokenizer_class"] = "PreTrainedTokenizerFast";
  settings["model_input_names"] = json::array({"input_ids", "attention_mask"});

  const ChatFormat opened(format_text);
  if (const std::optional<int64_t> padding = opened.padding_id())
    settings["pad_token"] = opened.tokenizer().tokens().at(*padding);
  settings["clean_up_tokenization_spaces"] = false;
  if (const std::string source = format.at("template"); !source.empty()) settings["chat_template"] = source;
  write_text_file(folder / "tokenizer.json", format.at("tokenizer").get<std::string>());
  write_text_file(folder / "tokenizer_config.json", settings.dump(2) + "\n");
}

}  // namespace baton
