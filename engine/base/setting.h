// A tree of settings that remembers where each came from. Readers take typed values from it, and every
// default that they use is written back, so the tree ends as a full record of what ran. All failures are
// Errors with the place.
#pragma once

#include <concepts>
#include <initializer_list>
#include <limits>
#include <list>
#include <string>
#include <string_view>
#include <utility>

#include "baton/engine/base/spelling.h"
#include "baton/engine/base/tensor.h"

namespace baton {

/// The numbers that a setting may take. The ends are included unless marked open.
struct Range {
  double low = -std::numeric_limits<float>::max();
  double high = std::numeric_limits<float>::max();
  bool low_open = false;
  bool high_open = false;
};
inline constexpr Range kPositive{.low = 0, .low_open = true};
inline constexpr Range kNonNegative{.low = 0};
inline constexpr Range kFraction{.low = 0, .high = 1};
inline constexpr Range kBelowOne{.low = 0, .high = 1, .high_open = true};
inline constexpr Range kCount{.low = 1, .high = 2e9};
inline constexpr Range kCountOrZero{.low = 0, .high = 2e9};

class Setting {
 public:
  enum class Kind : uint8_t { null, scalar, list, map };

  Setting() = default;
  // NOLINTBEGIN(google-explicit-constructor): literals read as settings.
  Setting(std::string text) : kind_(Kind::scalar), text_(std::move(text)) {}
  Setting(const char* text) : Setting(std::string(text)) {}
  template <typename T>
  requires std::is_arithmetic_v<T> Setting(T value) : Setting(fmt::format("{}", value)) {}
  // NOLINTEND(google-explicit-constructor)

  static Setting list(std::initializer_list<Setting> items = {});
  static Setting map(std::initializer_list<std::pair<std::string, Setting>> entries = {});

  Kind kind() const { return kind_; }
  bool is_scalar() const { return kind_ == Kind::scalar; }
  bool is_list() const { return kind_ == Kind::list; }
  bool is_map() const { return kind_ == Kind::map; }
  /// Whether get() filled it in.
  bool is_default() const { return is_default_; }
  /// The key under which a map holds this setting.
  const std::string& key() const { return key_; }
  const SourceLocation& where() const { return where_; }
  const SourceLocation& key_where() const { return key_where_; }
  void locate(SourceLocation where) { where_ = std::move(where); }
  void locate(SourceLocation where, SourceLocation key_where) {
    where_ = std::move(where);
    key_where_ = std::move(key_where);
  }

  /// The items of a list or the entries of a map. References to them stay valid while others are added.
  std::list<Setting>& children() { return children_; }
  const std::list<Setting>& children() const { return children_; }
  Setting& append(Setting item);
  /// Adds an entry whose key the map does not have yet.
  Setting& add(const std::string& key, Setting value, const SourceLocation& key_where = {});
  /// Adds an entry, or replaces the one with that key.
  Setting& set(const std::string& key, Setting value, const SourceLocation& key_where = {});
  /// Replaces the value and keeps the key and the place.
  void assign(Setting value);

  /// These check the kind first. A missing value counts as an empty list or map.
  std::list<Setting>& items();
  std::list<Setting>& entries();
  /// Refuses any other key and suggests the nearest. Keys in `unbuilt` are refused as not built yet.
  Setting& allow(const Names& keys, const Names& unbuilt = {});
  /// An entry whose value is null counts as missing.
  Setting* find(std::string_view key);
  Setting& at(std::string_view key);
  Setting& get(const std::string& key, Setting fallback);
  /// Turns a bare word into `{type: word}`.
  void expand_word();
  /// Reads `type` from a map or a bare word.
  std::string type(const Names& types, const Names& unbuilt = {});

  const std::string& text() const;
  std::string choice(const Names& choices, const Names& unbuilt = {}) const;
  bool boolean() const;
  double number(Range range = {}) const;
  int64_t integer(Range range = kCount) const;
  int64_t bytes() const;
  int64_t duration_ms() const;
  /// In bytes a second.
  double bandwidth() const;
  /// A list of `count` values, or one value that stands for all of them.
  Ints integers(size_t count, Range range = kCount) const;

  /// An error placed at this setting.
  template <typename... Args>
  [[nodiscard]] Error fault(Code code, fmt::format_string<Args...> format, Args&&... args) const {
    return error(code, format, std::forward<Args>(args)...).at(where_);
  }

 private:
  std::string label() const;
  void require(Kind kind);
  template <typename Parse>
  auto parsed(Parse parse) const;

  Kind kind_ = Kind::null;
  bool is_default_ = false;
  std::string key_;
  std::string text_;
  std::list<Setting> children_;
  SourceLocation where_;
  SourceLocation key_where_;
};

}  // namespace baton
