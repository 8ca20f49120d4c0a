#include "baton/engine/data/tables/layout.h"

#include <algorithm>
#include <unordered_set>
#include "baton/engine/data/tables/cells.h"
#include "baton/engine/data/tables/table_file.h"
#include "baton/engine/data/text_file.h"

namespace baton {
namespace {

using NameSet = std::unordered_set<std::string>;

NameSet folded_set(const Names& names) {
  NameSet set;
  for (const std::string& name : names) set.insert(folded(name));
  return set;
}

size_t filled(const TableRow& row) { return row.cells.size() - std::ranges::count(row.cells, ""); }

size_t count_among(const TableRow& row, const NameSet& names) {
  NameSet found;
  for (const std::string_view cell : row.cells) {
    if (std::string name = folded(cell); names.contains(name)) found.insert(std::move(name));
  }
  return found.size();
}

/// The first rows of a table, as one separator cuts them.
struct Head {
  Head(std::string_view text, char cut_by, int line) : separator(cut_by), reader(text, cut_by, line) {
    constexpr size_t kMostRows = 200;
    constexpr size_t kLeastRows = 10;
    constexpr size_t kMostBytes = size_t{1} << 20U;
    try {
      TableRow row;
      while (rows.size() < (reader.offset() < kMostBytes ? kMostRows : kLeastRows) && reader.next(row)) {
        rows.push_back(row);
        ends.emplace_back(reader.offset(), reader.line());
      }
    } catch (const Error& failure) {
      // The separator may just be the wrong one.
      fault = failure;
    }
  }

  /// How many rows have the commonest width above one.
  size_t regularity() const {
    std::map<size_t, size_t> widths;
    size_t most = 0;
    for (const TableRow& row : rows) {
      if (row.cells.size() > 1) most = std::max(most, ++widths[row.cells.size()]);
    }
    return most;
  }

