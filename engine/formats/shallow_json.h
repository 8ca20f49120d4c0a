// Parsing JSON that comes from outside.
#pragma once

#include <nlohmann/json.hpp>
#include "baton/engine/base/error.h"

namespace baton {

/// Refuses deep nesting, which would overflow the stack. The library's own callback could do that too, but
/// with one it passes over a whole array for each object in it.
inline nlohmann::ordered_json parse_shallow(std::string_view text) {
  constexpr int kDeepestLevel = 12;
  int depth = 0;
  bool is_in_string = false;
  for (size_t at = 0; at < text.size(); ++at) {
    const char character = text[at];
    if (character == '\\') ++at;
    if (character == '"') is_in_string = !is_in_string;
    if (is_in_string) continue;
    if (character == '[' || character == '{') ++depth;
    if (character == ']' || character == '}') --depth;
    if (depth > kDeepestLevel) throw error(Code::data, "it is nested too deeply");
  }
  return nlohmann::ordered_json::parse(text);
}

}  // namespace baton
