// std::from_chars for a double. Emscripten's standard library lacks it, so there it is fast_float's, of which
// GCC's is made too.
#pragma once

#ifdef __EMSCRIPTEN__
#include <fast_float/fast_float.h>
#else
#include <charconv>
#endif

namespace baton {

inline auto real_from_chars(const char* first, const char* last, double& value) {
#ifdef __EMSCRIPTEN__
  return fast_float::from_chars(first, last, value);
#else
  return std::from_chars(first, last, value);
#endif
}

}  // namespace baton
