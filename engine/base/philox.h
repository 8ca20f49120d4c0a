// The numbers of one random stream, by their index. RandomStream makes the key.
#pragma once

#include <Random123/philox.h>
#include <array>
#include <cmath>
#include <cstdint>
#include <numbers>
#include "baton/engine/base/elementary.h"

namespace baton {

struct Philox {
  std::uint64_t key = 0;
  std::uint64_t round = 0;

  BATON_PORTABLE std::array<std::uint32_t, 4> block(std::uint64_t index) const {
    const philox4x32_ctr_t words =
        philox4x32_R(10, {{low(index), high(index), low(round), high(round)}}, {{low(key), high(key)}});
    return {words.v[0], words.v[1], words.v[2], words.v[3]};
  }
  /// In [0, 1).
  BATON_PORTABLE double uniform(std::uint64_t index) const {
    const auto four = block(index);
    return to_unit(four[0], four[1]);
  }
  BATON_PORTABLE double normal(std::uint64_t index) const {
    const auto four = block(index);
    return std::sqrt(-2 * elementary::log(1 - to_unit(four[0], four[1]))) *
           elementary::cos(2 * std::numbers::pi * to_unit(four[2], four[3]));
  }

 private:
  BATON_PORTABLE static std::uint32_t low(std::uint64_t value) { return static_cast<std::uint32_t>(value); }
  BATON_PORTABLE static std::uint32_t high(std::uint64_t value) {
    return static_cast<std::uint32_t>(value >> 32U);
  }
  BATON_PORTABLE static double to_unit(std::uint32_t a, std::uint32_t b) {
    return static_cast<double>(((std::uint64_t{a} << 32U) | b) >> 11U) * 0x1p-53;
  }
};

}  // namespace baton
