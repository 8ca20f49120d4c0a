// A table as a source: which columns it takes, what is learned of them from the training rows, and the
// numbers that result.
#include <algorithm>
#include <charconv>
#include <cmath>
#include <set>
#include "baton/engine/base/checksum.h"
#include "baton/engine/data/tables/sheet.h"
#include "baton/engine/formats/text_file.h"

namespace baton {
namespace {

using Row = Sheet::Row;

Names listed(Setting& source, const char* key) {
  Setting* setting = source.find(key);
  if (setting == nullptr) return {};
  if (setting->is_scalar()) return {setting->text()};
  Names names;
  for (const Setting& item : setting->children())
    names.push_back(setting->is_map() ? item.key() : item.text());
  return names;
}

/// A whole number stays itself, so that it matches an id in another party's array.
int64_t id_of(std::string_view cell) {
  int64_t number = 0;
  const auto [end, failure] = std::from_chars(cell.data(), cell.data() + cell.size(), number);
  return failure == std::errc() && end == cell.data() + cell.size()
             ? number
             : static_cast<int64_t>(Checksum().add(cell).value());
}

Names distinct(const Sheet& sheet, size_t column) {
  std::set<std::string_view> cells;
  for (const Row& row : sheet.rows()) {
    if (!Sheet::is_missing(row.cells[column])) cells.insert(row.cells[column]);
  }
  return {cells.begin(), cells.end()};
}

/// A sheet's columns, as an encoding takes them.
class Inputs {
 public:
  Inputs(const Sheet& sheet, Encoding& encoding) : sheet_(sheet), encoding_(encoding) {
    for (const Column& column : encoding.columns) places_.push_back(sheet.find(column.name));
  }

  std::vector<size_t> numeric_places() const {
    std::vector<size_t> places;
    for (size_t index = 0; index < places_.size(); ++index) {
      if (encoding_.columns[index].categories.empty()) places.push_back(places_[index]);
    }
    return places;
  }

  void check(const Row& row) const {
    for (size_t index = 0; index < places_.size(); ++index) {
      const bool is_missing = Sheet::is_missing(row.cells[places_[index]]);
      if (is_missing && !encoding_.fills_missing)
        throw error(Code::data, "'{}' is missing", encoding_.columns[index].name);
      if (!is_missing && encoding_.columns[index].categories.empty()) sheet_.number(row, places_[index]);
    }
  }

  void fit(const std::vector<bool>& held_out) {
    for (size_t index = 0; index < places_.size(); ++index) {
      Column& column = encoding_.columns[index];
      double count = 0;
      double squares = 0;
      for (size_t at = 0; at < held_out.size() && column.categories.empty(); ++at) {
        const Row& row = sheet_.rows()[at];
        if (held_out[at] || Sheet::is_missing(row.cells[places_[index]])) continue;
        const double distance = sheet_.number(row, places_[index]) - column.mean;
        column.mean += distance / ++count;
        squares += distance * distance * (count - 1) / count;
      }
      column.deviation = squares > 0 ? std::sqrt(squares / count) : 1;
    }
  }

  Tensor encode(const Reading& reading) const {
    int64_t width = 0;
    for (const Column& column : encoding_.columns)
      width += std::max<int64_t>(1, std::ssize(column.categories));
    Tensor values = Tensor::zeros({DType::f32, {std::ssize(sheet_.rows()), width}});
    int64_t offset = 0;
    for (size_t index = 0; index < places_.size(); ++index) {
      encode_column(index, values.values<float>().data() + offset, width, reading);
      offset += std::max<int64_t>(1, std::ssize(encoding_.columns[index].categories));
    }
    return values;
  }

 private:
  void encode_column(size_t index, float* out, int64_t stride, const Reading& reading) const {
    const Column& column = encoding_.columns[index];
    Ints missing;
    Ints unknown;
    for (int64_t at = 0; at < std::ssize(sheet_.rows()); ++at) {
      const Row& row = sheet_.rows()[at];
      const std::string_view cell = row.cells[places_[index]];
      if (const auto found = std::ranges::find(column.categories, cell); found != column.categories.end()) {
        out[(at * stride) + (found - column.categories.begin())] = 1;
      } else if (Sheet::is_missing(cell) || !column.categories.empty()) {
        (Sheet::is_missing(cell) ? missing : unknown).push_back(row.line);
      } else {
        out[at * stride] =
            static_cast<float>((sheet_.number(row, places_[index]) - column.mean) / column.deviation);
      }
    }
    for (const auto& [lines, what] :
         {std::pair{&missing, "missing"}, {&unknown, "of a category not trained on"}}) {
      if (!lines->empty())
        reading.warn(fmt::format("{}: {} cell(s) of '{}' are {}, first in row {}; they count as {}",
                                 sheet_.file().string(), lines->size(), column.name, what, lines->front(),
                                 column.categories.empty() ? "the mean" : "no category"));
    }
  }

