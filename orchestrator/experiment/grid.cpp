#include "baton/orchestrator/experiment/grid.h"

#include <algorithm>
#include <set>
#include "baton/engine/base/checksum.h"
#include "baton/orchestrator/experiment/yaml.h"

namespace baton {
namespace {

/// Splits at the commas that are outside of brackets, braces and quotes.
Names split_values(std::string_view text) {
  Names values = {""};
  int depth = 0;
  char quote = 0;
  char last = ',';
  for (const char character : text) {
    const auto among = [](char known, std::string_view all) {
      return all.find(known) != std::string_view::npos;
    };
    if (quote != 0) {
      const bool is_escaped = last == '\\' && quote == '"';
      if (character == quote && !is_escaped) quote = 0;
    } else if (among(character, "'\"") && among(last, ",[{:'")) {
      // A quote opens only where a YAML value begins, and not in the middle of a word.
      quote = character;
    } else if (among(character, "[{")) {
      ++depth;
    } else if (among(character, "]}")) {
      --depth;
    }
    if (character == ',' && depth == 0 && quote == 0)
      values.emplace_back();
    else if (character != ' ' || !values.back().empty())
      values.back() += character;
    if (character != ' ') last = character;
  }
  for (std::string& value : values) value.erase(value.find_last_not_of(' ') + 1);
  return values;
}

}  // namespace

Grid::Grid(const Names& variations) {
  for (const std::string& variation : variations) {
    const SourceLocation where{"--vary " + variation};
    const auto refusal = [&](const std::string& what) {
      return Error(Code::usage, what).at(where).hint("for example: --vary train.optimizer.lr=0.1,0.01");
    };
    const size_t equals = variation.find('=');
    if (equals == std::string::npos || equals == 0) throw refusal("this is no KEY=V1,V2");
    const std::string key = variation.substr(0, equals);
    if (std::ranges::count(keys, key) > 0) throw refusal(fmt::format("'{}' is varied twice", key));
    for (const std::string& earlier : keys) {
      if (earlier.starts_with(key + "."))
        throw Error(Code::usage, fmt::format("'{}' would replace '{}'", key, earlier))
            .at(where)
            .hint("vary the outer key first");
    }
    keys.push_back(key);
    const Names values = split_values(std::string_view(variation).substr(equals + 1));
    if (points.size() * values.size() > kMostPoints)
      throw error(Code::limit, "a sweep may have {} runs, and this one has more", kMostPoints).at(where);
    std::set<std::string> seen;
    for (const std::string& value : values) {
      if (value.empty()) throw refusal("a value is empty; write null to leave the key out");
      if (!seen.insert(value).second) throw refusal(fmt::format("the value {} is there twice", value));
      parse_yaml(value, where.file);  // Throws now, and not in the middle of the sweep.
    }
    std::vector<Names> extended;
    for (const Names& point : points) {
      for (const std::string& value : values) extended.emplace_back(point).push_back(value);
    }
    points = std::move(extended);
  }
}

Names Grid::assignments(const Names& point) const {
  Names all;
  for (size_t i = 0; i < keys.size(); ++i) all.push_back(keys[i] + "=" + point[i]);
  return all;
}

std::string Grid::folder_name(const Names& point) const {
  constexpr size_t kLongestPart = 24;
  constexpr size_t kLongest = 100;
  Names sorted = assignments(point);
  std::ranges::sort(sorted);
  Checksum checksum;
  std::string name;
  for (const std::string& assignment : sorted) {
    checksum.add(assignment + "\n");
    const size_t last_part = assignment.rfind('.', assignment.find('=')) + 1;
    name += assignment.substr(last_part, kLongestPart) + "_";
  }
  std::ranges::replace_if(
      name, [](unsigned char c) { return std::isalnum(c) == 0 && c != '.' && c != '_'; }, '-');
  return name.substr(0, kLongest) + checksum.text().substr(0, 8);
}

}  // namespace baton
