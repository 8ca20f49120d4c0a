#include "baton/engine/data/tables/table_file.h"

#include <fmt/ranges.h>
#include <algorithm>
#include <bit>
#include <cstring>
#include "baton/engine/base/error.h"
#include "baton/engine/data/tables/cells.h"
#include "baton/engine/data/text_file.h"

namespace baton {
namespace {

constexpr uint64_t kEachByte = 0x0101010101010101U;

/// Sets the top bit of the first of eight bytes that is below `limit`, and of none before it.
uint64_t mark_first_below(uint64_t eight, uint64_t limit) {
  return (eight - (kEachByte * limit)) & ~eight & (kEachByte * 0x80U);
}

uint64_t mark_first(uint64_t eight, char wanted) {
  return mark_first_below(eight ^ (kEachByte * static_cast<unsigned char>(wanted)), 1);
}

}  // namespace

RowReader::RowReader(std::string_view text, char separator, int line)
    : text_(text), separator_(separator), line_(line) {
  for (const char end : {separator, '\r', '\n', separator == ' ' ? '\t' : separator})
    ends_.at(static_cast<unsigned char>(end)) = true;
}

bool RowReader::take(char character) {
  if (at_ == text_.size() || text_[at_] != character) return false;
  ++at_;
  return true;
}

void RowReader::skip_blanks() {
  while (at_ < text_.size() && (text_[at_] == ' ' || (separator_ == ' ' && text_[at_] == '\t'))) ++at_;
}

inline std::string_view RowReader::plain_cell() {
  const char* begin = text_.data() + at_;
  const char* end = begin;
  const char* last = text_.data() + text_.size();
  // Eight bytes at a time, because a test of each would mispredict a branch at the end of nearly every cell.
  for (uint64_t eight = 0; last - end >= 8; end += 8) {
    std::memcpy(&eight, end, sizeof(eight));
    const uint64_t marks = mark_first_below(eight, '\r' + 1) | mark_first(eight, separator_);
    if (marks == 0) continue;
    end += std::countr_zero(marks) / 8;
    break;
  }
  while (end != last && !ends_[static_cast<unsigned char>(*end)]) ++end;
  at_ += end - begin;
  const std::string_view cell(begin, end);
  // Nearly all cells begin and end with a printable ASCII character, and need no closer look.
  const auto is_printable = [](char character) { return character > ' ' && character <= '~'; };
  return cell.empty() || (is_printable(cell.front()) && is_printable(cell.back())) ? cell : trimmed(cell);
}

std::string_view RowReader::quoted_cell() {
  const size_t begin = at_;
  bool has_inner_quote = false;
  while (true) {
    at_ = text_.find('"', at_);
    if (at_ == std::string_view::npos)
      throw error(Code::data, "row {} opens a quote that is never closed", line_);
    ++at_;
    if (!take('"')) break;
    has_inner_quote = true;
  }
  const std::string_view cell = text_.substr(begin, at_ - 1 - begin);
  if (separator_ != ' ') skip_blanks();
  if (!ends_cell())
    throw error(Code::data, "row {} opens a quote, and its cell goes on after the closing one", line_)
        .hint("within a quoted cell, a quote is written twice");
  line_ += static_cast<int>(std::ranges::count(cell, '\n'));
  if (!has_inner_quote) return trimmed(cell);

  std::string& single = unquoted_.emplace_back();
  for (size_t at = 0; at < cell.size(); at += cell[at] == '"' ? 2 : 1) single += cell[at];
  return trimmed(single);
}

bool RowReader::next(TableRow& row) {
  while (at_ < text_.size()) {
    row.line = line_;
    row.cells.clear();
    bool is_filled = false;
    do {
      skip_blanks();
      is_filled |= !row.cells.emplace_back(take('"') ? quoted_cell() : plain_cell()).empty();
    } while (take(separator_) || (separator_ == ' ' && take('\t')));
    take('\r');
    take('\n');
    ++line_;
    if (is_filled) return true;
  }
  return false;
}

std::string text_cell(std::string_view text) {
  const bool is_formula = trimmed(text).find_first_of("=+-@") == 0 || text.find_first_of("\t\r") == 0;
  std::string cell = is_formula && !parse_cell(text, '.') ? "'" : "";
  for (const char character : text) cell.append(character == '"' ? 2 : 1, character);
  return cell.find_first_of(",;\"\t\r\n") == std::string::npos ? cell : '"' + cell + '"';
}

std::string csv_line(Names cells) {
  for (std::string& cell : cells) cell = text_cell(cell);
  return fmt::format("{}\n", fmt::join(cells, ","));
}

}  // namespace baton
