// UTF-8 text as characters, and regular expressions over it.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace baton::text {

/// Bytes from `begin` up to, but without, `end`.
struct Span {
  size_t begin = 0;
  size_t end = 0;

  std::string_view of(std::string_view text) const { return text.substr(begin, end - begin); }
};

/// These take valid UTF-8.
std::u32string code_points(std::string_view text);
std::string to_utf8(std::u32string_view characters);

bool is_utf8(std::string_view bytes);
/// With U+FFFD in place of what is no character.
std::string repaired(std::string_view bytes);

/// Unicode's property White_Space.
bool is_white_space(char32_t character);
std::string to_lower(std::string_view text);
std::string to_upper(std::string_view text);
std::string replace_all(std::string_view text, std::string_view old, std::string_view replacement);

/// Any number of threads may match at once.
class Pattern {
 public:
  /// Throws if it does not compile.
  explicit Pattern(std::string_view expression);
  static Pattern literal(std::string_view text);

  /// The matches that are not empty, from left to right. Throws if the search would take too long.
  std::vector<Span> find_all(std::string_view text) const;

 private:
  std::shared_ptr<void> code_;
};

}  // namespace baton::text