  const Sheet& sheet_;
  Encoding& encoding_;
  std::vector<size_t> places_;
};

/// Of words that were probably not meant as so many categories.
void warn_of_odd_words(const Names& words, const Sheet& sheet, size_t place, const Reading& reading) {
  const std::string column = fmt::format("{}: the column '{}'", sheet.file().string(), sheet.names()[place]);
  const auto has_digit = [](const std::string& word) {
    return word.find_first_of("0123456789") != std::string::npos;
  };
  if (2 * std::ranges::count_if(words, has_digit) > std::ssize(words))
    reading.warn(
        fmt::format("{} is taken as {} categories, not as numbers, since most of its cells are no plain "
                    "numbers: {}. List it under 'categories' if that is meant",
                    column, words.size(), quoted_list(words, 4)));
  std::map<std::string, std::string> spellings;
  for (const std::string& word : words) {
    if (const auto [first, is_new] = spellings.emplace(folded(word), word); !is_new)
      return reading.warn(
          fmt::format("{} has both '{}' and '{}', which count as two", column, first->second, word));
  }
}

/// Nothing unless `categories` lists the column.
std::optional<Names> stated_categories(Setting& source, const Sheet& sheet, size_t place) {
  for (const std::string& name : listed(source, "categories")) {
    if (sheet.find(name) != place) continue;
    Setting& stated = source.at("categories");
    return stated.is_map() ? listed(stated, name.c_str()) : Names{};
  }
  return std::nullopt;
}

/// Empty for a column of numbers.
Names categories_of(Setting& source, const Sheet& sheet, size_t place, const Reading& reading) {
  constexpr size_t kMostUnasked = 1000;
  constexpr size_t kFewRows = 20;
  if (const auto stated = stated_categories(source, sheet, place))
    return stated->empty() ? distinct(sheet, place) : *stated;
  if (sheet.is_numeric(place)) return {};
  Names found = distinct(sheet, place);
  warn_of_odd_words(found, sheet, place, reading);
  if (found.size() <= std::min(kMostUnasked, std::max(kFewRows, sheet.rows().size() / 2))) return found;
  throw error(
      Code::data,
      "{}: the column '{}' has {} different words in {} rows, so it holds neither numbers nor categories",
      sheet.file().string(), sheet.names()[place], found.size(), sheet.rows().size())
      .hint("name it under 'drop' or 'id', or under 'categories' if they are");
}

std::vector<Column> choose_columns(Setting& source, const Sheet& sheet, const Names& set_aside,
                                   const Reading& reading) {
  std::set<size_t> unused;
  for (const Names& names : {set_aside, listed(source, "drop")}) {
    for (const std::string& name : names) unused.insert(sheet.find(name));
  }
  const bool is_stated = source.find("columns") != nullptr;
  std::vector<Column> columns;
  for (const std::string& name : is_stated ? listed(source, "columns") : sheet.names()) {
    if (name.empty()) continue;
    const size_t place = sheet.find(name);
    if (!unused.insert(place).second) continue;
    if (!is_stated && !sheet.is_named(place))
      throw error(Code::data, "{}: {} has values but no name", sheet.file().string(), name)
          .hint(fmt::format("if it only numbers the rows, add drop: [{}]", name));
    columns.push_back({sheet.names()[place], categories_of(source, sheet, place, reading)});
  }
  return columns;
}

/// The label's column: classes, or else numbers as they are written.
class Labels {
 public:
  Labels(Setting& source, const Sheet& sheet, const Reading& reading)
      : sheet_(sheet), place_(sheet.find(source.at("label").text())) {
    const Field* known = reading.trained == nullptr ? nullptr : reading.trained->find(kLabelField);
    const std::optional<Names> stated = stated_categories(source, sheet, place_);
    if (known != nullptr ? !known->encoding.names.empty()
                         : stated || !reading.classes.empty() || !sheet.is_numeric(place_))
      classes_ = reading.settle_classes(distinct(sheet, place_));
    if (known == nullptr && reading.classes.empty() && !stated)
      warn_of_odd_words(classes_, sheet, place_, reading);
    if (known == nullptr && reading.classes.empty() && stated && !stated->empty()) classes_ = *stated;
    index_ = ClassIndex(classes_);
  }

  void add_if_numeric(std::vector<size_t>& places) const {
    if (classes_.empty()) places.push_back(place_);
  }

  double value(const Row& row) const {
    const std::string_view cell = row.cells[place_];
    if (Sheet::is_missing(cell) && std::ranges::count(classes_, cell) == 0)
      throw error(Code::data, "its label, '{}', is missing", sheet_.names()[place_]);
    return classes_.empty() ? sheet_.number(row, place_) : static_cast<double>(index_.of(cell));
  }

