// Prints rows as aligned columns.
#pragma once

#include <string_view>
#include <vector>

#include "baton/engine/base/spelling.h"

namespace baton {

/// `alignment` has an 'l' or an 'r' for each column.
void print_table(std::string_view alignment, const std::vector<Names>& rows);
Names table_lines(std::string_view alignment, const std::vector<Names>& rows);

}  // namespace baton
