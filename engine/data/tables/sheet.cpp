#include "baton/engine/data/tables/sheet.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <numeric>
#include "baton/engine/data/tables/json_rows.h"
#include "baton/engine/data/text_file.h"
#include "baton/engine/platform/system.h"

namespace baton {
namespace {

constexpr uint64_t kMostTableBytes = uint64_t{1} << 31U;
constexpr const char* kWidthHint = "if its cells are parted otherwise, state the 'separator'";

/// Where the header is just the one column of sentences, the commas and semicolons in those part nothing.
TableFormat with_separator_of_one_column(std::string_view text, TableFormat format, const Names& sentences) {
  const std::string first_line(text.substr(0, text.find_first_of("\r\n")));
  if (sentences.size() == 1 && folded(first_line) == folded(sentences[0])) format.separator = '\x1f';
  return format;
}

}  // namespace

int64_t ColumnTally::values() const { return std::accumulate(kinds.begin(), kinds.end(), int64_t{0}); }

NumberRows::NumberRows(int64_t most_rows, size_t width)
    : width_(width), store_({DType::i64, {most_rows, static_cast<int64_t>(width)}}) {
  lines.reserve(most_rows);
}

void NumberRows::discard_before(int64_t row) const {
  discard_pages(store_.data(), row * width_ * sizeof(double));
}

Sheet::Sheet(const std::string& name, const TableFormat& format, bool is_encoding_stated,
             const Names& expected, Reading& reading, const Names& sentences)
    : reading_(reading),
      file_(reading.locate(name)),
      text_(reading.read_text(file_, kMostTableBytes, {format.encoding, is_encoding_stated})),
      missing_marks_(format.missing_marks) {
  const bool is_json = holds_json_lines(file_);
  if (is_json) take_json_rows();
  try {
    if (!is_json)
      layout_ = find_layout(text_, with_separator_of_one_column(text_, format, sentences), expected);
    for (const std::string& remark : layout_.remarks)
      reading.warn(fmt::format("{}: {}", file_.string(), remark));
    names_ = layout_.header;
    index_names();
    units_.resize(names_.size());
    for (const auto& [column, unit] : format.units) {
      if (has(column)) units_[find(column)] = unit;
    }
    tally_rows();
  } catch (const Error& failure) {
    throw failure.within(file_.string());
  }
  for (size_t column = layout_.has_row_names ? 1 : 0; column < names_.size(); ++column) {
    if (!is_named(column) && !tallies_[column].is_blank)
      names_[column] = fmt::format("column {}", column + 1);
  }
  index_names();
}

void Sheet::take_json_rows() {
  JsonRows table = read_json_rows(text_, file_, reading_);
  if (table.header.empty()) throw error(Code::data, "{} has no line with a key", file_.string());
  layout_ = {.header = std::move(table.header)};
  text_ = std::move(table.text);
  json_lines_ = std::move(table.lines);
  nested_ = std::move(table.nested);
}

void Sheet::index_names() {
  places_.clear();
  for (size_t column = 0; column < names_.size(); ++column) {
    places_.emplace(folded(names_[column]), column);
    if (is_named(column)) least_width_ = column + 1;
  }
}

RowReader Sheet::body() const {
  return {std::string_view(text_).substr(layout_.body_offset), layout_.separator, layout_.body_line};
}

bool Sheet::has_full_width(const TableRow& row) const {
  const auto beyond = std::span(row.cells).subspan(std::min(row.cells.size(), names_.size()));
  return row.cells.size() >= least_width_ && std::ranges::all_of(beyond, &std::string_view::empty);
}

void Sheet::tally_cell(std::string_view cell, size_t column) {
  ColumnTally& tally = tallies_[column];
  tally.is_blank &= cell.empty();
  if (is_missing(cell)) return;
  const CellKind kind =
      units_[column].empty() ? kind_of_cell(cell) : kind_of_cell(without_unit(cell, units_[column]));
  ++tally.kinds[static_cast<size_t>(kind)];
  if (kind == CellKind::dotted && is_network_address(cell)) ++tally.addresses;
  if (kind == CellKind::word && tally.first_word.empty()) tally.first_word = cell;
  has_decimal_comma_ |= kind == CellKind::needs_comma;
}

void Sheet::tally_rows() {
  tallies_.resize(names_.size());
  int64_t ragged = 0;
  size_t ragged_width = 0;
  RowReader reader = body();
  for (TableRow row; rows_ < reading_.limit && reader.next(row); reader.forget()) {
    if (!has_full_width(row)) {
      ++ragged;
      ragged_width = row.cells.size();
      continue;
    }
    ++rows_;
    for (size_t column = 0; column < std::min(row.cells.size(), names_.size()); ++column)
      tally_cell(row.cells[column], column);
  }
  // Then the fault is not in those rows, and skipping them would lose the table.
  if (ragged > std::max<int64_t>(rows_, 1) && (rows_ == 0 || !reading_.skips()))
    throw error(Code::data, "its header has {} cells, but {} of its {} rows have another number, such as {}",
                names_.size(), ragged, ragged + rows_, ragged_width)
        .hint(fmt::format("the header needs a name for each cell, and a cell that holds the separator needs "
                          "quotes. Or, {}",
                          kWidthHint));
}

bool Sheet::has(const std::string& name) const { return places_.contains(folded(name)); }

size_t Sheet::find(const std::string& name) const {
  const auto [first, last] = places_.equal_range(folded(name));
  const auto is_exact = [&](const auto& entry) { return names_[entry.second] == name; };
  if (std::count_if(first, last, is_exact) == 1) return std::find_if(first, last, is_exact)->second;
  const auto count = std::distance(first, last);
  if (count == 1) return first->second;
  if (count > 1) throw error(Code::data, "{} has {} columns called '{}'", file_.string(), count, name);

  const std::string where =
      layout_.header_line > 0 ? fmt::format(" in its header, row {}", layout_.header_line) : "";
  std::string hint = suggest(name, names_);
  if (names_.size() == 1) hint = fmt::format("its rows have one cell each; {}", kWidthHint);
  if (layout_.header_line > 0 && !hint.starts_with("did you mean"))
    hint += fmt::format(". If that row is data, {}", kNoHeaderHint);
  throw reading_.discreet(
      error(Code::data, "{} has no column '{}'{}", file_.string(), name, where).hint(hint));
}

// Where commas part the cells, a decimal comma is rare, and no such cell is enough to assume one.
bool Sheet::reads_dotted(size_t column) const {
  const ColumnTally& own = tallies_[column];
  return own.addresses < own[CellKind::dotted] && (layout_.separator != ',' || has_decimal_comma_);
}

bool Sheet::is_numeric(size_t column) const {
  const ColumnTally& own = tallies_[column];
  const int64_t words = own[CellKind::word] + (reads_dotted(column) ? 0 : own[CellKind::dotted]);
  return 2 * words <= own.values();
}

std::string Sheet::settle_decimal(const std::vector<size_t>& columns, const std::string& stated,
                                  const std::string& usual) {
  int64_t points_over_commas = 0;
  std::optional<size_t> dotted;
  std::optional<size_t> with_open_point;
  bool has_open_comma = false;
  for (const size_t column : columns) {
    const ColumnTally& own = tallies_[column];
    points_over_commas += own[CellKind::needs_point] - own[CellKind::needs_comma];
    has_open_comma |= own[CellKind::open_comma] > 0;
    if (reads_dotted(column)) {
      points_over_commas -= own[CellKind::dotted];
      dotted = column;
    } else if (own[CellKind::open_point] > 0) {
      with_open_point = column;
    }
  }
  // The usual mark says nothing of a file that has the other mark, and the separator that goes with that.
  const bool is_foreign = usual == "," ? layout_.separator != ';' && with_open_point.has_value()
                                       : layout_.separator != ',' && has_open_comma;
  if (!stated.empty()) {
    decimal_ = stated;
  } else if (points_over_commas != 0) {
    decimal_ = points_over_commas > 0 ? "." : ",";
  } else {
    decimal_ = is_foreign ? "" : usual;
  }
  if (stated.empty() && decimal_ == "," && !has_decimal_comma_ && dotted && with_open_point)
    reading_.warn(
        fmt::format("{}: the points in '{}' are read as marks of thousands, only because '{}' has "
                    "several in one cell. If that is right, write 'decimal: comma'; if not, list "
                    "'{}' under 'categories' or 'drop'",
                    file_.string(), names_[*with_open_point], names_[*dotted], names_[*dotted]));
  return decimal_;
}

namespace {

/// A cell with digits holds a value, which marking it as missing would lose.
std::string remedy_for(std::string_view cell, const std::string& column) {
  if (const std::string unit = unit_of(cell); !unit.empty())
    return fmt::format("if '{}' is the unit of all its numbers, add units: {{\"{}\": \"{}\"}}", unit, column,
                       unit);
  if (kind_of_cell(without_unit(cell, "()")) != CellKind::word)
    return fmt::format("if brackets mean a negative number, add units: {{\"{}\": \"()\"}}", column);
  if (cell.find_first_of("123456789") != std::string_view::npos)
    return "otherwise write it as a plain number";
  return fmt::format("if it means that the value is missing, add missing_marks: [\"{}\"]", cell);
}

}  // namespace

Error Sheet::no_number(std::string_view cell, size_t column) const {
  const std::string& name = names_[column];
  const Error failure = error(Code::data, "'{}' is a column of numbers, but holds '{}'{}", name, cell,
                              kind_of_cell(cell) == CellKind::word ? "" : ", with the other decimal mark");
  if (kind_of_cell(cell) != CellKind::word)
    return failure.hint("write all numbers with one mark, or list a column of codes under 'categories'");
  const ColumnTally& own = tallies_[column];
  return failure.hint(
      fmt::format("{} of its {} cells are words. If the column holds codes, list it under "
                  "'categories', or under 'drop'; {}",
                  own[CellKind::word], own.values(), remedy_for(cell, name)));
}

double Sheet::number(std::string_view cell, size_t column) const {
  std::string bare;
  if (!units_[column].empty()) bare = without_unit(cell, units_[column]);
  const std::string_view digits = bare.empty() ? cell : bare;
  const std::optional<double> value = parse_cell(digits, decimal_.empty() ? '.' : decimal_[0]);
  if (!value) throw no_number(cell, column);
  if (std::abs(*value) > FLT_MAX)
    throw error(Code::data, "'{}' is a column of numbers, but holds '{}', which is too large", names_[column],
                cell);
  if (!decimal_.empty()) return *value;

  // Only where semicolons separate is a point likely to group thousands.
  const CellKind kind = kind_of_cell(digits);
  if (kind == CellKind::open_comma || (kind == CellKind::open_point && layout_.separator == ';'))
    throw error(Code::data, "'{}' in '{}' may mean {} or {}, and no other cell tells which", cell,
                names_[column], *value, parse_cell(digits, ',').value_or(0))
        .hint("add 'decimal: point' or 'decimal: comma' to the source");
  return *value;
}

NumberRows Sheet::take(const std::vector<Take>& takes) {
  constexpr size_t kDiscardBytes = size_t{1} << 22U;
  for (const Take& wanted : takes) {
    if (!nested_.contains(names_[wanted.column])) continue;
    throw error(Code::data, "{}: '{}' holds lists or objects, but a column takes text or numbers",
                file_.string(), names_[wanted.column])
        .hint(
            "name it under 'drop'. For several labels, give each a key of its own with 0 or 1, and list "
            "those under 'label'");
  }
  NumberRows numbers(rows_, takes.size());
  RowReader reader = body();
  size_t discarded = 0;
  int64_t taken = 0;
  for (TableRow row; taken < reading_.limit && reader.next(row); reader.forget()) {
    std::optional<Error> fault;
    if (!json_lines_.empty()) row.line = json_lines_.at(std::min<size_t>(row.line, json_lines_.size()) - 1);
    if (has_full_width(row)) {
      ++taken;
      row.cells.resize(names_.size());
      double* out = numbers[numbers.size()];
      for (const Take& wanted : takes) {
        try {
          *out = wanted.convert(row.cells[wanted.column], row.line);
        } catch (const Error& failure) {
          if (!fault) fault = failure;
        }
        ++out;
      }
    } else {
      fault = error(Code::data, "it has {} cells, but the header has {}", row.cells.size(), names_.size());
      if (row.cells.size() > names_.size())
        fault = fault->hint("a cell that holds the separator needs quotes around it");
    }
    if (fault) {
      reading_.reject(fault->within(fmt::format("{}, row {}", file_.string(), row.line)));
    } else {
      numbers.lines.push_back(row.line);
    }
    if (reader.offset() < discarded + kDiscardBytes) continue;
    discarded = reader.offset();
    discard_pages(text_.data(), layout_.body_offset + discarded);
  }
  std::string().swap(text_);
  return numbers;
}

}  // namespace baton
