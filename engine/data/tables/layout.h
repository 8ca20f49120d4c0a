// Finds a table's separator and header from its first rows, as far as the experiment has not stated them.
#pragma once

#include "baton/engine/samples/encoding.h"

namespace baton {

struct TableLayout {
  char separator = ',';
  /// One for each cell of a row. That of a column without a name is empty.
  Names header;
  /// From 1; 0 if the file has no header.
  int header_line = 0;
  /// The first cell of each row is its name, for which the header has no cell. R writes tables so.
  bool has_row_names = false;
  /// Where the rows of data begin.
  size_t body_offset = 0;
  int body_line = 1;
  /// What was assumed, and should be told.
  Names remarks;
};

/// `expected` are names that the header should have. Throws rather than take a row of data for the header.
/// Neither errors nor remarks quote the text.
TableLayout find_layout(std::string_view text, const TableFormat& format, const Names& expected);

inline constexpr const char* kNoHeaderHint =
    "name the columns with 'header: [NAME, ...]', or write 'header: false' to call them 'column 1' and so on";

}  // namespace baton
