#include "baton/engine/base/units.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <initializer_list>
#include <optional>

#include "baton/engine/base/error.h"
#include "baton/engine/base/real_from_chars.h"

namespace baton {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }

std::optional<double> try_number(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  std::string plain;
  for (size_t i = 0; i < text.size(); ++i) {
    const bool separator =
        text[i] == '_' && i > 0 && i + 1 < text.size() && is_digit(text[i - 1]) && is_digit(text[i + 1]);
    if (!separator) plain += text[i];
  }
  double value = 0;
  const char* end = plain.data() + plain.size();
  const auto result = real_from_chars(plain.data(), end, value);
  if (result.ec != std::errc() || result.ptr != end || !std::isfinite(value)) return std::nullopt;
  return value;
}

struct Unit {
  std::string_view name;
  double factor;
};

std::int64_t parse_quantity(std::string_view text, std::initializer_list<Unit> units,
                            std::string_view expected) {
  std::string_view number = text;
  std::string unit;
  while (!number.empty() && std::isalpha(static_cast<unsigned char>(number.back())) != 0) {
    unit.insert(unit.begin(), static_cast<char>(std::tolower(number.back())));
    number.remove_suffix(1);
  }
  while (number.ends_with(' ')) number.remove_suffix(1);
  const auto value = try_number(number);
  const auto* found = std::ranges::find(units, unit, &Unit::name);
  if (!value || found == units.end() || *value * found->factor < 1 || *value * found->factor > 1e15) {
    throw error(Code::value, "'{}' is not {}", text, expected);
  }
  return std::llround(*value * found->factor);
}

}  // namespace

double parse_number(std::string_view text) {
  if (const auto value = try_number(text)) return *value;
  throw error(Code::value, "'{}' is not a number", text).hint("write numbers like 64, 0.05 or 1e-3");
}

std::int64_t parse_bytes(std::string_view text) {
  return parse_quantity(text,
                        {{"", 1},
                         {"b", 1},
                         {"kb", 1e3},
                         {"mb", 1e6},
                         {"gb", 1e9},
                         {"tb", 1e12},
                         {"kib", 0x1p10},
                         {"mib", 0x1p20},
                         {"gib", 0x1p30},
                         {"tib", 0x1p40}},
                        "a size such as 256MiB or 2GB");
}

std::int64_t parse_duration_ms(std::string_view text) {
  return parse_quantity(text, {{"", 1e3}, {"ms", 1}, {"s", 1e3}, {"m", 6e4}, {"min", 6e4}, {"h", 3.6e6}},
                        "a duration of at least 1ms, such as 500ms, 5s or 10m");
}

double parse_bandwidth(std::string_view text) {
  if (text.ends_with("/s")) text.remove_suffix(2);
  const std::int64_t bits = parse_quantity(text,
                                           {{"bit", 1},
                                            {"kbit", 1e3},
                                            {"mbit", 1e6},
                                            {"gbit", 1e9},
                                            {"kbps", 1e3},
                                            {"mbps", 1e6},
                                            {"gbps", 1e9},
                                            {"kb", 8e3},
                                            {"mb", 8e6},
                                            {"gb", 8e9},
                                            {"kib", 0x1p13},
                                            {"mib", 0x1p23},
                                            {"gib", 0x1p33}},
                                           "a bandwidth such as 50Mbit or 2MB/s");
  return static_cast<double>(bits) / 8;
}

std::string format_bandwidth(double bytes_per_s) {
  return fmt::format("{:.1f} Mbit/s", bytes_per_s * 8 / 1e6);
}

std::string format_seconds(double seconds) {
  return seconds < 1 ? fmt::format("{:.2f} ms", seconds * 1000) : fmt::format("{:.2f} s", seconds);
}

std::string format_bytes(double bytes) {
  static constexpr std::array kUnits = {"B", "KiB", "MiB", "GiB", "TiB"};
  size_t unit = 0;
  for (; bytes >= 1024 && unit + 1 < kUnits.size(); ++unit) bytes /= 1024;
  return fmt::format("{:.{}f} {}", bytes, unit == 0 ? 0 : 1, kUnits[unit]);
}

std::string format_clock(double seconds) {
  const auto whole = std::llround(seconds);
  if (whole < 3600) return fmt::format("{}:{:02}", whole / 60, whole % 60);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

std::string format_count(std::int64_t count) {
  std::string text = std::to_string(count);
  for (auto at = std::ssize(text) - 3; at > (count < 0 ? 1 : 0); at -= 3) text.insert(at, ",");
  return text;
}

}  // namespace baton
