#include "baton/engine/base/setting.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>

#include "baton/engine/base/units.h"

namespace baton {
namespace {

bool contains(const Names& names, std::string_view name) {
  return std::ranges::find(names, name) != names.end();
}

std::string describe(Setting::Kind kind) {
  static constexpr std::array kNames = {"nothing", "a single value", "a list", "a map of keys"};
  return kNames.at(static_cast<size_t>(kind));
}

}  // namespace

Setting Setting::list(std::initializer_list<Setting> items) {
  Setting result;
  result.kind_ = Kind::list;
  result.children_ = items;
  return result;
}

Setting Setting::map(std::initializer_list<std::pair<std::string, Setting>> entries) {
  Setting result;
  result.kind_ = Kind::map;
  for (const auto& [key, value] : entries) result.set(key, value);
  return result;
}

std::string Setting::label() const { return key_.empty() ? "this entry" : fmt::format("'{}'", key_); }

void Setting::require(Kind kind) {
  if (kind_ == Kind::null) kind_ = kind;
  if (kind_ == kind) return;
  throw fault(Code::value, "{} must be {}, but is {}", label(), describe(kind),
              is_scalar() ? fmt::format("'{}'", text_) : describe(kind_));
}

Setting& Setting::append(Setting item) {
  item.key_.clear();
  return items().emplace_back(std::move(item));
}

Setting& Setting::add(const std::string& key, Setting value, const SourceLocation& key_where) {
  value.key_ = key;
  if (value.where_.file.empty()) value.where_ = where_;
  value.key_where_ = key_where.file.empty() ? value.where_ : key_where;
  return entries().emplace_back(std::move(value));
}

Setting& Setting::set(const std::string& key, Setting value, const SourceLocation& key_where) {
  std::erase_if(entries(), [&](const Setting& entry) { return entry.key_ == key; });
  return add(key, std::move(value), key_where);
}

void Setting::assign(Setting value) {
  kind_ = value.kind_;
  text_ = std::move(value.text_);
  children_ = std::move(value.children_);
}

std::list<Setting>& Setting::items() {
  require(Kind::list);
  return children_;
}

std::list<Setting>& Setting::entries() {
  require(Kind::map);
  return children_;
}

Setting& Setting::allow(const Names& keys, const Names& unbuilt) {
  for (const Setting& entry : entries()) {
    if (contains(keys, entry.key_)) continue;
    if (contains(unbuilt, entry.key_)) {
      throw error(Code::unsupported, "key '{}' is not built yet", entry.key_).at(entry.key_where_);
    }
    throw error(Code::key, "unknown key '{}'{}", entry.key_, key_.empty() ? "" : " in " + label())
        .at(entry.key_where_)
        .hint(suggest(entry.key_, keys));
  }
  return *this;
}

Setting* Setting::find(std::string_view key) {
  const auto found = std::ranges::find(entries(), key, &Setting::key_);
  return found == children_.end() || found->kind_ == Kind::null ? nullptr : &*found;
}

Setting& Setting::at(std::string_view key) {
  if (Setting* found = find(key)) return *found;
  throw fault(Code::key, "{} needs a value for '{}'", label(), key);
}

Setting& Setting::get(const std::string& key, Setting fallback) {
  if (Setting* found = find(key)) return *found;
  fallback.is_default_ = true;
  return set(key, std::move(fallback));
}

void Setting::expand_word() {
  if (!is_scalar()) return;
  const std::string word = text_;
  assign(map());
  add("type", word);
}

std::string Setting::type(const Names& types, const Names& unbuilt) {
  expand_word();
  if (find("type") == nullptr) {
    throw fault(Code::key, "{} needs a value for 'type'", label())
        .hint(fmt::format("write it as {{type: NAME, ...}}, with one of {}", quoted_list(types)));
  }
  return at("type").choice(types, unbuilt);
}

const std::string& Setting::text() const {
  if (!is_scalar())
    throw fault(Code::value, "{} must be a single value, but is {}", label(), describe(kind_));
  return text_;
}

std::string Setting::choice(const Names& choices, const Names& unbuilt) const {
  if (contains(choices, text())) return text_;
  if (contains(unbuilt, text_)) throw fault(Code::unsupported, "{} '{}' is not built yet", key_, text_);
  throw fault(Code::value, "unknown {} '{}'", key_.empty() ? "value" : key_, text_)
      .hint(suggest(text_, choices));
}

bool Setting::boolean() const {
  std::string word = text();
  std::ranges::transform(word, word.begin(), [](unsigned char c) { return std::tolower(c); });
  if (word == "true" || word == "yes" || word == "on") return true;
  if (word == "false" || word == "no" || word == "off") return false;
  throw fault(Code::value, "{} must be true or false, but is '{}'", label(), text_);
}

template <typename Parse>
auto Setting::parsed(Parse parse) const {
  const std::string& value = text();
  try {
    return parse(value);
  } catch (const Error& failure) {
    throw failure.within(label()).at(where_);
  }
}

double Setting::number(Range range) const {
  const double value = parsed(parse_number);
  if (value < range.low || (range.low_open && value == range.low)) {
    throw fault(Code::value, "{} must be {} {}, but is {}", label(), range.low_open ? "above" : "at least",
                range.low, text_);
  }
  if (value > range.high || (range.high_open && value == range.high)) {
    throw fault(Code::value, "{} must be {} {}, but is {}", label(), range.high_open ? "below" : "at most",
                range.high, text_);
  }
  return value;
}

int64_t Setting::integer(Range range) const {
  constexpr double kLargestExact = 0x1p53 - 1;
  range.low = std::max(range.low, -kLargestExact);
  range.high = std::min(range.high, kLargestExact);
  const double value = number(range);
  if (value != std::floor(value))
    throw fault(Code::value, "{} must be a whole number, but is {}", label(), text_);
  return static_cast<int64_t>(value);
}

int64_t Setting::bytes() const { return parsed(parse_bytes); }
double Setting::bandwidth() const { return parsed(parse_bandwidth); }

int64_t Setting::duration_ms() const { return parsed(parse_duration_ms); }

Ints Setting::integers(size_t count, Range range) const {
  Ints values;
  if (!is_list()) {
    values.assign(count, integer(range));
    return values;
  }
  if (children_.size() != count) {
    throw fault(Code::value, "{} must be one number or a list of {}, but has {}", label(), count,
                children_.size());
  }
  for (const Setting& item : children_) values.push_back(item.integer(range));
  return values;
}

}  // namespace baton