  Field field(const Reading& reading) const {
    std::vector<float> values;
    for (const Row& row : sheet_.rows()) values.push_back(static_cast<float>(value(row)));
    if (const auto count = std::ranges::count(values, static_cast<float>(kNoLabel)); count > 0)
      reading.warn(fmt::format("{}: {} row(s) have the label {}, which means none", sheet_.file().string(),
                               count, kNoLabel));
    return {kLabelField,
            Tensor::floats({std::ssize(values)}, values).cast(classes_.empty() ? DType::f32 : DType::i64),
            false,
            sheet_.file(),
            reading.where,
            "",
            {Encoding::Kind::table, classes_}};
  }

 private:
  const Sheet& sheet_;
  size_t place_;
  Names classes_;
  ClassIndex index_{{}};
};

}  // namespace

Dataset read_csv(Setting& source, Reading& reading) {
  const Field* known = nullptr;
  for (size_t index = 0; reading.trained != nullptr && index < reading.trained->fields.size(); ++index)
    known = reading.trained->fields[index].encoding.columns.empty() ? known : &reading.trained->fields[index];
  Encoding encoding = known == nullptr ? Encoding{Encoding::Kind::table} : known->encoding;
  if (source.find("id") != nullptr || !reading.id.empty())
    encoding.id_column = source.get("id", known == nullptr ? reading.id : encoding.id_column).text();
  if (const Setting* rule = source.find("missing"))
    encoding.fills_missing = rule->choice({"fill", "refuse"}) == "fill";
  const Setting* mark = source.find("decimal");
  Names set_aside = listed(source, "label");
  std::ranges::copy(listed(source, "id"), std::back_inserter(set_aside));

  Sheet sheet(source.at("csv").text(), set_aside, reading);
  sheet.keep_first(reading.limit);
  if (known == nullptr) encoding.columns = choose_columns(source, sheet, set_aside, reading);
  Inputs inputs(sheet, encoding);
  std::optional<Labels> labels;
  if (source.find("label") != nullptr) labels.emplace(source, sheet, reading);
  std::vector<size_t> numeric = inputs.numeric_places();
  if (labels) labels->add_if_numeric(numeric);
  encoding.decimal = sheet.settle_decimal(
      numeric, mark == nullptr ? "" : (mark->choice({"point", "comma"}) == "point" ? "." : ","),
      encoding.decimal);
  const size_t id_place = reading.id.empty() ? 0 : sheet.find(encoding.id_column);
  sheet.sift([&](const Row& row) {
    inputs.check(row);
    if (labels) labels->value(row);
    if (!reading.id.empty() && row.cells[id_place].empty()) throw error(Code::data, "its id is missing");
  });

  Ints ids;
  std::vector<uint64_t> hashes;
  for (size_t at = 0; !reading.id.empty() && at < sheet.rows().size(); ++at)
    hashes.push_back(
        hash_of_id(Tensor::integers({1}, {ids.emplace_back(id_of(sheet.rows()[at].cells[id_place]))})));
  if (known == nullptr) inputs.fit(reading.held_out(std::ssize(sheet.rows()), hashes));
  Dataset data;
  if (!encoding.columns.empty())
    data.fields.push_back({source.get("field", known == nullptr ? kInputField : known->name).text(),
                           inputs.encode(reading), false, sheet.file(), reading.where, "", encoding});
  if (labels) data.fields.push_back(labels->field(reading));
  if (data.fields.empty()) throw error(Code::data, "no column of {} is left", sheet.file().string());
  if (!reading.id.empty())
    data.fields.push_back({reading.id,
                           Tensor::integers({std::ssize(ids)}, ids),
                           false,
                           sheet.file(),
                           reading.where,
                           "",
                           {Encoding::Kind::table}});
  return data;
}

NewSamples read_new_rows(const std::string& name, const Field& like, Reading& reading) {
  Encoding encoding = like.encoding;
  Sheet sheet(name, names_of(encoding.columns), reading);
  const Inputs inputs(sheet, encoding);
  sheet.settle_decimal(inputs.numeric_places(), "", encoding.decimal);
  sheet.sift([&](const Row& row) { inputs.check(row); });
  NewSamples samples{{like.name, inputs.encode(reading), false, sheet.file(), reading.where, "", encoding}};
  const bool has_ids = !encoding.id_column.empty() && sheet.has(encoding.id_column);
  const size_t id_place = has_ids ? sheet.find(encoding.id_column) : 0;
  for (const Row& row : sheet.rows())
    samples.names.push_back(has_ids ? std::string(row.cells[id_place]) : fmt::format("row {}", row.line));
  return samples;
}

}  // namespace baton
