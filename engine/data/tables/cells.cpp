#include "baton/engine/data/tables/cells.h"

#include <algorithm>
#include <array>
#include <charconv>
#include "baton/engine/base/real_from_chars.h"
#include "baton/engine/data/text_file.h"

namespace baton {
namespace {

bool is_digit(char character) { return character >= '0' && character <= '9'; }

size_t skip_digits(std::string_view text, size_t at) {
  while (at < text.size() && is_digit(text[at])) ++at;
  return at;
}

size_t take_digits(std::string_view& text, std::string& digits) {
  const size_t count = skip_digits(text, 0);
  digits += text.substr(0, count);
  text.remove_prefix(count);
  return count;
}

bool take_prefix(std::string_view& text, std::string_view prefix) {
  const bool found = text.starts_with(prefix);
  if (found) text.remove_prefix(prefix.size());
  return found;
}

std::optional<double> whole_text_as_number(std::string_view text) {
  double value = 0;
  const auto [end, failure] = real_from_chars(text.data(), text.data() + text.size(), value);
  if (failure != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

/// The value of a cell such as "-12.5", in a third of the library's time. Nothing for any other. Up to 15
/// digits and a power of ten are both exact, so their quotient is rounded just as the library rounds.
std::optional<double> short_decimal(std::string_view cell, char decimal) {
  static constexpr std::array kPowers = {1e0, 1e1, 1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                         1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15};
  static constexpr std::array kSigns = {1.0, -1.0};
  if (cell.empty() || cell.size() >= kPowers.size()) return std::nullopt;
  const auto first = static_cast<size_t>(cell[0] == '-');
  size_t at = first;
  int64_t digits = 0;
  const auto take_run = [&] {
    for (; at < cell.size() && is_digit(cell[at]); ++at) digits = (10 * digits) + (cell[at] - '0');
  };
  take_run();
  if (at == first) return std::nullopt;
  if (at < cell.size() && cell[at] == decimal) ++at;
  const size_t fraction = at;
  take_run();
  if (at < cell.size()) return std::nullopt;
  return kSigns[first] * static_cast<double>(digits) / kPowers[at - fraction];
}

/// The kind of a cell such as "-12.5" or "1,5e-3", which nearly all are, without working out its value.
/// Nothing for any other.
std::optional<CellKind> kind_of_plain_cell(std::string_view cell) {
  const auto first = static_cast<size_t>(!cell.empty() && cell[0] == '-');
  const size_t mark = skip_digits(cell, first);
  if (mark == first) return std::nullopt;
  if (mark == cell.size()) return CellKind::whole;
  const bool is_point = cell[mark] == '.';
  if (!is_point && cell[mark] != ',') return std::nullopt;
  const size_t end = skip_digits(cell, mark + 1);
  const std::string_view rest = cell.substr(end);
  const bool has_short_exponent = rest.size() == 4 && (rest.starts_with("e+") || rest.starts_with("e-")) &&
                                  skip_digits(rest, 2) == rest.size();
  if (!rest.empty() && !has_short_exponent) return std::nullopt;
  // From a table, because whether a value is below 1 cannot be predicted.
  static constexpr std::array kKinds = {CellKind::needs_comma, CellKind::open_comma, CellKind::needs_point,
                                        CellKind::open_point};
  const bool has_room_to_group = mark - first <= 3 && end - mark == 4;
  const size_t may_group = has_room_to_group ? static_cast<size_t>(cell[first] != '0') : 0;
  return kKinds[(is_point ? 2 : 0) + may_group];
}

std::optional<double> any_number(std::string_view cell, char decimal) {
  // The library reads most cells as they stand. It would also take "inf" and "nan", which end in no digit.
  if (decimal == '.' && !cell.empty() && is_digit(cell.back())) {
    if (const std::optional<double> value = whole_text_as_number(cell)) return value;
  }
  std::string plain;
  if (take_prefix(cell, "-") || take_prefix(cell, "\xE2\x88\x92")) {
    plain = "-";
  } else {
    take_prefix(cell, "+");
  }
  const bool may_group = !cell.starts_with('0');
  size_t digits = take_digits(cell, plain);
  for (const char* mark :
       {decimal == '.' ? "," : ".", " ", "'", "\xC2\xA0", "\xE2\x80\xAF", "\xE2\x80\x99"}) {
    if (cell.empty() || cell[0] == decimal) break;
    while (may_group && digits >= 1 && digits <= 3 && take_prefix(cell, mark)) {
      if (take_digits(cell, plain) != 3) return std::nullopt;
    }
  }
  if (take_prefix(cell, {&decimal, 1})) digits += take_digits(cell, plain += '.');
  const bool is_share = cell.ends_with('%') && trimmed(cell) == "%";
  if (digits == 0 || (!cell.empty() && !is_share && cell[0] != 'e' && cell[0] != 'E')) return std::nullopt;
  plain += is_share ? "e-2" : cell;
  return whole_text_as_number(plain);
}

}  // namespace

bool is_missing_cell(std::string_view cell, const Names& further_marks) {
  static constexpr std::array<std::string_view, 12> kMarks = {"",    "?",   "NA",  "N/A",  "n/a",  "#N/A",
                                                              "#NV", "NaN", "nan", "NULL", "null", "<NA>"};
  if (!further_marks.empty() && std::ranges::count(further_marks, cell) > 0) return true;
  if (!cell.empty() && is_digit(cell.back())) return false;
  return std::ranges::find(kMarks, cell) != kMarks.end();
}

std::optional<double> parse_cell(std::string_view cell, char decimal) {
  const std::optional<double> value = short_decimal(cell, decimal);
  return value ? value : any_number(cell, decimal);
}

CellKind kind_of_cell(std::string_view cell) {
  if (const std::optional<CellKind> kind = kind_of_plain_cell(cell)) return *kind;
  if (std::ranges::none_of(cell, is_digit)) return CellKind::word;
  const std::optional<double> by_point = parse_cell(cell, '.');
  const std::optional<double> by_comma = parse_cell(cell, ',');
  const bool has_comma = cell.find(',') != std::string_view::npos;
  if (by_point && by_comma) {
    if (*by_point == *by_comma) return CellKind::whole;
    return has_comma ? CellKind::open_comma : CellKind::open_point;
  }
  if (by_comma) return has_comma ? CellKind::needs_comma : CellKind::dotted;
  return by_point ? CellKind::needs_point : CellKind::word;
}

bool is_network_address(std::string_view cell) {
  for (int part = 0; part < 4; ++part) {
    int value = 0;
    const auto [end, failure] = std::from_chars(cell.data(), cell.data() + cell.size(), value);
    if (failure != std::errc() || value < 0 || value > 255) return false;
    cell.remove_prefix(end - cell.data());
    if (part < 3 && !take_prefix(cell, ".")) return false;
  }
  return cell.empty();
}

std::string without_unit(std::string_view cell, std::string_view unit) {
  // Accountants put a negative amount in brackets.
  const bool is_bracketed = cell.size() > 2 && cell.starts_with('(') && cell.ends_with(')');
  if (is_bracketed) cell = cell.substr(1, cell.size() - 2);
  const bool is_negative = is_bracketed || take_prefix(cell, "-");
  if (!take_prefix(cell, unit) && cell.ends_with(unit)) cell.remove_suffix(unit.size());
  return (is_negative ? "-" : "") + std::string(trimmed(cell));
}

std::string unit_of(std::string_view cell) {
  constexpr std::string_view kDigits = "0123456789";
  const size_t first = cell.find_first_of(kDigits);
  if (first == std::string_view::npos) return "";
  std::string before(trimmed(cell.substr(0, first)));
  std::string after(trimmed(cell.substr(cell.find_last_of(kDigits) + 1)));
  std::erase_if(before, [](char character) { return character == '-' || character == '('; });
  std::erase(after, ')');
  if (!before.empty() && !after.empty()) return "";
  // In "$.10" the point belongs to the number, and in "Rs.10" to the unit.
  const bool ends_in_mark = before.ends_with('.') || before.ends_with(',');
  if (ends_in_mark && (before.size() == 1 || std::isalpha(static_cast<unsigned char>(before.end()[-2])) == 0))
    before.pop_back();
  // These multiply the number, so leaving them out would change it.
  if (std::ranges::count(Names{"k", "K", "M", "B", "G", "bn", "mn", "Mio"}, after) > 0) return "";
  std::string unit = before + after;
  return kind_of_cell(without_unit(cell, unit)) == CellKind::word ? "" : unit;
}

}  // namespace baton
