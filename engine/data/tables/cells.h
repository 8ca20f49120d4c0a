// What one cell of a table may mean.
#pragma once

#include <cstdint>
#include <optional>
#include "baton/engine/base/spelling.h"

namespace baton {

/// Whether it is empty, one of the usual words for that, or one of `further_marks`.
bool is_missing_cell(std::string_view cell, const Names& further_marks = {});

/// The cell's value if `decimal` is the decimal mark. The other mark, a space or an apostrophe may group
/// thousands.
std::optional<double> parse_cell(std::string_view cell, char decimal);

/// The decimal marks under which a cell is a number.
enum class CellKind : std::uint8_t {
  word,
  /// It has no mark, and is the same number under both.
  whole,
  /// Such as 1.234, which is a number under both marks, and another under each.
  open_point,
  open_comma,
  needs_point,
  needs_comma,
  /// Such as 1.234.567. It needs the decimal comma without showing one, and may as well be a code.
  dotted
};
inline constexpr size_t kCellKinds = static_cast<size_t>(CellKind::dotted) + 1;

CellKind kind_of_cell(std::string_view cell);

/// Whether it is four numbers up to 255 with points between them.
bool is_network_address(std::string_view cell);

/// "-$5", "$-5", "($5)" and "-5 $" all become "-5" if the unit is "$".
std::string without_unit(std::string_view cell, std::string_view unit);
/// What stands before or after the number in a cell such as "$1,000.50" or "12 kg". Empty if there is none.
std::string unit_of(std::string_view cell);

}  // namespace baton
