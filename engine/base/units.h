// Sizes and durations as people write and read them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace baton {

/// A decimal number such as "12", "1_000", "-0.5" or "1e-3". Throws on anything else, infinities included.
double parse_number(std::string_view text);
/// "256MiB", "1.5 GB" or a number of bytes.
std::int64_t parse_bytes(std::string_view text);
/// "250ms", "5s", "10m", "2h" or a number of seconds.
std::int64_t parse_duration_ms(std::string_view text);

/// "50Mbit", "1.5 Gbit/s" or "2MB/s", as bytes a second.
double parse_bandwidth(std::string_view text);

/// "20.0 Mbit/s".
std::string format_bandwidth(double bytes_per_s);
/// "1.25 ms" or "3.10 s".
std::string format_seconds(double seconds);
std::string format_bytes(double bytes);
/// "1:05" or "2:03:09".
std::string format_clock(double seconds);
/// "1,234,567".
std::string format_count(std::int64_t count);

}  // namespace baton
