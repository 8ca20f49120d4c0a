// A number in a fixed point that is wide enough for any statistic. Sums of them are exact, so their order
// does not matter, and they can be summed a word at a time under masks.
#pragma once

#include <array>
#include <cstdint>
#include <span>

namespace baton {

class WideNumber {
 public:
  /// Each word holds 16 bits of the number. The rest is room for the sum of 1,024 clients' few terms.
  static constexpr size_t kWords = 24;
  static constexpr int kFractionBits = 160;

  WideNumber() = default;
  explicit WideNumber(std::span<const std::uint32_t> words);

  /// Throws if it is not finite, or beyond 2^224.
  WideNumber& add(double value);
  /// Without rounding.
  WideNumber& add_product(double a, double b);
  WideNumber& add_product(double a, double b, double c);

  double value() const;
  const std::array<std::uint32_t, kWords>& words() const { return words_; }

 private:
  /// Signed, the lowest first, and without carries.
  std::array<std::uint32_t, kWords> words_{};
};

}  // namespace baton
