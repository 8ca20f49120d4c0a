// JSON Lines as a table, whose columns are the keys of its objects.
#pragma once

#include "baton/engine/data/reading.h"

namespace baton {

struct JsonRows {
  Names header;
  /// The rows as CSV, without that header. true and false are 1 and 0, and null is an empty cell.
  std::string text;
  /// For each line of `text`, from 0: the line of the file that it comes from, from 1.
  std::vector<int> lines;
  /// The keys that hold a list or an object in some row. Their cells are empty.
  std::set<std::string> nested;
};

/// By its extension.
bool holds_json_lines(const std::filesystem::path& file);

/// A line that is no object is a bad sample.
JsonRows read_json_rows(std::string_view text, const std::filesystem::path& file, Reading& reading);

}  // namespace baton
