#include "baton/engine/data/tables/columns.h"

#include <fmt/ranges.h>
#include <algorithm>
#include <cmath>
#include <set>
#include "baton/engine/data/tables/table_keys.h"
#include "baton/engine/data/text_file.h"

namespace baton {
namespace {

constexpr size_t kMostUnaskedWords = 1000;

/// "A; B; C; and 7 more such".
std::string first_few(const Names& parts) {
  constexpr size_t kShown = 3;
  const std::string shown =
      fmt::format("{}", fmt::join(std::span(parts).first(std::min(kShown, parts.size())), "; "));
  return parts.size() > kShown ? fmt::format("{}; and {} more such", shown, parts.size() - kShown) : shown;
}

/// How to have a column read as numbers, if its cells are those with a unit.
std::string unit_remedy(const std::string& column, const ColumnTally& tally) {
  const std::string unit = unit_of(tally.first_word);
  if (unit.empty()) return "";
  return fmt::format("if they are amounts, add units: {{\"{}\": \"{}\"}}", column, unit);
}

}  // namespace

int64_t WordCollector::add(std::string_view word) {
  if (const std::optional<int64_t> number = numbers_.find(word)) return *number;
  if (words_.size() > most_words_) return 0;
  words_.emplace_back(word);
  numbers_.add(words_.back());
  return std::ssize(words_) - 1;
}

std::map<size_t, Names> stated_categories(Setting& source, const Sheet& sheet) {
  std::map<size_t, Names> stated;
  Setting* setting = source.find("categories");
  if (setting == nullptr || !setting->is_map()) {
    for (const std::string& name : listed(source, "categories")) stated[sheet.find(name)];
    return stated;
  }
  for (const Setting& entry : setting->entries()) {
    Names& values = stated[sheet.find(entry.key())];
    if (entry.is_scalar()) values = {entry.text()};
    for (const Setting& item : entry.children()) values.push_back(item.text());
  }
  return stated;
}

void ColumnNotes::look_at_words(const std::string& column, const Names& words, const ColumnTally& tally) {
  const auto has_digit = [](const std::string& word) {
    return word.find_first_of("0123456789") != std::string::npos;
  };
  if (2 * std::ranges::count_if(words, has_digit) > std::ssize(words)) {
    const std::string remedy = unit_remedy(column, tally);
    like_numbers_.push_back(fmt::format("'{}' is taken as {} categories, such as {}{}", column, words.size(),
                                        quoted_list(words, 3), remedy.empty() ? "" : " (" + remedy + ")"));
  }
  std::map<std::string, std::string> spellings;
  for (const std::string& word : words) {
    const auto [first, is_new] = spellings.emplace(folded(word), word);
    if (is_new) continue;
    like_each_other_.push_back(fmt::format("'{}' has both '{}' and '{}'", column, first->second, word));
    return;
  }
}

void ColumnNotes::count_missing(const std::string& column, int64_t cells, int line,
                                const std::string& spelling) {
  missing_.push_back(fmt::format("{} cell(s) of '{}' are missing, first in row {}", cells, column, line));
  if (!spelling.empty() && missing_hint_.empty())
    missing_hint_ = fmt::format(
        ". If '{}' is a category of '{}', list all its values, as in categories: "
        "{{\"{}\": [\"{}\", ...]}}",
        spelling, column, column, spelling);
}

void ColumnNotes::count_unknown(const std::string& column, int64_t cells, int line) {
  unknown_.push_back(fmt::format("{} cell(s) of '{}' are of a category not trained on, first in row {}",
                                 cells, column, line));
}

void ColumnNotes::warn(const Sheet& sheet, const Reading& reading) const {
  const auto warn_of = [&](const Names& parts, std::string_view consequence) {
    if (!parts.empty())
      reading.warn(fmt::format("{}: {}. {}", sheet.file().string(), first_few(parts), consequence));
  };
  warn_of(like_numbers_,
          "Most of their cells are no plain numbers. List a column under 'categories' if that is meant");
  warn_of(like_each_other_, "Such words count as two");
  warn_of(missing_, "A missing number counts as the mean, and a missing word as no category" + missing_hint_);
  warn_of(unknown_, "They count as no category");
}

TableCoder::TableCoder(const Sheet& sheet, Encoding encoding)
    : sheet_(sheet), encoding_(std::move(encoding)) {
  for (Column& column : encoding_.columns) {
    column.lowered_name = lowered(column.name);
    Input& input = inputs_.emplace_back(Input{sheet.find(column.name), !column.categories.empty()});
    if (input.holds_words) input.known.emplace(column.categories);
  }
}

TableCoder::TableCoder(const Sheet& sheet, Encoding encoding, Setting& source, const Names& set_aside)
    : sheet_(sheet), encoding_(std::move(encoding)) {
  std::set<size_t> unused;
  for (const Names& names : {set_aside, listed(source, "drop")}) {
    for (const std::string& name : names) unused.insert(sheet.find(name));
  }
  const std::map<size_t, Names> stated = stated_categories(source, sheet);
  const bool are_listed = source.find("columns") != nullptr;
  for (const std::string& name : are_listed ? listed(source, "columns") : sheet.names()) {
    if (name.empty()) continue;
    const size_t place = sheet.find(name);
    if (!unused.insert(place).second) continue;
    if (!are_listed && !sheet.is_named(place))
      throw error(Code::data, "{}: {} has values but no name", sheet.file().string(), name)
          .hint(fmt::format("if it only numbers the rows, add drop: [{}]", name));
    Column& column = encoding_.columns.emplace_back(
        Column{.name = sheet.names()[place], .lowered_name = lowered(sheet.names()[place])});
    Input& input = inputs_.emplace_back(Input{place, stated.contains(place) || !sheet.is_numeric(place)});
    input.is_unasked = input.holds_words && !stated.contains(place);
    if (input.is_unasked) input.collected = WordCollector(kMostUnaskedWords);
    if (stated.contains(place)) column.categories = stated.at(place);
    if (!column.categories.empty()) input.known.emplace(column.categories);
  }
}

bool TableCoder::reads(size_t column) const { return std::ranges::count(inputs_, column, &Input::place) > 0; }

void TableCoder::add_numeric_columns(std::vector<size_t>& columns) const {
  for (const Input& input : inputs_) {
    if (!input.holds_words) columns.push_back(input.place);
  }
}

// A cell becomes its number, or the number of its word. NaN stands for one that counts as missing.
double TableCoder::convert(Input& input, std::string_view cell, int line) const {
  if (input.known) {
    if (const std::optional<int64_t> number = input.known->find(cell)) return static_cast<double>(*number);
  }
  if (sheet_.is_missing(cell)) {
    if (!encoding_.fills_missing) throw error(Code::data, "'{}' is missing", sheet_.names()[input.place]);
    input.missing.add(line);
    // North America and Namibia are written so.
    if (input.holds_words && cell == "NA") input.missing_spelling = cell;
    return NAN;
  }
  if (!input.holds_words) return sheet_.number(cell, input.place);
  if (!input.known) return static_cast<double>(input.collected.add(cell));
  input.unknown.add(line);
  return NAN;
}

void TableCoder::add_takes(std::vector<Sheet::Take>& takes) {
  first_take_ = takes.size();
  for (Input& input : inputs_)
    takes.push_back({input.place,
                     [this, &input](std::string_view cell, int line) { return convert(input, cell, line); }});
}

void TableCoder::learn_categories(ColumnNotes& notes, const Reading& reading) {
  constexpr size_t kFewWords = 20;
  const size_t most = std::min(kMostUnaskedWords, std::max<size_t>(kFewWords, sheet_.rows() / 2));
  for (size_t index = 0; index < inputs_.size(); ++index) {
    Input& input = inputs_[index];
    if (!input.holds_words || input.known) continue;
    Column& column = encoding_.columns[index];
    const Names& words = input.collected.words();
    const ColumnTally& tally = sheet_.tally(input.place);
    if (input.is_unasked && words.size() > most) {
      const std::string remedy = unit_remedy(column.name, tally);
      throw reading.discreet(
          error(Code::data,
                "{}: the column '{}' has {}{} different words in {} rows, such as {}, so it holds neither "
                "numbers nor categories",
                sheet_.file().string(), column.name, words.size() > kMostUnaskedWords ? "over " : "",
                std::min(words.size(), kMostUnaskedWords), sheet_.rows(),
                quoted_list({words.begin(), words.begin() + 2}))
              .hint(remedy + (remedy.empty() ? "" : ". Otherwise ") +
                    "name it under 'text' if it holds sentences for a language model, under 'drop' or 'id', "
                    "or under 'categories' if they are"));
    }
    column.categories = words;
    std::ranges::sort(column.categories);
    for (const std::string& word : words)
      input.order.push_back(std::ranges::lower_bound(column.categories, word) - column.categories.begin());
    if (input.is_unasked) notes.look_at_words(column.name, column.categories, tally);
  }
}

// Welford's method, row by row, so that the result depends only on the rows and their order.
void TableCoder::learn_statistics(const NumberRows& rows, const std::vector<bool>& held_out,
                                  bool keeps_sums) {
  for (Column& column : encoding_.columns) column.mean = column.count = column.squares = 0;
  for (int64_t row = 0; row < rows.size(); ++row) {
    if (held_out[row]) continue;
    const double* values = rows[row] + first_take_;
    for (size_t index = 0; index < inputs_.size(); ++index) {
      if (inputs_[index].holds_words || std::isnan(values[index])) continue;
      Column& column = encoding_.columns[index];
      const double distance = values[index] - column.mean;
      column.mean += distance / ++column.count;
      column.squares += distance * distance * (column.count - 1) / column.count;
    }
  }
  for (Column& column : encoding_.columns) {
    column.deviation = column.squares > 0 ? std::sqrt(column.squares / column.count) : 1;
    if (!keeps_sums) column.count = column.squares = 0;
  }
  encoding_.has_own_statistics = false;
}

void TableCoder::take_statistics(Setting& stated) {
  std::map<size_t, Setting*> by_place;
  for (Setting& entry : stated.entries()) by_place[sheet_.find(entry.key())] = &entry;
  Names lacking;
  for (size_t index = 0; index < inputs_.size(); ++index) {
    Column& column = encoding_.columns[index];
    if (inputs_[index].holds_words) continue;
    const auto found = by_place.find(inputs_[index].place);
    if (found == by_place.end()) {
      lacking.push_back(column.name);
      continue;
    }
    Setting& own = found->second->allow({"mean", "std"});
    column.count = 0;
    column.mean = own.at("mean").number();
    column.deviation = own.at("std").number(kPositive);
  }
  if (!lacking.empty())
    throw stated.fault(Code::value, "'standardize' has no statistics for {}", quoted_list(lacking, 8))
        .hint("give each column of numbers its own, as in {age: {mean: 50, std: 12}}");
}

void TableCoder::forget_statistics(bool has_own) {
  for (Column& column : encoding_.columns) {
    column.mean = column.squares = 0;
    column.deviation = 1;
  }
  encoding_.has_own_statistics = has_own;
}

int64_t TableCoder::width() const { return input_width(encoding_); }

void TableCoder::encode(const double* row, float* out) const {
  for (size_t index = 0; index < inputs_.size(); ++index) {
    const Column& column = encoding_.columns[index];
    const double value = row[first_take_ + index];
    if (column.categories.empty()) {
      *out++ = std::isnan(value) ? 0 : static_cast<float>((value - column.mean) / column.deviation);
      continue;
    }
    std::fill_n(out, column.categories.size(), 0.0F);
    if (!std::isnan(value)) {
      const auto number = static_cast<int64_t>(value);
      out[inputs_[index].known ? number : inputs_[index].order[number]] = 1;
    }
    out += column.categories.size();
  }
}

void TableCoder::note_gaps(ColumnNotes& notes) const {
  for (size_t index = 0; index < inputs_.size(); ++index) {
    const Input& input = inputs_[index];
    const std::string& name = encoding_.columns[index].name;
    if (input.missing.cells > 0)
      notes.count_missing(name, input.missing.cells, input.missing.first_line, input.missing_spelling);
    if (input.unknown.cells > 0) notes.count_unknown(name, input.unknown.cells, input.unknown.first_line);
  }
}

}  // namespace baton
