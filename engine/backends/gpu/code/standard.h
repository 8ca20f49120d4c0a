// The little of the standard library that the shared formulas use. NVRTC has none, so it gets this header
// under the names of the standard ones.
#ifndef BATON_STANDARD_H
#define BATON_STANDARD_H

namespace std {

using int8_t = signed char;
using uint8_t = unsigned char;
using uint16_t = unsigned short;
using uint32_t = unsigned;
using int64_t = long;
using uint64_t = unsigned long;
using size_t = unsigned long;

using ::copysign, ::exp, ::fabs, ::floor, ::fma, ::fmod, ::frexp, ::ldexp, ::sqrt;

template <typename To, typename From>
constexpr To bit_cast(const From& from) {
  return __builtin_bit_cast(To, from);
}

constexpr int bit_width(uint64_t value) { return value == 0 ? 0 : 1 + bit_width(value >> 1U); }

template <typename T>
struct numeric_limits {
  static constexpr T infinity() { return bit_cast<float>(0x7f800000U); }
  static constexpr T quiet_NaN() { return bit_cast<float>(0x7fc00000U); }
};

namespace numbers {

template <typename T>
inline constexpr T log2e_v = static_cast<T>(1.4426950408889634074);
template <typename T>
inline constexpr T inv_sqrtpi_v = static_cast<T>(0.56418958354775628695);
template <typename T>
inline constexpr T sqrt2_v = static_cast<T>(1.4142135623730950488);
inline constexpr double pi = 3.1415926535897932385;
inline constexpr double log2e = log2e_v<double>;
inline constexpr double inv_sqrtpi = inv_sqrtpi_v<double>;
inline constexpr double sqrt2 = sqrt2_v<double>;

}  // namespace numbers
}  // namespace std

#endif
