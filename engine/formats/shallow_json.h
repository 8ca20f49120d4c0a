// Parsing JSON that comes from outside.
#pragma once

#include <nlohmann/json.hpp>
#include "baton/engine/base/error.h"
#include "baton/engine/formats/file.h"

namespace baton {

/// Refuses deep nesting, which would overflow the stack. The library's own callback could do that too, but
/// with one it passes over a whole array for each object in it.
///
/// An ordered object is searched key by key, so one with many keys needs nlohmann::json.
template <typename Json = nlohmann::ordered_json>
Json parse_shallow(std::string_view text, int deepest_level = 12) {
  int depth = 0;
  bool is_in_string = false;
  for (size_t at = 0; at < text.size(); ++at) {
    const char character = text[at];
    if (character == '\\') ++at;
    if (character == '"') is_in_string = !is_in_string;
    if (is_in_string) continue;
    if (character == '[' || character == '{') ++depth;
    if (character == ']' || character == '}') --depth;
    if (depth > deepest_level) throw error(Code::data, "it is nested too deeply");
  }
  return Json::parse(text);
}

/// Throws unless the file holds one object.
template <typename Json = nlohmann::ordered_json>
Json read_json_file(const std::filesystem::path& file) {
  const std::string text = read_text_file(file, 256 << 20);
  try {
    Json json = parse_shallow<Json>(text);
    if (json.is_object()) return json;
    throw error(Code::data, "it is no JSON object");
  } catch (const typename Json::exception& failure) {
    throw error(Code::data, "{} is malformed: {}", file.string(), failure.what());
  } catch (const Error& failure) {
    throw failure.within(file.string());
  }
}

}  // namespace baton
