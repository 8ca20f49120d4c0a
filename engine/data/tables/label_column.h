// The columns of a table that are no inputs: its label, and the id of its rows.
#pragma once

#include "baton/engine/data/tables/columns.h"

namespace baton {

/// Classes, or else numbers as they are written.
class LabelColumn {
 public:
  /// The sheet must outlive it.
  LabelColumn(const Sheet& sheet, Setting& source, const Reading& reading);
  /// One of several, which holds numbers.
  LabelColumn(const Sheet& sheet, const std::string& name) : sheet_(sheet), place_(sheet.find(name)) {}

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

/// What a source's `label` names: no column, one, or several.
class LabelColumns {
 public:
  /// The sheet must outlive it.
  LabelColumns(const Sheet& sheet, Setting& source, const Reading& reading);

  bool empty() const { return columns_.empty(); }
  void add_numeric_columns(std::vector<size_t>& places) const;
  /// The takes refer to this object, which must then stay where it is.
  void add_takes(std::vector<Sheet::Take>& takes);
  /// Several columns give floats, [samples, columns].
  Field field(const NumberRows& rows, ColumnNotes& notes, const Reading& reading) const;

 private:
  Names names_;
  std::list<LabelColumn> columns_;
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

/// Gives new samples their ids, or else the numbers of their rows.
void name_rows(NewSamples& samples, const std::optional<IdColumn>& ids, const NumberRows& rows,
               const Reading& reading);

}  // namespace baton
