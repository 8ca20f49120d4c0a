#include "baton/engine/text/unicode.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <utf8proc.h>

#include <array>

#include "baton/engine/base/error.h"

namespace baton::text {
namespace {

/// The bytes of the first character, or a negative number if it is malformed.
utf8proc_ssize_t read_character(std::string_view bytes, utf8proc_int32_t& character) {
  return utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(bytes.data()), std::ssize(bytes),
                          &character);
}

std::string pcre_message(int code) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(code, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

/// Tokenizers are written for Oniguruma, whose \s is Unicode's White_Space. PCRE2's also takes U+180E.
std::string with_unicode_spaces(std::string_view expression) {
  std::string result;
  for (size_t at = 0; at < expression.size(); ++at) {
    result += expression[at];
    if (expression[at] != '\\' || at + 1 == expression.size()) continue;
    ++at;
    if (expression[at] == 's') {
      result += "p{White_Space}";
    } else if (expression[at] == 'S') {
      result += "P{White_Space}";
    } else {
      result += expression[at];
    }
  }
  return result;
}

}  // namespace

std::u32string code_points(std::string_view text) {
  std::u32string characters;
  while (!text.empty()) {
    utf8proc_int32_t character = 0;
    const utf8proc_ssize_t bytes = read_character(text, character);
    characters += bytes > 0 ? static_cast<char32_t>(character) : U'\uFFFD';
    text.remove_prefix(bytes > 0 ? bytes : 1);
  }
  return characters;
}

std::string to_utf8(std::u32string_view characters) {
  std::string text;
  for (const char32_t character : characters) {
    std::array<utf8proc_uint8_t, 4> bytes{};
    text.append(bytes.begin(),
                bytes.begin() + utf8proc_encode_char(static_cast<utf8proc_int32_t>(character), bytes.data()));
  }
  return text;
}

bool is_utf8(std::string_view bytes) { return repaired(bytes) == bytes; }

std::string repaired(std::string_view bytes) { return to_utf8(code_points(bytes)); }

bool is_white_space(char32_t character) {
  const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(character));
  return (character >= '\t' && character <= '\r') || character == 0x85 || category == UTF8PROC_CATEGORY_ZS ||
         category == UTF8PROC_CATEGORY_ZL || category == UTF8PROC_CATEGORY_ZP;
}

std::string to_lower(std::string_view text) {
  std::u32string lower;
  for (const char32_t character : code_points(text)) {
    lower += static_cast<char32_t>(utf8proc_tolower(static_cast<utf8proc_int32_t>(character)));
    // The one letter whose lower case is two characters.
    if (character == U'\u0130') lower += U'\u0307';
  }
  return to_utf8(lower);
}

std::string to_upper(std::string_view text) {
  std::u32string upper = code_points(text);
  for (char32_t& character : upper)
    character = static_cast<char32_t>(utf8proc_toupper(static_cast<utf8proc_int32_t>(character)));
  return to_utf8(upper);
}

std::string replace_all(std::string_view text, std::string_view old, std::string_view replacement) {
  std::string result;
  for (size_t at = text.find(old); !old.empty() && at != std::string_view::npos; at = text.find(old)) {
    result.append(text.substr(0, at)).append(replacement);
    text.remove_prefix(at + old.size());
  }
  return result.append(text);
}

Pattern::Pattern(std::string_view expression) {
  const std::string adapted = with_unicode_spaces(expression);
  int failure = 0;
  PCRE2_SIZE place = 0;
  pcre2_code* code = pcre2_compile(reinterpret_cast<PCRE2_SPTR>(adapted.c_str()), adapted.size(),
                                   PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C,
                                   &failure, &place, nullptr);
  if (code == nullptr)
    throw error(Code::unsupported, "the pattern '{}' is not supported: {}", expression,
                pcre_message(failure));
  code_.reset(code, pcre2_code_free);
}

Pattern Pattern::literal(std::string_view text) {
  std::string escaped;
  for (const char32_t character : code_points(text))
    escaped += fmt::format("\\x{{{:x}}}", static_cast<std::uint32_t>(character));
  return Pattern(escaped);
}

std::vector<Span> Pattern::find_all(std::string_view text) const {
  const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  std::vector<Span> spans;
  for (size_t from = 0; from < text.size(); from = spans.back().end) {
    // The first search checks the whole text, so the others need not.
    const int result = pcre2_match(
        static_cast<pcre2_code*>(code_.get()), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), from,
        PCRE2_NOTEMPTY | (from > 0 ? PCRE2_NO_UTF_CHECK : 0), match.get(), nullptr);
    if (result == PCRE2_ERROR_NOMATCH) break;
    if (result < 0) throw error(Code::limit, "the tokenizer's pattern failed: {}", pcre_message(result));
    const PCRE2_SIZE* ends = pcre2_get_ovector_pointer(match.get());
    spans.push_back({ends[0], ends[1]});
  }
  return spans;
}

}  // namespace baton::text
