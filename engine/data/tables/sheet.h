// A table's columns by name. It passes over the text twice: first to see what each column holds, and then to
// turn the cells that are wanted into numbers. It never holds more than the larger of the text and those.
#pragma once

#include <unordered_map>
#include "baton/engine/data/reading.h"
#include "baton/engine/data/tables/cells.h"
#include "baton/engine/data/tables/layout.h"
#include "baton/engine/data/tables/table_file.h"

namespace baton {

/// What the cells of one column look like.
struct ColumnTally {
  std::array<int64_t, kCellKinds> kinds{};
  int64_t addresses = 0;
  bool is_blank = true;
  /// The first cell that is neither missing nor a number.
  std::string first_word;

  int64_t operator[](CellKind kind) const { return kinds.at(static_cast<size_t>(kind)); }
  /// The cells that are not missing.
  int64_t values() const;
};

/// The good rows of a sheet, each as one number for each column that was taken.
class NumberRows {
 public:
  NumberRows(int64_t most_rows, size_t width);

  int64_t size() const { return std::ssize(lines); }
  double* operator[](int64_t row) const { return reinterpret_cast<double*>(store_.data()) + (row * width_); }
  /// Frees the rows before this one, which must not be read again.
  void discard_before(int64_t row) const;

  /// Where each row starts in the file.
  std::vector<int> lines;

 private:
  size_t width_;
  Tensor store_;
};

class Sheet {
 public:
  /// `expected` helps to find the header, and `sentences` are the columns of free text. Only the reading's
  /// `limit` of rows counts.
  Sheet(const std::string& name, const TableFormat& format, bool is_encoding_stated, const Names& expected,
        Reading& reading, const Names& sentences = {});

  const std::filesystem::path& file() const { return file_; }
  int64_t rows() const { return rows_; }
  /// A column without a name is "column N". An empty one without a name is "", as are the rows' names.
  const Names& names() const { return names_; }
  bool is_named(size_t column) const { return !layout_.header[column].empty(); }
  bool has(const std::string& name) const;
  /// Whatever its case, its spaces and its Unicode form. Throws if there is none, or several.
  size_t find(const std::string& name) const;

  const ColumnTally& tally(size_t column) const { return tallies_[column]; }
  bool is_missing(std::string_view cell) const { return is_missing_cell(cell, missing_marks_); }
  /// Whether at least half of its cells that are not missing are numbers.
  bool is_numeric(size_t column) const;
  /// Takes the `stated` mark, or the one that these columns show, or else the `usual` one. Returns it, or
  /// nothing if it stays open.
  std::string settle_decimal(const std::vector<size_t>& columns, const std::string& stated,
                             const std::string& usual);
  /// Throws for a word, or for a number that could mean two things.
  double number(std::string_view cell, size_t column) const;

  struct Take {
    size_t column = 0;
    /// Throws if the cell makes its row a bad sample. It sees the cells of bad rows too.
    std::function<double(std::string_view cell, int line)> convert;
  };
  /// Rejects the bad rows, and uses the text up.
  NumberRows take(const std::vector<Take>& takes);

 private:
  void take_json_rows();
  RowReader body() const;
  bool has_full_width(const TableRow& row) const;
  void index_names();
  void tally_rows();
  void tally_cell(std::string_view cell, size_t column);
  /// Whether cells such as 1.234.567 are numbers here.
  bool reads_dotted(size_t column) const;
  Error no_number(std::string_view cell, size_t column) const;

  Reading& reading_;
  std::filesystem::path file_;
  std::string text_;
  TableLayout layout_;
  Names names_;
  /// By folded name.
  std::unordered_multimap<std::string, size_t> places_;
  Names missing_marks_;
  /// By column; empty for most.
  Names units_;
  std::vector<ColumnTally> tallies_;
  /// The cells up to the last one that has a name. Empty cells after them may or may not be written.
  size_t least_width_ = 0;
  int64_t rows_ = 0;
  bool has_decimal_comma_ = false;
  std::string decimal_;
  /// Of JSON Lines, as JsonRows has them.
  std::vector<int> json_lines_;
  std::set<std::string> nested_;
};

}  // namespace baton
