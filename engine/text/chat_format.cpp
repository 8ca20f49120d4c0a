#include "baton/engine/text/chat_format.h"

#include <algorithm>

#include "baton/engine/formats/file.h"
#include "baton/engine/formats/shallow_json.h"

namespace baton {
namespace {

using nlohmann::json;

constexpr int kChatFormatVersion = 1;
constexpr uint64_t kLongestFileBytes = 256 << 20;

/// An empty object if the file is not there.
json read_optional(const std::filesystem::path& file) {
  if (std::error_code ignored; !std::filesystem::exists(file, ignored)) return json::object();
  return read_json_file<json>(file);
}

std::string template_in(const std::filesystem::path& folder, const json& settings) {
  if (std::error_code ignored; std::filesystem::exists(folder / "chat_template.jinja", ignored))
    return read_text_file(folder / "chat_template.jinja", kLongestFileBytes);
  const json stated = settings.value("chat_template", json());
  if (stated.is_string()) return stated;
  for (const json& named : stated) {
    if (named.at("name") == "default") return named.at("template");
  }
  return "";
}

json gather_chat_format(const std::filesystem::path& folder) {
  const json settings = read_optional(folder / "tokenizer_config.json");
  json format = {{"version", kChatFormatVersion},
                 {"tokenizer", read_json_file<json>(folder / "tokenizer.json").dump()},
                 {"template", template_in(folder, settings)},
                 {"special_tokens", json::object()},
                 {"end_ids", json::array()}};
  for (const json& source : {read_optional(folder / "special_tokens_map.json"), settings}) {
    for (const char* name : {"bos_token", "eos_token", "unk_token", "pad_token"}) {
      const json token = source.value(name, json());
      if (!token.is_null()) format["special_tokens"][name] = token.is_object() ? token.at("content") : token;
    }
  }
  for (const char* file : {"generation_config.json", "config.json"}) {
    // A number counts as a list of itself.
    for (const json& id : read_optional(folder / file).value("eos_token_id", json()))
      format["end_ids"].push_back(id);
  }
  return format;
}

/// How many of the ids the beginning of their text has too. A token across its end is not among them.
size_t shared_ids(const Ints& ids, const Ints& of_beginning) {
  return std::ranges::mismatch(ids, of_beginning).in1 - ids.begin();
}

Conversation first_messages(Conversation conversation, size_t count) {
  conversation.messages.resize(count);
  return conversation;
}

}  // namespace

const Names& chat_format_files() {
  static const Names files = {"tokenizer.json",      "tokenizer_config.json",  "special_tokens_map.json",
                              "chat_template.jinja", "generation_config.json", "config.json"};
  return files;
}

std::string read_chat_format(const std::filesystem::path& folder) {
  if (std::error_code ignored; !std::filesystem::exists(folder / "tokenizer.json", ignored))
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

ChatFormat::ChatFormat(std::string_view text) {
  try {
    const json format = parse_shallow<json>(text);
    if (format.at("version") != kChatFormatVersion)
      throw error(Code::unsupported, "the stored tokenizer has format version {}", format["version"].dump());
    tokenizer_ = std::make_unique<Tokenizer>(format.at("tokenizer").get_ref<const std::string&>());
    format.at("template").get_to(template_source_);
    for (const auto& entry : format.at("special_tokens").items())
      special_tokens_.emplace_back(entry.key(), entry.value().get<std::string>());
    format.at("end_ids").get_to(end_ids_);
  } catch (const json::exception& failure) {
    throw error(Code::data, "the tokenizer is malformed: {}", failure.what());
  }
  std::erase_if(end_ids_, [&](int64_t id) { return id < 0 || id >= std::ssize(tokenizer_->tokens()); });
  if (const std::optional<int64_t> id = special_id("eos_token")) end_ids_.insert(end_ids_.begin(), *id);
  try {
    template_ = jinja::parse(template_source_);
    // A base model may have a template whose turns end otherwise than its texts.
    const auto message = [](const char* role) { return jinja::Dict{{"role", role}, {"content", "a"}}; };
    const std::string closing = closing_token(render({{message("user"), message("assistant")}}, false));
    if (const std::optional<int64_t> id = tokenizer_->id_of(closing)) end_ids_.push_back(*id);
  } catch (const Error& failure) {
    if (std::get<jinja::Template>(template_).empty()) template_ = failure;
  }
}

std::optional<int64_t> ChatFormat::special_id(std::string_view name) const {
  const jinja::Value token = jinja::Value(special_tokens_).find(name);
  return token.is_undefined() ? std::nullopt : tokenizer_->id_of(token.as_string());
}

std::string ChatFormat::render(const Conversation& conversation, bool asks_for_answer) const {
  if (template_source_.empty())
    throw error(Code::data, "the model has no chat template, so it cannot read 'messages'")
        .hint("use 'prompt' and 'completion', or an instruction-tuned model, or name another data.tokenizer");
  jinja::Dict variables = special_tokens_;
  variables.insert(variables.end(), {{"messages", conversation.messages},
                                     {"tools", conversation.tools},
                                     {"documents", nullptr},
                                     {"add_generation_prompt", asks_for_answer}});
  try {
    if (const auto* failure = std::get_if<Error>(&template_)) throw Error(*failure);
    return jinja::render(std::get<jinja::Template>(template_), std::move(variables));
  } catch (const Error& failure) {
    const Error placed = failure.within("the chat template");
    if (failure.code() == Code::data) throw Error(placed);
    throw placed.hint(
        "copy the tokenizer's files to a folder, write a simpler chat_template.jinja there, and "
        "name that as data.tokenizer");
  }
}

Ints ChatFormat::prompt(const std::string& text) const {
  if (template_source_.empty()) return tokenizer_->encode_whole(text);
  return tokenizer_->encode(render({{jinja::Dict{{"role", "user"}, {"content", text}}}}, true));
}

std::string ChatFormat::closing_token(std::string_view text) const {
  text = text.substr(0, text.find_last_not_of(" \n\t") + 1);
  for (const Tokenizer::AddedToken& token : tokenizer_->added_tokens()) {
    if (token.is_special && text.ends_with(token.content)) return token.content;
  }
  return "";
}

// Few templates mark their answers, and some write a turn differently once others follow it. So the answer is
// found by writing the conversation again with a stand-in for it, and seeing what has changed.
text::Span ChatFormat::find_answer(const Conversation& conversation, size_t index,
                                   const std::string& whole) const {
  const std::string stand_in = "\uE000answer\uE001";
  Conversation changed = conversation;
  changed.messages[index] = jinja::Dict{{"role", "assistant"}, {"content", stand_in}};
  const std::string other = render(changed, false);
  const size_t place = other.rfind(stand_in);
  if (place == std::string::npos)
    throw error(Code::data, "the chat template leaves out the answer in message {}", index + 1);
  const std::string_view before = std::string_view(other).substr(0, place);
  const std::string_view after = std::string_view(other).substr(place + stand_in.size());
  text::Span answer{.begin = static_cast<size_t>(std::ranges::mismatch(whole, before).in1 - whole.begin())};
  const auto shared_end = std::mismatch(whole.rbegin(), whole.rend(), after.rbegin(), after.rend()).first;
  answer.end = std::max<size_t>(answer.begin, whole.rend() - shared_end);
  // The model also has to write whatever the template puts between its prompt and the answer.
  if (index > 0) {
    const std::string asked = render(first_messages(conversation, index), true);
    const bool is_prompt = asked != render(first_messages(conversation, index), false);
    if (is_prompt && whole.starts_with(asked)) answer.begin = std::min(answer.begin, asked.size());
  }
  const std::string closing = closing_token(render(first_messages(conversation, index + 1), false));
  if (const size_t at = whole.find(closing, answer.end); at != std::string::npos)
    answer.end = at + closing.size();
  return answer;
}

MarkedTokens ChatFormat::mark(const Conversation& conversation) const {
  const std::string whole = render(conversation, false);
  MarkedTokens marked{.ids = tokenizer_->encode(whole)};
  marked.is_trained.resize(marked.ids.size());
  const auto ids_before = [&](size_t place) {
    // The search for shared text may have stopped within a character.
    while (place > 0 && place < whole.size() && (static_cast<unsigned char>(whole[place]) & 0xC0U) == 0x80U)
      --place;
    return shared_ids(marked.ids, tokenizer_->encode(std::string_view(whole).substr(0, place)));
  };
  for (size_t index = conversation.first_trained; index < conversation.messages.size(); ++index) {
    if (conversation.messages[index].find("role") != "assistant") continue;
    const text::Span answer = find_answer(conversation, index, whole);
    for (size_t at = ids_before(answer.begin), end = ids_before(answer.end); at < end; ++at)
      marked.is_trained[at] = true;
  }
  return marked;
}

MarkedTokens ChatFormat::mark(const std::string& prompt, const std::string& completion) const {
  MarkedTokens marked{.ids = tokenizer_->encode_whole(prompt + completion)};
  marked.is_trained.assign(shared_ids(marked.ids, tokenizer_->encode_whole(prompt)), false);
  const bool has_ended = !marked.ids.empty() && std::ranges::count(end_ids_, marked.ids.back()) > 0;
  if (!has_ended && !end_ids_.empty()) marked.ids.push_back(end_ids_[0]);
  marked.is_trained.resize(marked.ids.size(), true);
  return marked;
}

}  // namespace baton