  char separator;
  RowReader reader;
  std::vector<TableRow> rows;
  /// The offset and the line after each row.
  std::vector<std::pair<size_t, int>> ends;
  std::optional<Error> fault;
};

// A comma must be clearly better, since decimal commas and commas in a title make it look regular too.
char usual_separator(std::string_view text) {
  const size_t tabs = Head(text, '\t', 1).regularity();
  const size_t semicolons = Head(text, ';', 1).regularity();
  if (3 * std::max(tabs, semicolons) <= 2 * Head(text, ',', 1).regularity()) return ',';
  return tabs >= semicolons ? '\t' : ';';
}

char find_separator(std::string_view text, const TableFormat& format, const NameSet& expected) {
  const bool seeks_names = format.header != TableFormat::Header::absent && !expected.empty();
  const auto fits = [&](char separator) {
    const Head head(text, separator, 1);
    if (seeks_names)
      return std::ranges::any_of(head.rows,
                                 [&](const TableRow& row) { return count_among(row, expected) > 0; });
    // Without a name to go by, spaces may as well part the words of one cell.
    const bool is_asked = separator != ' ' || format.header == TableFormat::Header::absent;
    return is_asked && 2 * head.regularity() > head.rows.size();
  };
  if (format.separator && (!seeks_names || fits(*format.separator))) return *format.separator;
  const char usual = usual_separator(text);
  // Bars and spaces are common within cells, so they count only where the others fail.
  for (const char separator : {usual, '|', ' '}) {
    if (fits(separator)) return separator;
  }
  return format.separator.value_or(usual);
}

/// How a row compares with those below it.
struct Likeness {
  /// Most of its cells are numbers, or words that occur again in their column, and no word heads numbers.
  bool is_like_data = false;
  /// One of the names that were expected of a header is such a word.
  bool has_value_for_name = false;
  /// It has several numbers, and they are whole and rising, as years and the numbers of columns are.
  bool counts_up = false;
};

Likeness compare_with_body(std::span<const TableRow> rows, const NameSet& expected) {
  Likeness likeness;
  size_t values = 0;
  std::vector<double> numbers;
  for (size_t column = 0; column < rows[0].cells.size(); ++column) {
    const std::string_view cell = rows[0].cells[column];
    if (cell.empty()) continue;
    if (kind_of_cell(cell) != CellKind::word || is_missing_cell(cell)) {
      numbers.push_back(parse_cell(cell, '.').value_or(0.5));
      ++values;
      continue;
    }
    bool recurs = false;
    int64_t numbers_over_words = 0;
    for (const TableRow& row : rows.subspan(1)) {
      if (column >= row.cells.size() || is_missing_cell(row.cells[column])) continue;
      recurs |= row.cells[column] == cell;
      numbers_over_words += kind_of_cell(row.cells[column]) == CellKind::word ? -1 : 1;
    }
    if (numbers_over_words > 0) return {};
    if (recurs) ++values;
    likeness.has_value_for_name |= recurs && expected.contains(folded(cell));
  }
  likeness.is_like_data = 2 * values > filled(rows[0]) || (!numbers.empty() && 2 * values == filled(rows[0]));
  likeness.counts_up = numbers.size() > 1 &&
                       std::ranges::adjacent_find(numbers, std::greater_equal{}) == numbers.end() &&
                       std::ranges::all_of(numbers, [](double value) { return value == std::floor(value); });
  return likeness;
}

/// Of the rows that are too full to be a title: the first with the most of the expected names.
size_t choose_header(const std::vector<TableRow>& rows, const NameSet& expected) {
  std::vector<size_t> fills;
  for (const TableRow& row : rows) fills.push_back(filled(row));
  std::ranges::sort(fills);
  const size_t usual = fills[rows.size() * 3 / 4];
  std::optional<size_t> best;
  size_t most = 0;
  for (size_t index = 0; index < rows.size() && (!best || most < expected.size()); ++index) {
    // R's header is one cell short, which in a narrow table is a large part.
    const bool lacks_only_row_names = index == 0 && rows[0].cells.size() + 1 == usual;
    const size_t count = count_among(rows[index], expected);
    if (2 * filled(rows[index]) <= usual && !(lacks_only_row_names && count > 0)) continue;
    if (best &&
        (count <= most || compare_with_body(std::span(rows).subspan(index), expected).has_value_for_name))
      continue;
    best = index;
    most = count;
  }
  return best.value_or(0);
}

void doubt_header(std::span<const TableRow> rows, const NameSet& expected, TableLayout& layout) {
  const Likeness likeness = compare_with_body(rows, expected);
  if (!likeness.is_like_data) return;
  if (count_among(rows[0], expected) == 0 || likeness.has_value_for_name)
    throw error(Code::data, "it has no header: row {} holds values like those below it", rows[0].line)
        .hint(fmt::format("{}. If that row is the header, write 'header: true'", kNoHeaderHint));
  if (!likeness.counts_up)
    layout.remarks.push_back(
        fmt::format("row {} is taken as the header, though it looks like data. If it is the header, write "
                    "'header: true'; if not, {}",
                    rows[0].line, kNoHeaderHint));
}

bool has_row_names(std::span<const TableRow> rows) {
  const size_t width = rows[0].cells.size() + 1;
  std::unordered_set<std::string_view> names;
  bool has_last_cell = false;
  for (const TableRow& row : rows.subspan(1)) {
    const bool is_fraction = kind_of_cell(row.cells[0]) > CellKind::whole;
    if (row.cells.size() != width || is_fraction || !names.insert(row.cells[0]).second) return false;
    has_last_cell |= !row.cells.back().empty();
  }
  return has_last_cell && names.size() > 1;
}

void take_header(const Head& head, size_t index, TableLayout& layout) {
  const std::span<const TableRow> rows = std::span(head.rows).subspan(index);
  layout.header.assign(rows[0].cells.begin(), rows[0].cells.end());
  layout.header_line = rows[0].line;
  layout.body_offset += head.ends[index].first;
  layout.body_line = head.ends[index].second;
  if (index > 0)
    layout.remarks.push_back(
        fmt::format("row {} is taken as the header, and the {} above it as a title", rows[0].line, index));
  layout.has_row_names = has_row_names(rows);
  if (!layout.has_row_names) return;
  layout.header.insert(layout.header.begin(), "");
  layout.remarks.emplace_back(
      "every row has one cell more than the header, so the first cells are taken as row names and left out. "
      "If the last column lacks its name instead, add that to the file");
}

/// For a file whose first row is data.
Names stated_header(const Head& head, const TableFormat& format, const NameSet& expected) {
  std::vector<std::string_view> first = head.rows[0].cells;
  if (head.separator == ' ' && first.back().empty()) first.pop_back();
  Names names = format.names;
  for (size_t column = names.size(); format.names.empty() && column < first.size(); ++column)
    names.push_back(fmt::format("column {}", column + 1));
  // New rows to predict have all columns but the label.
  const auto is_spare = [&](const std::string& name) { return !expected.contains(folded(name)); };
  if (names.size() == first.size() + 1 && std::ranges::count_if(names, is_spare) == 1)
    std::erase_if(names, is_spare);
  return names;
}

}  // namespace

TableLayout find_layout(std::string_view text, const TableFormat& format, const Names& expected) {
  const NameSet wanted = folded_set(expected);
  TableLayout layout;
  // Excel's own way to state the separator.
  if (text.starts_with("sep=") && text.size() > 5 && (text[5] == '\r' || text[5] == '\n')) {
    layout.separator = text[4];
    layout.body_offset = 5;
  } else {
    layout.separator = find_separator(text, format, wanted);
  }
  const Head head(text.substr(layout.body_offset), layout.separator, 1);
  if (head.fault) throw Error(*head.fault);
  if (head.rows.empty()) throw error(Code::data, "it is empty");

  if (format.header != TableFormat::Header::absent) {
    const size_t index = choose_header(head.rows, wanted);
    if (format.header == TableFormat::Header::sought)
      doubt_header(std::span(head.rows).subspan(index), wanted, layout);
    take_header(head, index, layout);
  } else if (const NameSet names = format.names.empty() ? wanted : folded_set(format.names);
             count_among(head.rows[0], names) >=
                 std::min(filled(head.rows[0]), std::max<size_t>(names.size(), 1)) &&
             !compare_with_body(head.rows, names).has_value_for_name) {
    // A later file of the same experiment may well have the header that the first one lacked.
    take_header(head, 0, layout);
  } else {
    layout.header = stated_header(head, format, wanted);
  }
  return layout;
}

}  // namespace baton
