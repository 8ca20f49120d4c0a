// Hints for names that a user mistyped.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace baton {

using Names = std::vector<std::string>;

/// "did you mean 'x'?" where one of `known` is close to `name`; otherwise a list of the nearest ones.
std::string suggest(std::string_view name, const Names& known);

/// "'a', 'b', 'c'", cut short after `most` names.
std::string quoted_list(const Names& names, size_t most = 30);

/// The keys of a map, in its order.
template <typename Map>
Names keys_of(const Map& map) {
  Names names;
  names.reserve(map.size());
  for (const auto& entry : map) names.emplace_back(entry.first);
  return names;
}

/// The `name` member of each item.
template <typename Items>
Names names_of(const Items& items) {
  Names names;
  names.reserve(items.size());
  for (const auto& item : items) names.emplace_back(item.name);
  return names;
}

}  // namespace baton
