#include "baton/engine/text/jinja_value.h"

#include <fmt/ranges.h>
#include <algorithm>
#include <nlohmann/json.hpp>

#include "baton/engine/base/spelling.h"
#include "baton/engine/text/unicode.h"

namespace baton::jinja {
namespace {

std::string json_string(const std::string& text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

std::string python_string(const std::string& text) {
  const char quote = text.find('\'') != std::string::npos && text.find('"') == std::string::npos ? '"' : '\'';
  std::string result(1, quote);
  for (const char character : text) {
    if (const size_t control = std::string_view("\n\r\t").find(character);
        control != std::string_view::npos) {
      result += {'\\', "nrt"[control]};
    } else if (static_cast<unsigned char>(character) < ' ' || character == 127) {
      result += fmt::format("\\x{:02x}", static_cast<int>(character));
    } else {
      if (character == quote || character == '\\') result += '\\';
      result += character;
    }
  }
  return result + quote;
}

std::string python_number(double value) {
  const std::string text = fmt::format("{}", value);
  return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}

}  // namespace

void Budget::spend(size_t units) {
  if (units > left_) throw error(Code::limit, "it does too much work, or writes too much");
  left_ -= units;
}

Value::Value(std::string text) {
  weight_ += text.size();
  content_ = std::make_shared<const std::string>(std::move(text));
}

Value::Value(List items) {
  for (const Value& item : items) contain(item);
  content_ = std::make_shared<const List>(std::move(items));
}

Value::Value(Dict entries) {
  for (const auto& [key, value] : entries) {
    contain(value);
    weight_ += key.size();
  }
  content_ = std::make_shared<const Dict>(std::move(entries));
}

void Value::contain(const Value& item) {
  constexpr int kDeepestValue = 80;
  constexpr size_t kHeaviest = size_t{1} << 30U;
  if (item.space() != nullptr) throw error(Code::unsupported, "a namespace cannot be put into another value");
  weight_ += item.weight_;
  depth_ = std::max(depth_, item.depth_ + 1);
  if (depth_ > kDeepestValue || weight_ > kHeaviest) throw error(Code::limit, "it makes too large a value");
}

std::optional<double> Value::number() const {
  if (const auto* real = std::get_if<double>(&content_)) return *real;
  if (integer() != nullptr) return static_cast<double>(*integer());
  if (boolean() != nullptr) return *boolean() ? 1 : 0;
  return std::nullopt;
}

const char* Value::kind() const {
  constexpr std::array kKinds = {"an undefined value", "none",   "a boolean",    "a whole number", "a number",
                                 "a string",           "a list", "a dictionary", "a namespace"};
  return kKinds.at(content_.index());
}

int64_t Value::as_integer() const {
  if (integer() == nullptr) throw error(Code::data, "it needs a whole number, but has {}", kind());
  return *integer();
}

const std::string& Value::as_string() const {
  if (string() == nullptr) throw error(Code::data, "it needs a string, but has {}", kind());
  return *string();
}

List Value::items() const {
  if (list() != nullptr) return *list();
  List items;
  if (dict() != nullptr) {
    for (const auto& entry : *dict()) items.emplace_back(entry.first);
  } else if (string() != nullptr) {
    constexpr size_t kLongest = 1 << 20;
    if (string()->size() > kLongest) throw error(Code::limit, "it goes over too long a string");
    for (const char32_t character : text::code_points(*string()))
      items.emplace_back(text::to_utf8({&character, 1}));
  } else if (!is_undefined()) {
    throw error(Code::data, "it cannot go over {}", kind());
  }
  return items;
}

bool Value::is_true() const {
  if (string() != nullptr) return !string()->empty();
  if (list() != nullptr) return !list()->empty();
  if (dict() != nullptr) return !dict()->empty();
  return space() != nullptr || number().value_or(0) != 0;
}

std::string Value::text() const {
  if (is_undefined()) return "";
  return string() != nullptr ? *string() : spelled(false, {}, 0);
}

std::string Value::json(std::optional<int64_t> indent) const { return spelled(true, indent, 0); }

std::string Value::spelled(bool is_json, std::optional<int64_t> indent, int64_t level) const {
  const auto quoted = is_json ? json_string : python_string;
  if (is_none()) return is_json ? "null" : "None";
  if (boolean() != nullptr)
    return is_json ? fmt::to_string(*boolean()) : Names{"False", "True"}[*boolean() ? 1 : 0];
  if (integer() != nullptr) return std::to_string(*integer());
  if (const std::optional<double> real = number()) return python_number(*real);
  if (string() != nullptr) return quoted(*string());
  Names parts;
  if (list() != nullptr) {
    for (const Value& item : *list()) parts.push_back(item.spelled(is_json, indent, level + 1));
  } else if (dict() != nullptr) {
    for (const auto& [key, value] : *dict())
      parts.push_back(quoted(key) + ": " + value.spelled(is_json, indent, level + 1));
  } else {
    throw error(Code::data, "it cannot write {}", kind());
  }
  const std::string_view brackets = list() != nullptr ? "[]" : "{}";
  if (!indent || parts.empty())
    return fmt::format("{}{}{}", brackets[0], fmt::join(parts, ", "), brackets[1]);
  const std::string outer = "\n" + std::string(*indent * level, ' ');
  const std::string inner = outer + std::string(*indent, ' ');
  return fmt::format("{}{}{}{}{}", brackets[0], inner, fmt::join(parts, "," + inner), outer, brackets[1]);
}

Value Value::find(std::string_view key) const {
  const Dict* entries = space() != nullptr ? space()->entries.get() : dict();
  if (entries == nullptr) return {};
  const auto found = std::ranges::find(*entries, key, &Dict::value_type::first);
  return found == entries->end() ? Value() : found->second;
}

bool operator==(const Value& a, const Value& b) {
  if (a.number() && b.number()) return a.number() == b.number();
  if (a.content_.index() != b.content_.index()) return false;
  if (a.string() != nullptr) return *a.string() == *b.string();
  if (a.list() != nullptr) return a.list() == b.list() || *a.list() == *b.list();
  if (a.dict() != nullptr) {
    return a.dict()->size() == b.dict()->size() && std::ranges::all_of(*a.dict(), [&](const auto& entry) {
             return b.find(entry.first) == entry.second;
           });
  }
  return a.space() == nullptr || a.space()->entries == b.space()->entries;
}

Value from_json(const nlohmann::ordered_json& json) {
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number_integer()) return json.get<int64_t>();
  if (json.is_number()) return json.get<double>();
  if (json.is_string()) return json.get<std::string>();
  if (json.is_array()) {
    List items;
    for (const auto& item : json) items.push_back(from_json(item));
    return items;
  }
  if (!json.is_object()) return nullptr;
  Dict entries;
  for (const auto& entry : json.items()) entries.emplace_back(entry.key(), from_json(entry.value()));
  return entries;
}

void set_entry(Dict& entries, const std::string& key, Value value) {
  const auto found = std::ranges::find(entries, key, &Dict::value_type::first);
  if (found == entries.end()) {
    entries.emplace_back(key, std::move(value));
  } else {
    found->second = std::move(value);
  }
}

}  // namespace baton::jinja
