#include "baton/engine/data/tables/table_file.h"

#include <algorithm>
#include <charconv>
#include <map>
#include "baton/engine/base/error.h"
#include "baton/engine/formats/text_file.h"

namespace baton {
namespace {

constexpr size_t kSniffedRows = 200;

bool is_digit(char character) { return character >= '0' && character <= '9'; }

size_t filled(const Table::Row& row) { return row.cells.size() - std::ranges::count(row.cells, ""); }

/// Cuts text into rows. It takes the quotes out in place.
class Splitter {
 public:
  Splitter(std::string& text, char separator) : text_(text), separator_(separator) {}

  /// The next row that is not empty.
  std::optional<Table::Row> next() {
    while (at_ < text_.size()) {
      Table::Row row{line_};
      do {
        row.cells.push_back(trimmed(cell()));
      } while (take(separator_));
      take('\r');
      take('\n');
      ++line_;
      if (filled(row) > 0) return row;
    }
    return std::nullopt;
  }

 private:
  bool take(char character) {
    if (at_ >= text_.size() || text_[at_] != character) return false;
    ++at_;
    return true;
  }
  bool ends_cell() const {
    return at_ == text_.size() || text_[at_] == separator_ || text_[at_] == '\n' || text_[at_] == '\r';
  }

  std::string_view cell() {
    while (take(' ')) {
    }
    const size_t begin = at_;
    if (!take('"')) {
      while (!ends_cell()) ++at_;
      return std::string_view(text_).substr(begin, at_ - begin);
    }
    const int opened = line_;
    size_t end = begin;
    while (!take('"') || (at_ < text_.size() && text_[at_] == '"')) {
      if (at_ == text_.size()) throw error(Code::data, "row {} opens a quote that is never closed", opened);
      line_ += text_[at_] == '\n' ? 1 : 0;
      text_[end++] = text_[at_++];
    }
    while (take(' ')) {
    }
    if (!ends_cell())
      throw error(Code::data, "row {} opens a quote, and its cell goes on after the closing one", opened)
          .hint("within a quoted cell, a quote is written twice");
    return std::string_view(text_).substr(begin, end - begin);
  }

  std::string& text_;
  char separator_;
  size_t at_ = 0;
  int line_ = 1;
};

/// How many of the first rows have the commonest width above one.
size_t regularity(std::string start, char separator) {
  std::map<size_t, size_t> widths;
  size_t most = 0;
  try {
    Splitter splitter(start, separator);
    for (size_t count = 0; count < kSniffedRows; ++count) {
      const auto row = splitter.next();
      if (!row) break;
      if (row->cells.size() > 1) most = std::max(most, ++widths[row->cells.size()]);
    }
  } catch (const Error&) {
    return most;
  }
  return most;
}

// A comma must be clearly better, since decimal commas and commas in a title make it look regular too.
char find_separator(std::string& text) {
  if (text.starts_with("sep=") && text.size() > 5 && (text[5] == '\r' || text[5] == '\n')) {
    const char stated = text[4];
    text.erase(0, 5);
    return stated;
  }
  const std::string start = text.substr(0, size_t{1} << 22U);
  const size_t tabs = regularity(start, '\t');
  const size_t semicolons = regularity(start, ';');
  if (3 * std::max(tabs, semicolons) <= 2 * regularity(start, ',')) return ',';
  return tabs >= semicolons ? '\t' : ';';
}

size_t find_header(const std::vector<Table::Row>& rows, const Names& expected) {
  const size_t count = std::min(rows.size(), kSniffedRows);
  std::vector<size_t> fills;
  for (size_t index = 0; index < count; ++index) fills.push_back(filled(rows[index]));
  std::ranges::sort(fills);
  const size_t usual = fills[count * 3 / 4];
  std::optional<size_t> first;
  for (size_t index = 0; index < count; ++index) {
    if (2 * filled(rows[index]) <= usual) continue;
    first = first.value_or(index);
    Names names;
    for (const std::string_view cell : rows[index].cells) names.push_back(folded(cell));
    if (std::ranges::all_of(
            expected, [&](const std::string& name) { return std::ranges::count(names, folded(name)) > 0; }))
      return index;
  }
  return first.value_or(0);
}

size_t take_digits(std::string_view& text, std::string& digits) {
  const size_t count = std::ranges::find_if_not(text, is_digit) - text.begin();
  digits += text.substr(0, count);
  text.remove_prefix(count);
  return count;
}

bool take_prefix(std::string_view& text, std::string_view prefix) {
  const bool found = text.starts_with(prefix);
  if (found) text.remove_prefix(prefix.size());
  return found;
}

}  // namespace

Table parse_table(std::string bytes, const Names& expected) {
  Table table{.text = std::make_unique<std::string>(to_utf8(std::move(bytes)))};
  table.separator = find_separator(*table.text);
  Splitter splitter(*table.text, table.separator);
  while (auto row = splitter.next()) table.rows.push_back(*std::move(row));
  if (table.rows.empty()) throw error(Code::data, "it is empty");
  table.title_rows = static_cast<int>(find_header(table.rows, expected));
  table.header = table.rows[table.title_rows];
  table.rows.erase(table.rows.begin(), table.rows.begin() + table.title_rows + 1);
  return table;
}

std::optional<double> parse_cell(std::string_view cell, char decimal) {
  std::string plain;
  if (take_prefix(cell, "-") || take_prefix(cell, "\xE2\x88\x92")) {
    plain = "-";
  } else {
    take_prefix(cell, "+");
  }
  const bool may_group = !cell.starts_with('0');
  size_t digits = take_digits(cell, plain);
  for (const char* mark :
       {decimal == '.' ? "," : ".", " ", "'", "\xC2\xA0", "\xE2\x80\xAF", "\xE2\x80\x99"}) {
    while (may_group && digits >= 1 && digits <= 3 && take_prefix(cell, mark)) {
      if (take_digits(cell, plain) != 3) return std::nullopt;
    }
  }
  if (take_prefix(cell, {&decimal, 1})) digits += take_digits(cell, plain += '.');
  const bool is_share = cell.ends_with('%') && trimmed(cell) == "%";
  if (digits == 0 || (!cell.empty() && !is_share && cell[0] != 'e' && cell[0] != 'E')) return std::nullopt;
  plain += is_share ? "e-2" : cell;
  double value = 0;
  const auto [end, failure] = std::from_chars(plain.data(), plain.data() + plain.size(), value);
  return failure == std::errc() && end == plain.data() + plain.size() ? std::optional(value) : std::nullopt;
}

std::string text_cell(std::string_view text) {
  const bool is_formula = trimmed(text).find_first_of("=+-@") == 0 || text.find_first_of("\t\r") == 0;
  std::string cell = is_formula && !parse_cell(text, '.') ? "'" : "";
  for (const char character : text) cell.append(character == '"' ? 2 : 1, character);
  return cell.find_first_of(",;\"\t\r\n") == std::string::npos ? cell : '"' + cell + '"';
}

}  // namespace baton
