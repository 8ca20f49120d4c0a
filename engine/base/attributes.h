// Named constants that configure a node, with the value kinds that ONNX has.
#pragma once

#include <initializer_list>
#include <map>
#include <string>
#include <variant>
#include <vector>

#include "baton/engine/base/tensor.h"

namespace baton {

using Attribute =
    std::variant<int64_t, float, std::string, Ints, std::vector<float>, std::vector<std::string>, Tensor>;

class Attributes {
 public:
  using Map = std::map<std::string, Attribute, std::less<>>;

  Attributes() = default;
  Attributes(std::initializer_list<Map::value_type> values) : values_(values) {}

  bool has(std::string_view name) const { return values_.contains(name); }
  void set(const std::string& name, Attribute value) { values_.insert_or_assign(name, std::move(value)); }
  void erase(const std::string& name) { values_.erase(name); }
  const Map& all() const { return values_; }

  /// Throws if the attribute is missing or of another kind.
  template <typename T>
  const T& get(std::string_view name) const {
    const auto found = values_.find(name);
    if (found == values_.end()) throw error(Code::value, "attribute '{}' is missing", name);
    const T* value = std::get_if<T>(&found->second);
    if (value == nullptr) throw error(Code::value, "attribute '{}' has the wrong type", name);
    return *value;
  }

  template <typename T>
  T get(std::string_view name, const T& fallback) const {
    return has(name) ? get<T>(name) : fallback;
  }

  int64_t integer(std::string_view name) const { return get<int64_t>(name); }
  int64_t integer(std::string_view name, int64_t fallback) const { return get(name, fallback); }
  float real(std::string_view name) const { return get<float>(name); }
  float real(std::string_view name, float fallback) const { return get(name, fallback); }
  const Ints& ints(std::string_view name) const { return get<Ints>(name); }
  Ints ints(std::string_view name, const Ints& fallback) const { return get(name, fallback); }
  std::string text(std::string_view name, const std::string& fallback) const { return get(name, fallback); }
  bool flag(std::string_view name, bool fallback = false) const {
    return integer(name, fallback ? 1 : 0) != 0;
  }

 private:
  Map values_;
};

}  // namespace baton
