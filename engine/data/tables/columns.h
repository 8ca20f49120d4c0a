// The input columns of a table: which they are, what is learned of them from the training rows, and the
// numbers that result.
#pragma once

#include "baton/engine/data/tables/sheet.h"

namespace baton {

/// Numbers the words of a column in the order in which they come. Words that differ only in Unicode form
/// are one.
class WordCollector {
 public:
  /// Past this many, all further words get the same number.
  explicit WordCollector(size_t most_words = SIZE_MAX) : most_words_(most_words) {}

  int64_t add(std::string_view word);
  /// By their numbers.
  const Names& words() const { return words_; }

 private:
  size_t most_words_;
  Names words_;
  ClassIndex numbers_{{}};
};

/// By column: the values that `categories` states, which may be none.
std::map<size_t, Names> stated_categories(Setting& source, const Sheet& sheet);

/// Collects what is odd about many columns, so that each kind of oddity takes one warning.
class ColumnNotes {
 public:
  /// Of words that were probably not meant as so many categories.
  void look_at_words(const std::string& column, const Names& words, const ColumnTally& tally);
  void count_missing(const std::string& column, int64_t cells, int line, const std::string& spelling);
  void count_unknown(const std::string& column, int64_t cells, int line);
  void warn(const Sheet& sheet, const Reading& reading) const;

 private:
  Names like_numbers_;
  Names like_each_other_;
  Names missing_;
  Names unknown_;
  /// A category that may be no missing cell at all.
  std::string missing_hint_;
};

/// Makes one field of a sheet.
class TableCoder {
 public:
  /// With the columns that `encoding` has. The sheet must outlive it.
  TableCoder(const Sheet& sheet, Encoding encoding);
  /// With those that the source chooses, without the ones that are `set_aside`.
  TableCoder(const Sheet& sheet, Encoding encoding, Setting& source, const Names& set_aside);

  const Encoding& encoding() const { return encoding_; }
  void set_decimal(const std::string& mark) { encoding_.decimal = mark; }
  bool reads(size_t column) const;
  void add_numeric_columns(std::vector<size_t>& columns) const;
  /// The takes refer to this object, which must then stay where it is.
  void add_takes(std::vector<Sheet::Take>& takes);

  /// Settles the categories that were not known. Throws for a column of free text.
  void learn_categories(ColumnNotes& notes, const Reading& reading);
  /// With `keeps_sums`, the columns also get what pooling needs.
  void learn_statistics(const NumberRows& rows, const std::vector<bool>& held_out, bool keeps_sums);
  /// From `standardize: {COLUMN: {mean, std}}`.
  void take_statistics(Setting& stated);
  /// Leaves the numbers as they are written, or to each owner's own statistics.
  void forget_statistics(bool has_own);

  int64_t width() const;
  void encode(const double* row, float* out) const;
  void note_gaps(ColumnNotes& notes) const;

 private:
  struct Gap {
    int64_t cells = 0;
    int first_line = 0;

    void add(int line) { first_line = cells++ == 0 ? line : first_line; }
  };
  struct Input {
    size_t place = 0;
    bool holds_words = false;
    /// Its categories were neither known nor asked for, so they may be free text.
    bool is_unasked = false;
    /// Set if its categories are known. Otherwise they are collected.
    std::optional<ClassIndex> known;
    WordCollector collected{};
    /// By the number of a collected word: its category.
    Ints order;
    Gap missing;
    Gap unknown;
    std::string missing_spelling;
  };

  double convert(Input& input, std::string_view cell, int line) const;

  const Sheet& sheet_;
  Encoding encoding_;
  /// One for each of the encoding's columns.
  std::vector<Input> inputs_;
  /// Where its numbers begin in a row.
  size_t first_take_ = 0;
};

}  // namespace baton
