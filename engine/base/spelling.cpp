#include "baton/engine/base/spelling.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <numeric>

namespace baton {
namespace {

/// Enough for every type of layer.
constexpr size_t kMostChoices = 40;

size_t edit_distance(std::string_view a, std::string_view b) {
  constexpr size_t kLongest = 200;
  a = a.substr(0, kLongest);
  b = b.substr(0, kLongest);
  const auto lower = [](char c) { return std::tolower(static_cast<unsigned char>(c)); };
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t replaced = diagonal + (lower(letter) == lower(b[j - 1]) ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

std::string quoted_list(const Names& names, size_t most) {
  std::string text;
  for (size_t i = 0; i < std::min(names.size(), most); ++i)
    text += fmt::format("{}'{}'", i > 0 ? ", " : "", names[i]);
  if (names.size() > most) text += fmt::format(" and {} more", names.size() - most);
  return text;
}

std::string suggest(std::string_view name, const Names& known) {
  if (known.empty()) return "there is nothing to choose from here";
  std::vector<std::pair<size_t, std::string>> ranked;
  ranked.reserve(known.size());
  for (const auto& candidate : known) ranked.emplace_back(edit_distance(name, candidate), candidate);
  std::ranges::stable_sort(ranked, {}, [](const auto& entry) { return entry.first; });
  if (ranked[0].first <= std::max<size_t>(2, name.size() / 3) && ranked[0].first < name.size()) {
    return fmt::format("did you mean '{}'?", ranked[0].second);
  }
  Names nearest_first;
  nearest_first.reserve(ranked.size());
  for (const auto& entry : ranked) nearest_first.push_back(entry.second);
  return "choose from " + quoted_list(nearest_first, kMostChoices);
}

}  // namespace baton
