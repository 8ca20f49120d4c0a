// How a field is made from its files. It is stored with a model, so that new files are prepared alike and
// answers have names.
#pragma once

#include <map>
#include <memory>
#include "baton/engine/samples/picture_steps.h"

namespace baton {

struct Column {
  std::string name;
  /// If it has any, it takes one input for each; otherwise one, which is (value - mean) / deviation.
  Names categories;
  double mean = 0;
  double deviation = 1;
  /// Only in an owner's survey, for pooling: how many numbers it has, and the sum of their squared distances
  /// from the mean.
  double count = 0;
  double squares = 0;
  /// The name as checksums take it. The table's reader sets it.
  std::string lowered_name;

  bool codes_like(const Column& other) const {
    return name == other.name && categories == other.categories && mean == other.mean &&
           deviation == other.deviation;
  }
};

/// What a table's file cannot show, so that the experiment has stated it.
struct TableFormat {
  enum class Header : uint8_t { sought, present, absent };

  /// As iconv names it.
  std::string encoding;
  std::optional<char> separator;
  Header header = Header::sought;
  /// The columns' names, if the header is absent. Without any, they are "column 1" and so on.
  Names names;
  /// Further words for a missing cell.
  Names missing_marks;
  /// By column: a currency's sign or a unit, which stands before or after each number.
  std::map<std::string, std::string> units;

  bool operator==(const TableFormat&) const = default;
};

struct Encoding {
  enum class Kind : uint8_t { array, picture_files, table, text, chat, sentences };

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
  TableFormat format;
  /// The columns' means and deviations are not here: each owner has its own.
  bool has_own_statistics = false;
  /// Of picture files: they keep 16 bits for each channel, as floats from 0 to 255.
  bool is_deep = false;
  /// Of an array of pictures: its file has the channels last, and the field has them first.
  bool turns_channels = false;
  /// The table's columns that the field comes from, if it holds sentences or several labels.
  Names headings;
  /// Of sentences: the token that fills up their rows.
  std::optional<int64_t> padding_id;
  /// Of an input of tokens: the text of its ChatFormat. Else null.
  std::shared_ptr<const std::string> tokenizer;

  /// Covers the names, but not the statistics. Clients must agree in it.
  uint64_t vocabulary() const;
  /// Whether it says all about how a table's cells become numbers.
  bool codes_table() const { return !columns.empty() && !has_own_statistics; }
  /// Whether it gives the same numbers for a table's cells, a class or a character.
  bool codes_like(const Encoding& other) const;
};

/// How many numbers a table's row becomes.
int64_t input_width(const Encoding& encoding);

/// The encodings of some fields, by their names.
using Preparation = std::map<std::string, Encoding>;

/// As JSON, with the steps as they act in evaluation.
std::string to_json_text(const Encoding& encoding);
Encoding parse_encoding(std::string_view json);
/// Empty for one without a field.
std::string to_json_text(const Preparation& preparation);
Preparation parse_preparation(std::string_view json);

}  // namespace baton
