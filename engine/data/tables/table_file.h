// The syntax of CSV and TSV files: rows, cells and quotes.
#pragma once

#include <array>
#include <deque>
#include "baton/engine/base/spelling.h"

namespace baton {

struct TableRow {
  /// Where it starts in the file, from 1.
  int line = 0;
  /// Trimmed, and without their quotes.
  std::vector<std::string_view> cells;
};

/// Cuts text into rows. If the separator is a space, any run of spaces and tabs is one.
class RowReader {
 public:
  /// Its cells point into `text`, which starts on `line` of the file.
  RowReader(std::string_view text, char separator, int line = 1);

  /// Fills `row` with the next one that is not empty. Returns false at the end.
  bool next(TableRow& row);
  /// Ends the life of the cells so far. Those that had a quote within them take memory until then.
  void forget() { unquoted_.clear(); }

  /// Where the next row is sought.
  size_t offset() const { return at_; }
  int line() const { return line_; }

 private:
  bool take(char character);
  void skip_blanks();
  bool ends_cell() const { return at_ == text_.size() || ends_[static_cast<unsigned char>(text_[at_])]; }
  std::string_view plain_cell();
  std::string_view quoted_cell();

  std::string_view text_;
  char separator_;
  /// By byte: whether it ends a cell.
  std::array<bool, 256> ends_{};
  size_t at_ = 0;
  int line_;
  std::deque<std::string> unquoted_;
};

/// Text as a CSV cell that no spreadsheet takes for a formula.
std::string text_cell(std::string_view text);
/// Such cells, with commas between them and a newline at the end.
std::string csv_line(Names cells);

}  // namespace baton
