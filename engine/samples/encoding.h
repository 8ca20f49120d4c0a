// How a field was made from its files. It is stored with a model, so that new files are prepared alike and
// answers have names.
#pragma once

#include "baton/engine/samples/picture_steps.h"

namespace baton {

struct Column {
  std::string name;
  /// If it has any, it takes one input for each; otherwise one, which is (value - mean) / deviation.
  Names categories;
  double mean = 0;
  double deviation = 1;

  bool operator==(const Column&) const = default;
};

struct Encoding {
  enum class Kind : uint8_t { array, picture_files, table, text };

  Kind kind = Kind::array;
  /// What its numbers stand for: classes, or characters.
  Names names;
  PictureSteps steps;
  std::vector<Column> columns;
  /// Of a table: the column that names its rows, its decimal mark if that is known, and whether a cell may be
  /// missing.
  std::string id_column;
  std::string decimal;
  bool fills_missing = true;

  /// Covers the names, but not the statistics. Clients must agree in it.
  uint64_t vocabulary() const;
  /// Whether it gives the same numbers for a table's cells, a class or a character.
  bool codes_like(const Encoding& other) const { return names == other.names && columns == other.columns; }
};

/// As JSON, with the steps as they act in evaluation.
std::string to_json_text(const Encoding& encoding);
Encoding parse_encoding(std::string_view json);

}  // namespace baton
