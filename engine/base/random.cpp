#include "baton/engine/base/random.h"

#include <Random123/philox.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include <cmath>
#include <numbers>
#include <numeric>

namespace baton {
namespace {

std::uint32_t low(uint64_t value) { return static_cast<std::uint32_t>(value); }
std::uint32_t high(uint64_t value) { return static_cast<std::uint32_t>(value >> 32U); }

double to_unit(std::uint32_t a, std::uint32_t b) {
  return static_cast<double>(((uint64_t{a} << 32U) | b) >> 11U) * 0x1p-53;
}

}  // namespace

RandomStream::RandomStream(uint64_t seed, std::string_view name, uint64_t round)
    : key_(XXH64(name.data(), name.size(), seed)), round_(round) {}

std::array<std::uint32_t, 4> RandomStream::block(uint64_t index) const {
  const auto result =
      r123::Philox4x32()({{low(index), high(index), low(round_), high(round_)}}, {{low(key_), high(key_)}});
  return {result[0], result[1], result[2], result[3]};
}

void RandomStream::words(uint64_t first, std::span<std::uint32_t> out) const {
  size_t done = 0;
  while (done < out.size()) {
    const auto four = block((first + done) / 4);
    for (size_t i = (first + done) % 4; i < 4 && done < out.size(); ++i) out[done++] = four[i];
  }
}

double RandomStream::uniform(uint64_t index) const {
  const auto four = block(index);
  return to_unit(four[0], four[1]);
}

double RandomStream::normal(uint64_t index) const {
  const auto four = block(index);
  return std::sqrt(-2 * std::log(1 - to_unit(four[0], four[1]))) *
         std::cos(2 * std::numbers::pi * to_unit(four[2], four[3]));
}

Ints RandomStream::permutation(int64_t count) const {
  Ints order(count);
  std::iota(order.begin(), order.end(), 0);
  for (int64_t i = count - 1; i > 0; --i) {
    std::swap(order[i], order[static_cast<size_t>(uniform(i) * static_cast<double>(i + 1))]);
  }
  return order;
}

}  // namespace baton
