// CSV and TSV as spreadsheets save them. The content tells the encoding, the separator and the header's row.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include "baton/engine/base/spelling.h"

namespace baton {

struct Table {
  struct Row {
    /// Where it starts in the file, from 1.
    int line = 0;
    /// Trimmed, and without their quotes.
    std::vector<std::string_view> cells;
  };

  char separator = ',';
  Row header;
  /// Without the empty ones. Their widths are not checked.
  std::vector<Row> rows;
  /// The rows above the header that are not empty.
  int title_rows = 0;
  /// What the cells point into.
  std::unique_ptr<std::string> text;
};

/// Of the rows that could be the header, one with the `expected` names is taken first.
Table parse_table(std::string bytes, const Names& expected);

/// The cell's value if `decimal` is the decimal mark. The other mark, a space or an apostrophe may group
/// thousands.
std::optional<double> parse_cell(std::string_view cell, char decimal);

/// Text as a CSV cell that no spreadsheet takes for a formula.
std::string text_cell(std::string_view text);

}  // namespace baton
