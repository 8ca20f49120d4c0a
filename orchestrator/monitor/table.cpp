#include "baton/orchestrator/monitor/table.h"

#include <fmt/core.h>

#include <algorithm>

namespace baton {
namespace {

/// UTF-8's continuation bytes take no room.
size_t width_of(const std::string& text) {
  return std::ranges::count_if(text, [](unsigned char c) { return (c & 0xc0) != 0x80; });
}

}  // namespace

Names table_lines(std::string_view alignment, const std::vector<Names>& rows) {
  std::vector<size_t> widths(alignment.size());
  for (const Names& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths.at(i) = std::max(widths.at(i), width_of(row[i]));
  }
  Names lines;
  for (const Names& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - width_of(row[i]), ' ');
      line += "  " + (alignment[i] == 'l' ? row[i] + padding : padding + row[i]);
    }
    lines.push_back(line.substr(0, line.find_last_not_of(' ') + 1));
  }
  return lines;
}

void print_table(std::string_view alignment, const std::vector<Names>& rows) {
  for (const std::string& line : table_lines(alignment, rows)) fmt::print("{}\n", line);
}

}  // namespace baton
