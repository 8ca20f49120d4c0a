// A table's cells by column name, with its ragged rows gone and its decimal mark settled.
#pragma once

#include "baton/engine/data/reading.h"
#include "baton/engine/data/tables/table_file.h"

namespace baton {

class Sheet {
 public:
  using Row = Table::Row;

  /// `expected` helps to find the header.
  Sheet(const std::string& name, const Names& expected, Reading& reading);

  const std::filesystem::path& file() const { return file_; }
  const std::vector<Row>& rows() const { return table_.rows; }
  /// A column without a name is "column N". An empty one without a name is "".
  const Names& names() const { return names_; }
  bool is_named(size_t column) const {
    return column < table_.header.cells.size() && !table_.header.cells[column].empty();
  }
  bool has(const std::string& name) const;
  /// Whatever its case and spaces. Throws if there is none, or several.
  size_t find(const std::string& name) const;

  static bool is_missing(std::string_view cell);
  /// Whether at least half of its cells that are not missing are numbers.
  bool is_numeric(size_t column) const;
  /// Takes the `stated` mark, or the one that these columns show, or else the `usual` one. Returns it, or
  /// nothing if it stays open.
  std::string settle_decimal(const std::vector<size_t>& columns, const std::string& stated,
                             const std::string& usual);
  /// Throws for a word, or for a number that could mean two things.
  double number(const Row& row, size_t column) const;

  /// Rejects the rows for which `check` throws.
  void sift(const std::function<void(const Row&)>& check);
  void keep_first(int64_t count) { table_.rows.resize(std::min(count, std::ssize(table_.rows))); }

 private:
  Reading& reading_;
  std::filesystem::path file_;
  Table table_;
  Names names_;
  std::string decimal_;
};

}  // namespace baton
