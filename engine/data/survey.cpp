#include "baton/engine/data/survey.h"

#include <algorithm>
#include <cmath>
#include "baton/engine/data/reading.h"
#include "baton/engine/data/text_file.h"

namespace baton {
namespace {

/// Lists that agree keep their order, which the experiment may have stated.
void unite(Names& all, const Names& more) {
  if (all == more || more.empty()) return;
  if (all.empty()) {
    all = more;
    return;
  }
  const ClassIndex known(all);
  std::ranges::copy_if(more, std::back_inserter(all),
                       [&](const std::string& name) { return !known.find(name); });
  std::ranges::sort(all);
}

// Chan's formula for the squares of two groups together.
void add_numbers(Column& all, const Column& more) {
  if (more.count == 0) return;
  const double count = all.count + more.count;
  const double distance = more.mean - all.mean;
  all.squares += more.squares + (distance * distance * all.count * more.count / count);
  all.mean = all.count == 0 ? more.mean : all.mean + (distance * more.count / count);
  all.count = count;
  // Statistics that were stated, or that stay with their owners, come without squares.
  if (all.squares > 0) all.deviation = std::sqrt(all.squares / count);
}

void add_columns(Encoding& all, const Encoding& more, const std::string& first, const std::string& device) {
  std::unordered_multimap<std::string, const Column*> unmatched;
  for (const Column& column : more.columns) unmatched.emplace(folded(column.name), &column);
  // A table may have both 'T' and 't'.
  const auto take_twin = [&](const std::string& name) {
    const auto [begin, end] = unmatched.equal_range(folded(name));
    const auto exact =
        std::find_if(begin, end, [&](const auto& entry) { return entry.second->name == name; });
    return exact == end ? unmatched.extract(folded(name)) : unmatched.extract(exact);
  };
  Names lacking;
  for (Column& column : all.columns) {
    const auto twin = take_twin(column.name);
    if (twin.empty()) {
      lacking.push_back(column.name);
      continue;
    }
    unite(column.categories, twin.mapped()->categories);
    add_numbers(column, *twin.mapped());
    if (column.count > 0 && !column.categories.empty())
      throw error(Code::data, "the column '{}' holds {} on '{}', but not on the devices before it",
                  column.name, twin.mapped()->categories.empty() ? "numbers" : "words", device)
          .hint(
              "list it under 'categories' if its numbers are names. If a word there means that a value is "
              "missing, list that under 'missing_marks'");
  }
  if (lacking.empty() && unmatched.empty()) return;
  Names further;
  for (const auto& entry : unmatched) further.push_back(entry.second->name);
  std::ranges::sort(further);
  const auto only = [](const std::string& owner, const Names& names) {
    return names.empty() ? "" : fmt::format("; only '{}' has {}", owner, quoted_list(names, 8));
  };
  throw error(Code::data, "the tables of '{}' and '{}' have other columns{}{}", first, device,
              only(first, lacking), only(device, further))
      .hint("give a column one name everywhere, or list under 'columns' those that all devices have");
}

}  // namespace

Preparation pool_surveys(const std::vector<Survey>& surveys) {
  Preparation pooled = surveys.at(0).found;
  for (const Survey& survey : std::span(surveys).subspan(1)) {
    for (const auto& [field, found] : survey.found) {
      Encoding& all = pooled.try_emplace(field, Encoding{found.kind}).first->second;
      unite(all.names, found.names);
      add_columns(all, found, surveys[0].device, survey.device);
      if (all.decimal != found.decimal) all.decimal.clear();
    }
  }
  for (auto& [field, encoding] : pooled) {
    for (Column& column : encoding.columns) column.count = column.squares = 0;
  }
  return pooled;
}

}  // namespace baton
