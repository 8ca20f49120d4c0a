#include "baton/orchestrator/telemetry/table.h"

#include <fmt/core.h>

#include <algorithm>

namespace baton {

void print_table(std::string_view alignment, const std::vector<Names>& rows) {
  std::vector<size_t> widths(alignment.size());
  for (const Names& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths.at(i) = std::max(widths.at(i), row[i].size());
  }
  for (const Names& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      line += alignment[i] == 'l' ? fmt::format("  {:<{}}", row[i], widths[i])
                                  : fmt::format("  {:>{}}", row[i], widths[i]);
    }
    fmt::print("{}\n", line.substr(0, line.find_last_not_of(' ') + 1));
  }
}

}  // namespace baton
