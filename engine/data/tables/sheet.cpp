#include "baton/engine/data/tables/sheet.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include "baton/engine/formats/file.h"
#include "baton/engine/formats/text_file.h"

namespace baton {
namespace {

constexpr uint64_t kMostTableBytes = uint64_t{1} << 31U;

bool is_number(std::string_view cell) { return parse_cell(cell, '.') || parse_cell(cell, ','); }

}  // namespace

Sheet::Sheet(const std::string& name, const Names& expected, Reading& reading)
    : reading_(reading), file_(reading.locate(name)) {
  std::string bytes = read_text_file(file_, kMostTableBytes);
  try {
    table_ = parse_table(std::move(bytes), expected);
  } catch (const Error& failure) {
    throw failure.within(file_.string());
  }
  std::vector<std::string_view>& header = table_.header.cells;
  if (std::ranges::all_of(header, is_number) &&
      !std::ranges::any_of(expected,
                           [&](const std::string& wanted) { return std::ranges::count(header, wanted) > 0; }))
    throw error(Code::data, "{} has no header: row {} holds only numbers", file_.string(), table_.header.line)
        .hint("add a first row with the columns' names");
  if (table_.title_rows > 0)
    reading.warn(fmt::format("{}: row {} is taken as the header, and the {} above it as a title",
                             file_.string(), table_.header.line, table_.title_rows));
  size_t named = header.size();
  while (header[named - 1].empty()) --named;
  // Empty cells at the end of a row may or may not be written, but no named cell may be left out.
  sift([&](const Row& row) {
    const auto beyond = std::span(row.cells).subspan(std::min(row.cells.size(), header.size()));
    if (row.cells.size() < named || std::ranges::count(beyond, "") < std::ssize(beyond))
      throw error(Code::data, "it has {} cells, but the header has {}", row.cells.size(), header.size());
  });
  for (Row& row : table_.rows) row.cells.resize(header.size());
  for (size_t column = 0; column < header.size(); ++column) {
    const bool is_blank =
        std::ranges::all_of(table_.rows, [&](const Row& row) { return row.cells[column].empty(); });
    names_.push_back(is_named(column) || is_blank ? std::string(header[column])
                                                  : fmt::format("column {}", column + 1));
  }
}

bool Sheet::has(const std::string& name) const {
  return std::ranges::any_of(
      names_, [wanted = folded(name)](const std::string& own) { return folded(own) == wanted; });
}

size_t Sheet::find(const std::string& name) const {
  if (std::ranges::count(names_, name) == 1) return std::ranges::find(names_, name) - names_.begin();
  const auto is_it = [wanted = folded(name)](const std::string& own) { return folded(own) == wanted; };
  const auto count = std::ranges::count_if(names_, is_it);
  if (count == 1) return std::ranges::find_if(names_, is_it) - names_.begin();
  if (count > 1) throw error(Code::data, "{} has {} columns called '{}'", file_.string(), count, name);
  throw reading_.discreet(error(Code::data, "{} has no column '{}' in its header, row {}", file_.string(),
                                name, table_.header.line)
                              .hint(suggest(name, names_)));
}

bool Sheet::is_missing(std::string_view cell) {
  static constexpr std::array<std::string_view, 12> kMarks = {"",    "?",   "NA",  "N/A",  "n/a",  "#N/A",
                                                              "#NV", "NaN", "nan", "NULL", "null", "<NA>"};
  return std::ranges::find(kMarks, cell) != kMarks.end();
}

bool Sheet::is_numeric(size_t column) const {
  int64_t balance = 0;
  for (const Row& row : rows())
    balance += is_missing(row.cells[column]) ? 0 : (is_number(row.cells[column]) ? 1 : -1);
  return balance >= 0;
}

std::string Sheet::settle_decimal(const std::vector<size_t>& columns, const std::string& stated,
                                  const std::string& usual) {
  int64_t balance = 0;
  // The usual mark says nothing of a file that has the other mark, and the separator that goes with that.
  bool is_foreign = false;
  const bool has_usual_separator = table_.separator == (usual == "," ? ';' : ',');
  for (const Row& row : rows()) {
    for (const size_t column : columns) {
      const std::string_view cell = row.cells[column];
      balance += (parse_cell(cell, '.') ? 1 : 0) - (parse_cell(cell, ',') ? 1 : 0);
      is_foreign |= !has_usual_separator && cell.find(usual == "," ? '.' : ',') != std::string_view::npos;
    }
  }
  if (stated.empty() && balance == 0 && is_foreign) return decimal_ = "";
  return decimal_ = !stated.empty() ? stated : (balance == 0 ? usual : (balance > 0 ? "." : ","));
}

double Sheet::number(const Row& row, size_t column) const {
  const std::string_view cell = row.cells[column];
  const std::optional<double> value = parse_cell(cell, decimal_ == "," ? ',' : '.');
  if (!value || std::abs(*value) > FLT_MAX) {
    throw error(Code::data, "'{}' is a column of numbers, but holds '{}'{}", names_[column], cell,
                value ? ", which is too large" : (is_number(cell) ? ", with the other decimal mark" : ""));
  }
  // Only where semicolons separate is a point likely to group thousands.
  const bool is_open =
      decimal_.empty() && (table_.separator == ';' || cell.find(',') != std::string_view::npos);
  if (const auto other = is_open ? parse_cell(cell, ',') : value; other && *other != *value)
    throw error(Code::data, "'{}' in '{}' may mean {} or {}, and no other cell tells which", cell,
                names_[column], *value, *other)
        .hint("add 'decimal: point' or 'decimal: comma' to the source");
  return *value;
}

void Sheet::sift(const std::function<void(const Row&)>& check) {
  std::erase_if(table_.rows, [&](const Row& row) {
    try {
      check(row);
      return false;
    } catch (const Error& failure) {
      reading_.reject(failure.within(fmt::format("{}, row {}", file_.string(), row.line)));
      return true;
    }
  });
}

}  // namespace baton
