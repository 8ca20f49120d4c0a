#include "baton/protocol/privacy/wide_number.h"

#include <algorithm>
#include <cmath>

#include "baton/engine/base/error.h"

namespace baton {
namespace {

constexpr int kBitsOfWord = 16;

double unit_of_word(size_t index) {
  return std::ldexp(1.0, (kBitsOfWord * static_cast<int>(index)) - WideNumber::kFractionBits);
}

}  // namespace

WideNumber::WideNumber(std::span<const std::uint32_t> words) {
  std::ranges::copy(words.first(kWords), words_.begin());
}

WideNumber& WideNumber::add(double value) {
  if (!std::isfinite(value) || std::abs(value) >= unit_of_word(kWords))
    throw error(Code::limit, "a statistic is too large to be summed securely");
  for (size_t index = kWords; index-- > 0 && value != 0;) {
    const auto whole = static_cast<std::int32_t>(value / unit_of_word(index));
    value -= whole * unit_of_word(index);
    words_.at(index) += static_cast<std::uint32_t>(whole);
  }
  return *this;
}

WideNumber& WideNumber::add_product(double a, double b) { return add(a * b).add(std::fma(a, b, -(a * b))); }

WideNumber& WideNumber::add_product(double a, double b, double c) {
  return add_product(a * b, c).add_product(std::fma(a, b, -(a * b)), c);
}

// Each word keeps only its remainder nearest to 0, so that no two of them can cancel.
double WideNumber::value() const {
  constexpr std::int64_t kBase = std::int64_t{1} << kBitsOfWord;
  double sum = 0;
  std::int64_t carry = 0;
  for (size_t index = 0; index < kWords; ++index) {
    carry += static_cast<std::int32_t>(words_.at(index));
    const auto remainder = static_cast<std::int16_t>(carry);
    sum += remainder * unit_of_word(index);
    carry = (carry - remainder) / kBase;
  }
  return sum + (static_cast<double>(carry) * unit_of_word(kWords));
}

}  // namespace baton
