#include "baton/engine/formats/text_file.h"

#include <iconv.h>
#include <algorithm>
#include <clocale>
#include <cwctype>
#include "baton/engine/base/error.h"

namespace baton {
namespace {

std::string converted(std::string_view bytes, const char* from, const char* to = "UTF-8") {
  iconv_t converter = iconv_open(to, from);
  if (reinterpret_cast<std::intptr_t>(converter) == -1)
    throw error(Code::unsupported, "this system cannot read {}; save the file as UTF-8", from);
  std::string text(4 * bytes.size(), '\0');
  char* in = const_cast<char*>(bytes.data());
  char* out = text.data();
  size_t unread = bytes.size();
  size_t room = text.size();
  iconv(converter, &in, &unread, &out, &room);
  iconv_close(converter);
  text.resize(text.size() - room);
  if (unread > 0)
    throw error(Code::data, "line {} is not valid {}", std::ranges::count(text, '\n') + 1, from);
  return text;
}

/// Without a mark, UTF-16 shows by the zero halves of its digits and separators. Null for any other.
const char* utf16_kind(std::string_view bytes) {
  if (bytes.starts_with("\xFF\xFE")) return "UTF-16LE";
  if (bytes.starts_with("\xFE\xFF")) return "UTF-16BE";
  const std::string_view start = bytes.substr(0, 4096);
  size_t even = 0;
  size_t odd = 0;
  for (size_t at = 0; at < start.size(); ++at) (at % 2 == 0 ? even : odd) += start[at] == 0 ? 1 : 0;
  if (8 * std::max(even, odd) <= start.size() || 4 * std::min(even, odd) > std::max(even, odd))
    return nullptr;
  return odd > even ? "UTF-16LE" : "UTF-16BE";
}

size_t space_bytes(std::string_view text, bool at_end) {
  for (const std::string_view space : {" ", "\t", "\r", "\n", "\xC2\xA0"}) {
    if (at_end ? text.ends_with(space) : text.starts_with(space)) return space.size();
  }
  return 0;
}

}  // namespace

size_t character_bytes(std::string_view text) {
  const auto byte = [&](size_t at) { return at < text.size() ? static_cast<unsigned char>(text[at]) : 0; };
  if (byte(0) < 0x80) return 1;
  const size_t count = byte(0) < 0xE0 ? 2 : (byte(0) < 0xF0 ? 3 : 4);
  const int start = (byte(0) * 256) + byte(1);
  const bool is_in_range = start >= 0xC280 && start < 0xF490 && (start < 0xE000 || start >= 0xE0A0) &&
                           (start < 0xEDA0 || start >= 0xEE00) && (start < 0xF000 || start >= 0xF090);
  for (size_t at = 1; at < count; ++at) {
    if (byte(at) / 64 != 2) return 0;
  }
  return is_in_range ? count : 0;
}

std::string to_utf8(std::string bytes) {
  constexpr std::string_view kMark = "\xEF\xBB\xBF";
  if (bytes.starts_with("PK\3\4") || bytes.starts_with("\xD0\xCF\x11\xE0"))
    throw error(Code::data, "it is a workbook or an archive, not text").hint("save the sheet as CSV");
  if (const char* kind = utf16_kind(bytes)) bytes = converted(bytes, kind);
  const auto line_of = [&](size_t at) {
    return std::ranges::count(std::string_view(bytes).substr(0, at), '\n') + 1;
  };
  if (const size_t zero = bytes.find('\0'); zero != std::string::npos)
    throw error(Code::data, "line {} holds a zero byte, so it is not text", line_of(zero));
  size_t first_bad = 0;
  size_t bad = 0;
  size_t wide = 0;
  for (size_t at = 0, count = 0; at < bytes.size(); at += std::max<size_t>(count, 1)) {
    count = character_bytes(std::string_view(bytes).substr(at));
    wide += count > 1 ? 1 : 0;
    if (count == 0 && bad++ == 0) first_bad = at;
  }
  if (bad > wide && !bytes.starts_with(kMark)) return converted(bytes, "WINDOWS-1252");
  if (bad > 0) throw error(Code::data, "line {} is not valid UTF-8, though the rest is", line_of(first_bad));
  return bytes.starts_with(kMark) ? bytes.substr(kMark.size()) : bytes;
}

std::string_view trimmed(std::string_view text) {
  while (const size_t count = space_bytes(text, false)) text.remove_prefix(count);
  while (const size_t count = space_bytes(text, true)) text.remove_suffix(count);
  return text;
}

std::string folded(std::string_view name) {
  static const locale_t unicode = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  const std::string wide = converted(trimmed(name), "UTF-8", "WCHAR_T");
  std::wstring lower;
  for (size_t at = 0; at < wide.size(); at += sizeof(wchar_t)) {
    wchar_t character = 0;
    std::copy_n(&wide[at], sizeof character, reinterpret_cast<char*>(&character));
    if (character == 0xA0 || std::iswspace(character) != 0) character = L' ';
    if (character != L' ' || !lower.ends_with(L' '))
      lower += static_cast<wchar_t>(unicode == nullptr ? std::towlower(character)
                                                       : towlower_l(character, unicode));
  }
  return converted({reinterpret_cast<const char*>(lower.data()), lower.size() * sizeof(wchar_t)}, "WCHAR_T");
}

}  // namespace baton
