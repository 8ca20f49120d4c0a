#include "baton/engine/data/text/chat_sample.h"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace baton {
namespace {

using SampleJson = nlohmann::ordered_json;

constexpr std::string_view kNoWriter =
    "and no teacher can write it. That takes a frozen language model, and no 'pack', owner or clients";

/// A key whose value is null counts as missing, since tables that are saved as JSON have all keys in each
/// row.
bool has_value(const SampleJson& object, const char* key) {
  return object.contains(key) && !object[key].is_null();
}

std::string text_at(const SampleJson& object, const char* key) {
  if (!has_value(object, key)) throw error(Code::data, "'{}' is missing", key);
  if (!object[key].is_string())
    throw error(Code::data, "'{}' must be a string, but is {}", key, object[key].type_name());
  return object[key];
}

jinja::Value message_of(const std::string& role, const std::string& content) {
  return jinja::Dict{{"role", role}, {"content", content}};
}

jinja::Value read_message(SampleJson message) {
  static const std::map<std::string, std::string> synonyms = {{"human", "user"}, {"gpt", "assistant"}};
  if (!message.is_object()) throw error(Code::data, "it must be an object, but is {}", message.type_name());
  if (message.contains("from") && !message.contains("role"))
    message = {{"role", text_at(message, "from")}, {"content", text_at(message, "value")}};
  std::string role = text_at(message, "role");
  if (const auto usual = synonyms.find(role); usual != synonyms.end()) message["role"] = role = usual->second;
  // A template would write any role, and a mistyped assistant's answer would then not be trained.
  const Names roles = {"system", "developer", "user", "assistant", "tool", "ipython"};
  if (std::ranges::count(roles, role) == 0)
    throw error(Code::data, "its role '{}' is not known", role).hint(suggest(role, roles));
  if (has_value(message, "content") || !has_value(message, "tool_calls")) text_at(message, "content");
  if (has_value(message, "weight") && message["weight"] != 0 && message["weight"] != 1)
    throw error(Code::data, "its 'weight' must be 0 or 1, but is {}", message["weight"].dump());
  return jinja::from_json(message);
}

void add_messages(const SampleJson& sample, const char* key, Conversation& conversation) {
  if (!has_value(sample, key) || !sample[key].is_array())
    throw error(Code::data, "'{}' must be a list of messages", key);
  for (size_t index = 0; index < sample[key].size(); ++index) {
    try {
      const jinja::Value message = read_message(sample[key][index]);
      // The key `system` only stands in for such a message.
      if (index == 0 && message.find("role") == "system" && conversation.first_trained == 0 &&
          conversation.messages.size() == 1)
        conversation.messages.clear();
      conversation.messages.push_back(message);
    } catch (const Error& failure) {
      throw failure.within(fmt::format("message {} of '{}'", index + 1, key));
    }
  }
}

/// Alpaca's earlier turns, each a question and its answer.
void add_history(const SampleJson& history, Conversation& conversation) {
  const auto is_turn = [](const SampleJson& turn) {
    return turn.is_array() && turn.size() == 2 && turn[0].is_string() && turn[1].is_string();
  };
  if (!history.is_array() || !std::all_of(history.begin(), history.end(), is_turn))
    throw error(Code::data, "'history' must be a list of pairs of strings");
  for (const SampleJson& turn : history)
    conversation.messages.insert(conversation.messages.end(),
                                 {message_of("user", turn[0]), message_of("assistant", turn[1])});
}

/// All that may stand beside a sample's own turns.
Conversation read_setting_of(const SampleJson& sample) {
  Conversation conversation;
  if (has_value(sample, "tools")) {
    if (!sample["tools"].is_array()) throw error(Code::data, "'tools' must be a list");
    conversation.tools = jinja::from_json(sample["tools"]);
  }
  if (has_value(sample, "chat_template_kwargs")) {
    const jinja::Value options = jinja::from_json(sample["chat_template_kwargs"]);
    if (options.dict() == nullptr) throw error(Code::data, "'chat_template_kwargs' must be an object");
    conversation.options = *options.dict();
  }
  if (has_value(sample, "system") && !text_at(sample, "system").empty())
    conversation.messages.push_back(message_of("system", text_at(sample, "system")));
  if (has_value(sample, "history")) add_history(sample["history"], conversation);
  return conversation;
}

}  // namespace

MarkedTokens read_chat_sample(const SampleJson& sample, const ChatFormat& format, size_t most_tokens,
                              bool takes_prompts) {
  if (!sample.is_object())
    throw error(Code::data, "a sample must be an object, but this is {}", sample.type_name());
  Conversation conversation = read_setting_of(sample);
  const auto untrained = [](const Ints& ids) {
    return MarkedTokens{.ids = ids, .is_trained = std::vector<bool>(ids.size())};
  };
  const auto mark_answers = [&] {
    const bool ends_in_question =
        !conversation.messages.empty() && conversation.messages.back().find("role") == "user";
    const bool has_answer = std::ranges::any_of(
        std::span(conversation.messages).subspan(conversation.first_trained), is_trained_answer);
    if (takes_prompts && ends_in_question && !has_answer) return untrained(format.prompt(conversation));
    if (!has_answer)
      throw error(Code::data, "it has no answer: no message has the role 'assistant' and counts{}",
                  ends_in_question ? fmt::format(", {}", kNoWriter) : "");
    return format.mark(conversation, most_tokens);
  };
  // The template applies, as it will to the prompts of `baton generate`.
  const auto lacks = [&](const char* key) {
    if (has_value(sample, key)) return false;
    if (!takes_prompts) throw error(Code::data, "'{}' is missing, {}", key, kNoWriter);
    return true;
  };
  const auto mark_pair = [&](const std::string& prompt, const char* answer_key) {
    if (format.chat_template().empty() && conversation.messages.empty())
      return lacks(answer_key) ? untrained(format.prompt(prompt))
                               : format.mark(prompt, text_at(sample, answer_key));
    conversation.messages.push_back(message_of("user", prompt));
    if (!lacks(answer_key))
      conversation.messages.push_back(message_of("assistant", text_at(sample, answer_key)));
    return mark_answers();
  };
  for (const char* key : {"messages", "conversations"}) {
    if (!has_value(sample, key)) continue;
    add_messages(sample, key, conversation);
    return mark_answers();
  }
  if (has_value(sample, "prompt") && sample["prompt"].is_array()) {
    add_messages(sample, "prompt", conversation);
    conversation.first_trained = conversation.messages.size();
    if (!lacks("completion")) add_messages(sample, "completion", conversation);
    return mark_answers();
  }
  if (has_value(sample, "instruction")) {
    std::string prompt = text_at(sample, "instruction");
    if (has_value(sample, "input") && !text_at(sample, "input").empty())
      prompt += "\n\n" + text_at(sample, "input");
    return mark_pair(prompt, "output");
  }
  if (has_value(sample, "prompt") || has_value(sample, "completion")) {
    const std::string prompt = text_at(sample, "prompt");
    return mark_pair(prompt, "completion");
  }
  if (has_value(sample, "text")) return format.mark("", text_at(sample, "text"));
  Names keys;
  for (const auto& entry : sample.items()) keys.push_back(entry.key());
  throw error(Code::data, "a sample needs 'messages', 'prompt' and 'completion', or 'text', but this has {}",
              keys.empty() ? "no key" : quoted_list(keys, 8));
}

}  // namespace baton
