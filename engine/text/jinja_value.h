// The values of a Jinja template, which behave as Python's do. Copies share their content.
#pragma once

#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <variant>

#include "baton/engine/base/tensor.h"

namespace baton::jinja {

class Value;
using List = std::vector<Value>;
/// In the order of insertion.
using Dict = std::vector<std::pair<std::string, Value>>;

/// Bounds the time and the memory of one rendering. A unit is about a byte that is made or looked at.
class Budget {
 public:
  /// Throws once it is used up.
  void spend(size_t units);

 private:
  size_t left_ = size_t{1} << 27U;
};

class Value {
 public:
  struct Undefined {};
  /// The one kind of value that a template can change. No list or dictionary can hold one, so there is no
  /// cycle.
  struct Namespace {
    std::shared_ptr<Dict> entries;
  };

  Value() = default;
  // NOLINTBEGIN(google-explicit-constructor): functions return these as values.
  Value(std::nullptr_t) : content_(nullptr) {}
  Value(bool value) : content_(value) {}
  Value(int64_t value) : content_(value) {}
  Value(double value) : content_(value) {}
  Value(std::string text);
  Value(const char* text) : Value(std::string(text)) {}
  Value(List items);
  Value(Dict entries);
  Value(Namespace space) : content_(std::move(space)) {}
  // NOLINTEND(google-explicit-constructor)

  bool is_undefined() const { return std::holds_alternative<Undefined>(content_); }
  bool is_none() const { return std::holds_alternative<std::nullptr_t>(content_); }
  /// Each is null unless the value is of that kind.
  const bool* boolean() const { return std::get_if<bool>(&content_); }
  const int64_t* integer() const { return std::get_if<int64_t>(&content_); }
  const std::string* string() const { return shared<std::string>(); }
  const List* list() const { return shared<List>(); }
  const Dict* dict() const { return shared<Dict>(); }
  const Namespace* space() const { return std::get_if<Namespace>(&content_); }
  std::optional<double> number() const;

  /// These throw for another kind.
  int64_t as_integer() const;
  const std::string& as_string() const;
  /// What a loop goes over: the items, the keys or the characters.
  List items() const;

  bool is_true() const;
  /// As Python's str().
  std::string text() const;
  /// As Python's json.dumps(), with characters as they are.
  std::string json(std::optional<int64_t> indent = {}) const;
  /// The entry of a dictionary or a namespace. Undefined if there is none.
  Value find(std::string_view key) const;
  /// What a pass over all of it costs.
  size_t weight() const { return weight_; }
  const char* kind() const;

  friend bool operator==(const Value& a, const Value& b);

 private:
  template <typename T>
  const T* shared() const {
    const auto* held = std::get_if<std::shared_ptr<const T>>(&content_);
    return held == nullptr ? nullptr : held->get();
  }
  void contain(const Value& item);
  std::string spelled(bool is_json, std::optional<int64_t> indent, int64_t level) const;

  std::variant<Undefined, std::nullptr_t, bool, int64_t, double, std::shared_ptr<const std::string>,
               std::shared_ptr<const List>, std::shared_ptr<const Dict>, Namespace>
      content_;
  size_t weight_ = 64;
  int depth_ = 0;
};

Value from_json(const nlohmann::ordered_json& json);
/// Adds the entry, or replaces the one with that key.
void set_entry(Dict& entries, const std::string& key, Value value);

}  // namespace baton::jinja
