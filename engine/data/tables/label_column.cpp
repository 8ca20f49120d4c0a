#include "baton/engine/data/tables/label_column.h"

#include <algorithm>
#include "baton/engine/data/ids.h"
#include "baton/engine/data/tables/table_keys.h"

namespace baton {

LabelColumn::LabelColumn(const Sheet& sheet, Setting& source, const Reading& reading)
    : sheet_(sheet), place_(sheet.find(listed(source, "label").at(0))) {
  const Encoding* known = reading.known(kLabelField);
  if (known != nullptr && (reading.trained != nullptr || reading.classes.empty())) {
    classes_ = known->names;
    holds_words_ = !classes_.empty();
    is_unasked_ = reading.trained == nullptr && !stated_categories(source, sheet).contains(place_);
  } else {
    const std::map<size_t, Names> stated = stated_categories(source, sheet);
    classes_ = reading.classes.empty() && stated.contains(place_) ? stated.at(place_) : reading.classes;
    is_unasked_ = classes_.empty() && !stated.contains(place_);
    holds_words_ = !is_unasked_ || !sheet.is_numeric(place_);
  }
  known_ = ClassIndex(classes_);
}

Error LabelColumn::missing_label(std::string_view cell) const {
  const std::string& column = sheet_.names()[place_];
  if (cell.empty() || !holds_words_) return error(Code::data, "its label, '{}', is missing", column);
  return error(Code::data, "its label, '{}', is '{}', which means that it is missing", column, cell)
      .hint(fmt::format(
          "if '{0}' is a class, list all classes in the data block, as in classes: [\"{0}\", ...]. "
          "If not, 'bad_samples: skip' there leaves such rows out",
          cell));
}

double LabelColumn::convert(std::string_view cell) {
  if (const std::optional<int64_t> number = known_.find(cell)) return static_cast<double>(*number);
  if (sheet_.is_missing(cell)) throw missing_label(cell);
  if (!holds_words_) return sheet_.number(cell, place_);
  if (is_unasked_ && !classes_.empty() && kind_of_cell(cell) != CellKind::word)
    throw error(Code::data, "its label is the number {}, but the classes are {}", cell,
                quoted_list(classes_, 5))
        .hint(fmt::format("if only some devices have words in this column, add categories: [\"{}\"]",
                          sheet_.names()[place_]));
  return static_cast<double>(classes_.empty() ? collected_.add(cell) : known_.of(cell));
}

void LabelColumn::add_take(std::vector<Sheet::Take>& takes) {
  take_ = takes.size();
  takes.push_back({place_, [this](std::string_view cell, int /*line*/) { return convert(cell); }});
}

Field LabelColumn::field(const NumberRows& rows, ColumnNotes& notes, const Reading& reading) const {
  Field labels{.name = kLabelField,
               .values = Tensor({holds_words_ ? DType::i64 : DType::f32, {rows.size()}}),
               .file = sheet_.file(),
               .where = reading.where,
               .encoding = {Encoding::Kind::table, classes_}};
  if (!holds_words_) {
    const std::span<float> values = labels.values.values<float>();
    for (int64_t row = 0; row < rows.size(); ++row) values[row] = static_cast<float>(rows[row][take_]);
    if (const auto count = std::ranges::count(values, static_cast<float>(kNoLabel)); count > 0)
      reading.warn(fmt::format("{}: {} row(s) have the label {}, which means none", sheet_.file().string(),
                               count, kNoLabel));
    return labels;
  }
  Names& classes = labels.encoding.names;
  if (classes_.empty()) {
    classes = collected_.words();
    std::ranges::sort(classes);
  }
  if (is_unasked_) notes.look_at_words(sheet_.names()[place_], classes, sheet_.tally(place_));
  const ClassIndex index(classes);
  const std::span<int64_t> values = labels.values.values<int64_t>();
  for (int64_t row = 0; row < rows.size(); ++row) {
    const auto number = static_cast<int64_t>(rows[row][take_]);
    values[row] = classes_.empty() ? index.of(collected_.words()[number]) : number;
  }
  return labels;
}

LabelColumns::LabelColumns(const Sheet& sheet, Setting& source, const Reading& reading)
    : names_(listed(source, "label")) {
  if (names_.size() == 1) columns_.emplace_back(sheet, source, reading);
  if (names_.size() < 2) return;
  for (const std::string& name : names_) {
    if (std::ranges::count(names_, name) > 1)
      throw source.at("label").fault(Code::value, "'label' has '{}' twice", name);
    if (!sheet.is_numeric(columns_.emplace_back(sheet, name).place()))
      throw source.at("label").fault(
          Code::data, "each of several labels is a number, such as 0 or 1, but '{}' holds words", name);
  }
  const Encoding* known = reading.known(kLabelField);
  if (known != nullptr && reading.trained != nullptr &&
      !std::ranges::equal(known->headings, names_, {}, folded, folded) &&
      std::ranges::is_permutation(known->headings, names_, {}, folded, folded))
    throw source.at("label").fault(Code::value, "the labels must be in the order {}",
                                   quoted_list(known->headings, 12));
}

void LabelColumns::add_numeric_columns(std::vector<size_t>& places) const {
  for (const LabelColumn& column : columns_) {
    if (column.is_numeric()) places.push_back(column.place());
  }
}

void LabelColumns::add_takes(std::vector<Sheet::Take>& takes) {
  for (LabelColumn& column : columns_) column.add_take(takes);
}

Field LabelColumns::field(const NumberRows& rows, ColumnNotes& notes, const Reading& reading) const {
  if (columns_.size() == 1) return columns_.front().field(rows, notes, reading);
  const Tensor all({DType::f32, {rows.size(), std::ssize(columns_)}});
  Field labels;
  int64_t place = 0;
  for (const LabelColumn& column : columns_) {
    labels = column.field(rows, notes, reading);
    for (int64_t row = 0; row < rows.size(); ++row)
      all.values<float>()[(row * std::ssize(columns_)) + place] = labels.values.values<float>()[row];
    ++place;
  }
  labels.values = all;
  labels.encoding.headings = names_;
  return labels;
}

void IdColumn::add_take(std::vector<Sheet::Take>& takes, bool is_needed) {
  take_ = takes.size();
  takes.push_back({place_, [this, is_needed](std::string_view cell, int /*line*/) {
                     if (is_needed && cell.empty()) throw error(Code::data, "its id is missing");
                     cells_.emplace_back(cell);
                     return static_cast<double>(cells_.size() - 1);
                   }});
}

Names IdColumn::names(const NumberRows& rows) const {
  Names ids;
  for (int64_t row = 0; row < rows.size(); ++row)
    ids.push_back(cells_[static_cast<size_t>(rows[row][take_])]);
  return ids;
}

Field IdColumn::field(const NumberRows& rows, const Reading& reading) const {
  const auto spellings = std::make_shared<const Names>(names(rows));
  Ints ids;
  std::unordered_map<int64_t, int64_t> first_rows;
  for (int64_t row = 0; row < rows.size(); ++row) {
    const std::string& spelling = (*spellings)[row];
    ids.push_back(number_of_id(reading.takes_ids_as_spelled ? spelling : composed(spelling)));
    const int64_t first = first_rows.emplace(ids.back(), row).first->second;
    if ((*spellings)[first] == spelling) continue;
    throw reading.discreet(
        error(Code::data,
              "{}: the ids '{}' in row {} and '{}' in row {} differ only in their spelling, and count as one",
              sheet_.file().string(), (*spellings)[first], rows.lines[first], spelling, rows.lines[row])
            .hint("if they are two, make them differ in more than leading zeros or the form of an accent"));
  }
  return {.name = reading.id,
          .values = Tensor::integers({rows.size()}, ids),
          .file = sheet_.file(),
          .where = reading.where,
          .encoding = {Encoding::Kind::table},
          .spellings = spellings};
}

void name_rows(NewSamples& samples, const std::optional<IdColumn>& ids, const NumberRows& rows,
               const Reading& reading) {
  if (ids) samples.names = ids->names(rows);
  if (ids && !reading.id.empty()) samples.ids = ids->field(rows, reading);
  for (int64_t row = 0; !ids && row < rows.size(); ++row)
    samples.names.push_back(fmt::format("row {}", rows.lines[row]));
}

}  // namespace baton
