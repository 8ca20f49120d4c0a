// The columns of a table that are no inputs: its label, and the id of its rows.
#pragma once

#include "baton/engine/data/tables/columns.h"

namespace baton {

/// Classes, or else numbers as they are written.
class LabelColumn {
 public:
  /// The sheet must outlive it.
  LabelColumn(const Sheet& sheet, Setting& source, const Reading& reading);

  size_t place() const { return place_; }
  bool is_numeric() const { return !holds_words_; }
  /// The take refers to this object, which must then stay where it is.
  void add_take(std::vector<Sheet::Take>& takes);
  Field field(const NumberRows& rows, ColumnNotes& notes, const Reading& reading) const;

 private:
  double convert(std::string_view cell);
  Error missing_label(std::string_view cell) const;

  const Sheet& sheet_;
  size_t place_;
  bool holds_words_ = false;
  bool is_unasked_ = false;
  /// Empty if they are still to be collected.
  Names classes_;
  ClassIndex known_{{}};
  WordCollector collected_;
  size_t take_ = 0;
};

/// The ids by which a vertical split matches rows.
class IdColumn {
 public:
  IdColumn(const Sheet& sheet, const std::string& name) : sheet_(sheet), place_(sheet.find(name)) {}

  /// The take refers to this object, which must then stay where it is. With `is_needed`, a row without an id
  /// is a bad sample.
  void add_take(std::vector<Sheet::Take>& takes, bool is_needed);
  /// Of each good row, as it is written.
  Names names(const NumberRows& rows) const;
  /// Throws if two ids are the same only once they are read.
  Field field(const NumberRows& rows, const Reading& reading) const;

 private:
  const Sheet& sheet_;
  size_t place_;
  Names cells_;
  size_t take_ = 0;
};

}  // namespace baton
