#include "baton/engine/text/chat_format.h"

#include <algorithm>

#include "baton/engine/formats/shallow_json.h"

namespace baton {
namespace {

/// Stands for an answer, so that one sees what the template writes around it.
constexpr std::string_view kStandIn = "\uE000answer\uE001";

jinja::Value plain_message(const char* role, std::string_view content) {
  return jinja::Dict{{"role", role}, {"content", std::string(content)}};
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

bool is_trained_answer(const jinja::Value& message) {
  return message.find("role") == "assistant" && message.find("weight").number() != 0;
}

ChatFormat::ChatFormat(std::string_view text) {
  try {
    const auto format = parse_shallow<nlohmann::json>(text);
    if (format.at("version") != kChatFormatVersion)
      throw error(Code::unsupported, "the stored tokenizer has format version {}", format["version"].dump());
    tokenizer_ = std::make_unique<Tokenizer>(format.at("tokenizer").get_ref<const std::string&>());
    format.at("template").get_to(template_source_);
    for (const auto& entry : format.at("special_tokens").items())
      special_tokens_.emplace_back(entry.key(), entry.value().get<std::string>());
    format.at("end_ids").get_to(end_ids_);
  } catch (const nlohmann::json::exception& failure) {
    throw error(Code::data, "the tokenizer is malformed: {}", failure.what());
  }
  std::erase_if(end_ids_, [&](int64_t id) { return id < 0 || id >= std::ssize(tokenizer_->tokens()); });
  if (const std::optional<int64_t> id = special_id("eos_token")) end_ids_.insert(end_ids_.begin(), *id);
  try {
    template_ = jinja::parse(template_source_);
    // A base model may have a template whose turns end otherwise than its texts.
    const std::string turn =
        render({{plain_message("user", "a"), plain_message("assistant", kStandIn)}}, false);
    if (const size_t place = turn.rfind(kStandIn); place != std::string::npos) {
      if (const Closing closing = closing_of(turn.substr(place + kStandIn.size())); closing.bytes > 0)
        end_ids_.push_back(closing.id);
    }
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
  for (const auto& [name, value] : conversation.options) jinja::set_entry(variables, name, value);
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
  return prompt(Conversation{.messages = {plain_message("user", text)}});
}

Ints ChatFormat::prompt(const Conversation& conversation) const {
  return tokenizer_->encode(render(conversation, true));
}

std::optional<int64_t> ChatFormat::padding_id() const {
  if (const std::optional<int64_t> stated = special_id("pad_token")) return stated;
  // The files of BERT and RoBERTa leave theirs to transformers' classes.
  const std::optional<int64_t> of_bert = tokenizer_->id_of("[PAD]");
  return of_bert ? of_bert : tokenizer_->id_of("<pad>");
}

ChatFormat::Closing ChatFormat::closing_of(std::string_view after) const {
  const size_t spaces = std::min(after.size(), after.find_first_not_of(" \n\t"));
  Closing longest;
  for (const Tokenizer::AddedToken& token : tokenizer_->added_tokens()) {
    if (after.substr(spaces).starts_with(token.content) && spaces + token.content.size() > longest.bytes)
      longest = {.bytes = spaces + token.content.size(), .id = token.id};
  }
  return longest;
}

text::Span ChatFormat::find_as_last_answer(const Conversation& conversation, size_t index,
                                           const std::string& whole) const {
  const Conversation shorter = first_messages(conversation, index + 1);
  const std::string text = render(shorter, false);
  const text::Span there = find_answer(shorter, index, text);
  const std::string answer = text.substr(there.begin, there.end - there.begin);
  // Earlier answers may be the same.
  size_t here = whole.find(answer);
  for (size_t at = text.find(answer); at < there.begin && here != std::string::npos;
       at = text.find(answer, at + 1))
    here = whole.find(answer, here + 1);
  if (here == std::string::npos)
    throw error(Code::data, "the answer in message {} cannot be found in what the chat template writes",
                index + 1);
  return {here, here + answer.size()};
}

// Few templates mark their answers, and some write a turn differently once others follow it. So the answer is
// found by writing the conversation again with a stand-in for it, and seeing what has changed.
text::Span ChatFormat::find_answer(const Conversation& conversation, size_t index,
                                   const std::string& whole) const {
  Conversation changed = conversation;
  changed.messages[index] = plain_message("assistant", kStandIn);
  std::string other;
  try {
    other = render(changed, false);
  } catch (const Error&) {
    // A template may refuse a tool's result that follows no call.
    if (index + 1 == conversation.messages.size()) throw;
    return find_as_last_answer(conversation, index, whole);
  }
  const size_t place = other.rfind(kStandIn);
  if (place == std::string::npos)
    throw error(Code::data, "the chat template leaves out the answer in message {}", index + 1);
  const std::string_view before = std::string_view(other).substr(0, place);
  std::string_view after = std::string_view(other).substr(place + kStandIn.size());
  after.remove_prefix(closing_of(after).bytes);
  text::Span answer{.begin = static_cast<size_t>(std::ranges::mismatch(whole, before).in1 - whole.begin())};
  const auto shared_end = std::mismatch(whole.rbegin(), whole.rend(), after.rbegin(), after.rend()).first;
  answer.end = std::max<size_t>(answer.begin, whole.rend() - shared_end);
  // The model also has to write whatever the template puts between its prompt and the answer.
  if (index > 0) {
    const std::string asked = render(first_messages(conversation, index), true);
    const bool is_prompt = asked != render(first_messages(conversation, index), false);
    if (is_prompt && whole.starts_with(asked)) answer.begin = std::min(answer.begin, asked.size());
  }
  return answer;
}

MarkedTokens ChatFormat::mark(const Conversation& conversation, size_t most_tokens) const {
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
    if (!is_trained_answer(conversation.messages[index])) continue;
    const text::Span answer = find_answer(conversation, index, whole);
    const size_t end = ids_before(answer.end);
    for (size_t at = ids_before(answer.begin); at < end; ++at) marked.is_trained[at] = true;
    if (end > most_tokens) break;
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
