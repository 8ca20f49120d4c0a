#include "baton/engine/text/jinja_library.h"

#include <algorithm>
#include <cmath>

#include "baton/engine/text/unicode.h"

namespace baton::jinja {
namespace {

/// What making one item of a list costs.
constexpr size_t kItemUnits = 64;

Error lacking(std::string_view kind, std::string_view name) {
  return error(Code::unsupported, "the {} '{}' is not supported", kind, name);
}

/// So that an option is never ignored in silence.
void allow(const Call& call, size_t most_arguments, std::initializer_list<std::string_view> keywords = {}) {
  if (call.arguments.size() > most_arguments)
    throw error(Code::unsupported, "'{}' is not supported with so many arguments", call.name);
  for (const auto& entry : call.keywords) {
    if (std::ranges::count(keywords, entry.first) == 0) throw lacking(call.name + " option", entry.first);
  }
}

/// Python counts the four separators from U+001C as spaces too.
bool is_python_space(char32_t character) {
  return text::is_white_space(character) || (character >= 0x1C && character <= 0x1F);
}

std::string stripped(const std::string& text, const Value& given, bool left, bool right) {
  const std::u32string chosen = given.string() != nullptr ? text::code_points(*given.string()) : U"";
  const auto goes = [&](char32_t character) {
    return given.string() != nullptr ? chosen.find(character) != std::u32string::npos
                                     : is_python_space(character);
  };
  const std::u32string all = text::code_points(text);
  std::u32string_view rest = all;
  while (left && !rest.empty() && goes(rest.front())) rest.remove_prefix(1);
  while (right && !rest.empty() && goes(rest.back())) rest.remove_suffix(1);
  return text::to_utf8(rest);
}

List split_text(const Call& call) {
  allow(call, 3);
  std::string_view rest = call.arguments[0].as_string();
  const std::string separator = call.argument(1).as_string();
  if (separator.empty()) throw error(Code::data, "it splits at an empty string");
  int64_t splits_left = call.arguments.size() > 2 ? call.arguments[2].as_integer() : -1;
  List parts;
  for (size_t at = rest.find(separator); at != std::string_view::npos && splits_left != 0;
       at = rest.find(separator), --splits_left) {
    call.budget.spend(kItemUnits);
    parts.emplace_back(std::string(rest.substr(0, at)));
    rest.remove_prefix(at + separator.size());
  }
  parts.emplace_back(std::string(rest));
  return parts;
}

std::string replaced(const Call& call) {
  allow(call, 3);
  const std::string text = call.arguments[0].text();
  const std::string old = call.argument(1).as_string();
  const std::string replacement = call.argument(2).as_string();
  if (old.empty()) throw lacking("replacement of", "");
  for (size_t at = text.find(old); at != std::string::npos; at = text.find(old, at + old.size()))
    call.budget.spend(replacement.size());
  return text::replace_all(text, old, replacement);
}

std::string joined(const Value& items, const std::string& separator, Budget& budget) {
  std::string text;
  bool is_first = true;
  for (const Value& item : items.items()) {
    budget.spend(separator.size() + kItemUnits);
    text += (is_first ? "" : separator) + item.text();
    is_first = false;
  }
  return text;
}

List pairs_of(const Value& object) {
  List pairs;
  for (const Value& key : object.items()) pairs.emplace_back(List{key, object.find(key.as_string())});
  return pairs;
}

bool is_inside(const Value& part, const Value& whole) {
  if (whole.string() != nullptr) return whole.string()->find(part.as_string()) != std::string::npos;
  return std::ranges::count(whole.items(), part) > 0;
}

Value compared(std::string_view sign, const Value& a, const Value& b) {
  const std::partial_ordering order =
      a.number() && b.number() ? a.number() <=> b.number() : a.as_string() <=> b.as_string();
  if (order == 0) return sign.size() == 2;
  return sign[0] == '<' ? order < 0 : order > 0;
}

Value calculated(std::string_view sign, const Value& a, const Value& b) {
  const std::optional<double> x = a.number();
  const std::optional<double> y = b.number();
  if (!x || !y) throw error(Code::data, "it cannot apply '{}' to {} and {}", sign, a.kind(), b.kind());
  if (*y == 0 && (sign[0] == '/' || sign == "%")) throw error(Code::data, "it divides by zero");
  double result = *x * *y;
  if (sign == "/") return *x / *y;
  if (sign == "+") result = *x + *y;
  if (sign == "-") result = *x - *y;
  if (sign == "//") result = std::floor(*x / *y);
  if (sign == "%") result = *x - (std::floor(*x / *y) * *y);
  if (a.integer() == nullptr || b.integer() == nullptr) return result;
  if (std::abs(result) > 0x1p53) throw error(Code::limit, "it makes too large a number");
  return static_cast<int64_t>(result);
}

/// The filters select, reject, selectattr and rejectattr.
List selected(const Call& call) {
  allow(call, 4);
  const size_t test_place = call.name.ends_with("attr") ? 2 : 1;
  List kept;
  for (const Value& item : call.arguments[0].items()) {
    const Value subject = test_place == 2 ? item.find(call.argument(1).as_string()) : item;
    const Value other = call.argument(test_place + 1);
    call.budget.spend(other.weight());
    const bool passes =
        call.arguments.size() > test_place
            ? passes_test({call.arguments[test_place].as_string(), {subject, other}, {}, call.budget})
            : subject.is_true();
    if (passes == call.name.starts_with("select")) kept.push_back(item);
  }
  return kept;
}

Value as_json(const Call& call) {
  allow(call, 1, {"indent", "ensure_ascii"});
  if (call.argument(1, "ensure_ascii").is_true()) throw lacking("tojson option", "ensure_ascii");
  const Value indent = call.argument(1, "indent");
  if (indent.integer() == nullptr) return call.arguments[0].json();
  if (*indent.integer() < 0 || *indent.integer() > 8) throw lacking("indent", indent.text());
  return call.arguments[0].json(*indent.integer());
}

/// The filters that take no argument.
Value plain_filter(const Call& call) {
  const std::string& name = call.name;
  const Value& subject = call.arguments[0];
  if (name == "safe") return subject;
  if (name == "string") return subject.text();
  if (name == "lower") return text::to_lower(subject.text());
  if (name == "upper") return text::to_upper(subject.text());
  if (name == "items") return pairs_of(subject);
  if (name == "length" && subject.string() != nullptr)
    return static_cast<int64_t>(text::code_points(*subject.string()).size());
  if (name != "length" && name != "list" && name != "first" && name != "last") throw lacking("filter", name);
  const List items = subject.items();
  call.budget.spend(items.size() * kItemUnits);
  if (name == "length") return static_cast<int64_t>(items.size());
  if (name == "list") return items;
  if (items.empty()) return {};
  return name == "first" ? items.front() : items.back();
}

/// The places that a slice takes from `size` items, as in Python.
Ints sliced_places(int64_t size, const Value& start, const Value& stop, const Value& step) {
  const int64_t stride = step.is_none() ? 1 : std::clamp(step.as_integer(), -size - 1, size + 1);
  if (stride == 0) throw error(Code::data, "a slice has the step 0");
  const int64_t lowest = stride > 0 ? 0 : -1;
  const int64_t highest = size + lowest;
  const auto place = [&](const Value& bound, bool is_lowest_by_default) {
    if (bound.is_none()) return is_lowest_by_default ? lowest : highest;
    return std::clamp(bound.as_integer() + (bound.as_integer() < 0 ? size : 0), lowest, highest);
  };
  Ints places;
  for (int64_t at = place(start, stride > 0), end = place(stop, stride < 0); stride > 0 ? at < end : at > end;
       at += stride)
    places.push_back(at);
  return places;
}

}  // namespace

Value apply_operator(std::string_view sign, const Value& a, const Value& b, Budget& budget) {
  if (sign == "==" || sign == "!=") {
    budget.spend(std::min(a.weight(), b.weight()));
    return (a == b) == (sign == "==");
  }
  budget.spend(a.weight() + b.weight());
  if (sign == "in") return is_inside(a, b);
  if (sign[0] == '<' || sign[0] == '>') return compared(sign, a, b);
  if (sign == "~" || (sign == "+" && a.string() != nullptr && b.string() != nullptr))
    return a.text() + b.text();
  if (sign != "+" || a.list() == nullptr || b.list() == nullptr) return calculated(sign, a, b);
  List both = *a.list();
  both.insert(both.end(), b.list()->begin(), b.list()->end());
  return both;
}

Value item_of(const Value& object, const Value& key, Budget& budget) {
  if (object.is_undefined()) throw error(Code::data, "it takes '{}' of something undefined", key.text());
  if (key.string() != nullptr) return object.find(*key.string());
  if (key.integer() == nullptr || (object.list() == nullptr && object.string() == nullptr)) return {};
  if (object.string() != nullptr) {
    budget.spend(object.weight() * kItemUnits);
    return item_of(object.items(), key, budget);
  }
  const List& items = *object.list();
  const int64_t place = *key.integer() + (*key.integer() < 0 ? std::ssize(items) : 0);
  return place >= 0 && place < std::ssize(items) ? items[place] : Value();
}

Value slice_of(const Value& object, const Value& start, const Value& stop, const Value& step) {
  if (const List* items = object.list()) {
    List taken;
    for (const int64_t place : sliced_places(std::ssize(*items), start, stop, step))
      taken.push_back((*items)[place]);
    return taken;
  }
  const std::u32string characters = text::code_points(object.as_string());
  std::u32string taken;
  for (const int64_t place : sliced_places(std::ssize(characters), start, stop, step))
    taken += characters[place];
  return text::to_utf8(taken);
}

Value call_function(const Call& call) {
  if (call.name == "raise_exception")
    throw error(Code::data, "it refuses the conversation: {}", call.argument(0).text());
  if (call.name == "namespace" && call.arguments.empty())
    return Value::Namespace{std::make_shared<Dict>(*Value(call.keywords).dict())};
  if (call.name != "range") throw lacking("function", call.name);
  allow(call, 3);
  const size_t given = call.arguments.size();
  const int64_t stop = call.argument(given > 1 ? 1 : 0).as_integer();
  const int64_t step = given > 2 ? call.arguments[2].as_integer() : 1;
  List numbers;
  for (int64_t at = given > 1 ? call.arguments[0].as_integer() : 0; step > 0 ? at < stop : at > stop;) {
    call.budget.spend(kItemUnits);
    numbers.emplace_back(at);
    if (__builtin_add_overflow(at, step, &at)) break;
  }
  return numbers;
}

Value call_method(const Call& call) {
  const std::string& name = call.name;
  const Value& object = call.arguments[0];
  if (name == "split") return split_text(call);
  if (name == "replace") return replaced(call);
  allow(call, name == "get" ? 3 : 2);
  if (object.dict() != nullptr) {
    if (name == "items") return pairs_of(object);
    if (name == "keys") return object.items();
    if (name != "get") throw lacking("method", name);
    Value found = object.find(call.argument(1).text());
    if (!found.is_undefined()) return found;
    return call.arguments.size() > 2 ? call.arguments[2] : nullptr;
  }
  if (name == "strip" || name == "lstrip" || name == "rstrip")
    return stripped(object.as_string(), call.argument(1), name != "rstrip", name != "lstrip");
  if (name == "startswith") return object.as_string().starts_with(call.argument(1).as_string());
  if (name == "endswith") return object.as_string().ends_with(call.argument(1).as_string());
  if (name == "join") return joined(call.argument(1), object.as_string(), call.budget);
  if (name == "lower" || name == "upper") return plain_filter(call);
  throw lacking("method", name);
}

Value apply_filter(const Call& call) {
  const std::string& name = call.name;
  const Value& subject = call.arguments[0];
  if (name == "tojson") return as_json(call);
  if (name == "replace") return replaced(call);
  if (name == "select" || name == "reject" || name == "selectattr" || name == "rejectattr")
    return selected(call);
  if (name == "default") {
    allow(call, 3);
    const bool is_missing = call.argument(2).is_true() ? !subject.is_true() : subject.is_undefined();
    return is_missing ? call.argument(1) : subject;
  }
  if (name == "trim" || name == "join") {
    allow(call, 2);
    return name == "trim" ? stripped(subject.text(), call.argument(1), true, true)
                          : joined(subject, call.argument(1).text(), call.budget);
  }
  const Value result = plain_filter(call);
  allow(call, 1);
  return result;
}

bool passes_test(const Call& call) {
  const std::string& name = call.name;
  const Value& subject = call.arguments[0];
  const bool is_sequence =
      subject.string() != nullptr || subject.list() != nullptr || subject.dict() != nullptr;
  if (name == "defined" || name == "undefined") return subject.is_undefined() == (name == "undefined");
  if (name == "none") return subject.is_none();
  if (name == "true" || name == "false")
    return subject.boolean() != nullptr && subject.is_true() == (name == "true");
  if (name == "boolean") return subject.boolean() != nullptr;
  if (name == "number") return subject.number().has_value();
  if (name == "string") return subject.string() != nullptr;
  if (name == "mapping") return subject.dict() != nullptr;
  if (name == "iterable" || name == "sequence") return is_sequence || subject.is_undefined();
  if (name == "equalto" || name == "eq" || name == "==") return subject == call.argument(1);
  if (name == "ne" || name == "!=") return subject != call.argument(1);
  if (name == "in") return is_inside(subject, call.argument(1));
  if (name == "even" || name == "odd") return (subject.as_integer() % 2 == 0) == (name == "even");
  throw lacking("test", name);
}

}  // namespace baton::jinja
