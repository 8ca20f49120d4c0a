#include "baton/engine/data/text_file.h"

#include <iconv.h>
#include <utf8proc.h>
#include <algorithm>
#include <array>
#include <cstring>
#include <memory>
#include "baton/engine/base/error.h"

namespace baton {
namespace {

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
constexpr const char* kEncodingHint =
    "save it as UTF-8, or name its encoding in the source, as in 'encoding: windows-1251' or 'encoding: gbk'";

bool is_ascii(char byte) { return static_cast<unsigned char>(byte) < 0x80; }

const utf8proc_uint8_t* unsigned_bytes(std::string_view text) {
  return reinterpret_cast<const utf8proc_uint8_t*>(text.data());
}

std::ptrdiff_t line_at(std::string_view text, size_t offset) {
  return std::ranges::count(text.substr(0, offset), '\n') + 1;
}

std::string converted(std::string bytes, const std::string& from) {
  iconv_t converter = iconv_open("UTF-8", from.c_str());
  if (reinterpret_cast<std::intptr_t>(converter) == -1)
    throw error(Code::value, "this system knows no encoding '{}'", from)
        .hint("'iconv --list' names them all");
  // Only the pages that get written take memory.
  size_t room = 4 * bytes.size();
  const std::unique_ptr<char, void (*)(void*)> buffer(static_cast<char*>(std::malloc(room + 1)), std::free);
  if (!buffer) throw std::bad_alloc();
  char* in = bytes.data();
  char* out = buffer.get();
  size_t unread = bytes.size();
  iconv(converter, &in, &unread, &out, &room);
  iconv_close(converter);
  std::string().swap(bytes);
  const std::string_view text(buffer.get(), out);
  if (unread > 0)
    throw error(Code::data, "line {} is not valid {}", line_at(text, text.size()), from).hint(kEncodingHint);
  return std::string(text);
}

/// The encoding that a byte-order mark names, other than UTF-8. Null without one.
const char* marked_kind(std::string_view bytes) {
  using namespace std::string_view_literals;
  if (bytes.starts_with("\xFF\xFE\0\0"sv)) return "UTF-32LE";
  if (bytes.starts_with("\0\0\xFE\xFF"sv)) return "UTF-32BE";
  if (bytes.starts_with("\xFF\xFE")) return "UTF-16LE";
  return bytes.starts_with("\xFE\xFF") ? "UTF-16BE" : nullptr;
}

/// Without a mark, UTF-16 shows by the zero halves of its digits and separators. Null for any other.
const char* unmarked_utf16_kind(std::string_view bytes) {
  const std::string_view start = bytes.substr(0, 4096);
  size_t even = 0;
  size_t odd = 0;
  for (size_t at = 0; at < start.size(); ++at) (at % 2 == 0 ? even : odd) += start[at] == 0 ? 1 : 0;
  if (8 * std::max(even, odd) <= start.size() || 4 * std::min(even, odd) > std::max(even, odd))
    return nullptr;
  return odd > even ? "UTF-16LE" : "UTF-16BE";
}

/// Eight bytes at a time where it can, since a large table is nearly all ASCII.
size_t skip_ascii(std::string_view bytes, size_t at) {
  for (uint64_t eight = 0; at + sizeof(eight) <= bytes.size(); at += sizeof(eight)) {
    std::memcpy(&eight, bytes.data() + at, sizeof(eight));
    if ((eight & 0x8080808080808080U) != 0) break;
  }
  while (at < bytes.size() && is_ascii(bytes[at])) ++at;
  return at;
}

struct Utf8Count {
  size_t wide_characters = 0;
  size_t bad_bytes = 0;
  size_t first_bad = 0;
};

Utf8Count count_utf8(std::string_view bytes) {
  Utf8Count found;
  for (size_t at = skip_ascii(bytes, 0); at < bytes.size(); at = skip_ascii(bytes, at + 1)) {
    if (const size_t count = character_bytes(bytes.substr(at)); count > 0) {
      ++found.wide_characters;
      at += count - 1;
    } else if (found.bad_bytes++ == 0) {
      found.first_bad = at;
    }
  }
  return found;
}

bool has_single_bytes(const std::string& encoding) {
  try {
    return count_utf8(converted("\xE0\xE1", encoding)).wide_characters == 2;
  } catch (const Error&) {
    return false;
  }
}

/// The first word that is not plain ASCII, cut short if it is long.
std::string first_wide_word(std::string_view text) {
  constexpr size_t kReach = 24;
  constexpr std::string_view kBreaks = " \t\r\n,;|\"<>";
  const size_t wide = std::ranges::find_if_not(text, is_ascii) - text.begin();
  const size_t begin = std::max(text.find_last_of(kBreaks, wide) + 1, wide - std::min(wide, kReach));
  size_t end = wide;
  while (end < std::min(text.size(), wide + kReach) && kBreaks.find(text[end]) == std::string_view::npos)
    end += character_bytes(text.substr(end));
  return std::string(text.substr(begin, end - begin));
}

std::string mapped(std::string_view text, int options) {
  if (std::ranges::all_of(text, is_ascii)) return std::string(text);
  utf8proc_uint8_t* out = nullptr;
  const utf8proc_ssize_t size = utf8proc_map(unsigned_bytes(text), std::ssize(text), &out,
                                             static_cast<utf8proc_option_t>(options | UTF8PROC_STABLE));
  const std::unique_ptr<void, void (*)(void*)> owned(out, std::free);
  return size < 0 ? std::string(text) : std::string(reinterpret_cast<char*>(out), size);
}

size_t space_bytes(std::string_view text, bool at_end) {
  for (const std::string_view space : {" ", "\t", "\r", "\n", "\xC2\xA0"}) {
    if (at_end ? text.ends_with(space) : text.starts_with(space)) return space.size();
  }
  return 0;
}

}  // namespace

size_t character_bytes(std::string_view text) {
  utf8proc_int32_t character = 0;
  return std::max<utf8proc_ssize_t>(0, utf8proc_iterate(unsigned_bytes(text), std::ssize(text), &character));
}

DecodedText decode_text(std::string bytes, const TextEncoding& encoding) {
  if (bytes.starts_with("PK\3\4") || bytes.starts_with("\xD0\xCF\x11\xE0"))
    throw error(Code::data, "it is a workbook or an archive, not text").hint("save the sheet as CSV");
  const char* unicode = marked_kind(bytes);
  if (unicode == nullptr && !lowered(encoding.name).starts_with("utf-32"))
    unicode = unmarked_utf16_kind(bytes);
  std::string doubtful_word;
  if (unicode != nullptr) {
    bytes = converted(std::move(bytes), unicode);
  } else if (encoding.is_stated && !bytes.starts_with(kByteOrderMark)) {
    // Clients share one source, though only some of their files may need its `encoding`. Text in a code page
    // of single bytes is as good as never valid UTF-8, but a few Chinese or Japanese words can be.
    const Utf8Count count = count_utf8(bytes);
    const bool is_utf8 = count.bad_bytes == 0 && count.wide_characters > 0;
    if (!is_utf8 || !has_single_bytes(encoding.name)) {
      const std::string as_utf8 = is_utf8 ? first_wide_word(bytes) : "";
      bytes = converted(std::move(bytes), encoding.name);
      if (is_utf8 && bytes.find(as_utf8) == std::string::npos) doubtful_word = first_wide_word(bytes);
    }
  }
  if (const size_t zero = bytes.find('\0'); zero != std::string::npos)
    throw error(Code::data, "line {} holds a zero byte, so it is not text", line_at(bytes, zero));

  const Utf8Count count = count_utf8(bytes);
  const bool has_mark = bytes.starts_with(kByteOrderMark);
  if (count.bad_bytes == 0) {
    if (has_mark) bytes.erase(0, kByteOrderMark.size());
    return {std::move(bytes), doubtful_word};
  }
  if (!has_mark && !encoding.name.empty()) return {converted(std::move(bytes), encoding.name)};
  if (has_mark || count.bad_bytes <= count.wide_characters)
    throw error(Code::data, "line {} is not valid UTF-8, though the rest is", line_at(bytes, count.first_bad))
        .hint(kEncodingHint);
  DecodedText guessed{converted(std::move(bytes), "WINDOWS-1252")};
  guessed.guessed_word = first_wide_word(guessed.text);
  return guessed;
}

std::string_view trimmed(std::string_view text) {
  while (const size_t count = space_bytes(text, false)) text.remove_prefix(count);
  while (const size_t count = space_bytes(text, true)) text.remove_suffix(count);
  return text;
}

std::string composed(std::string_view text) { return mapped(text, UTF8PROC_COMPOSE); }
std::string decomposed(std::string_view text) { return mapped(text, UTF8PROC_DECOMPOSE); }

std::string lowered(std::string_view name) {
  std::string lower;
  for (std::string_view rest = trimmed(name); !rest.empty();) {
    utf8proc_int32_t character = 0;
    const utf8proc_ssize_t count = utf8proc_iterate(unsigned_bytes(rest), std::ssize(rest), &character);
    if (count < 0) throw error(Code::data, "the name '{}' is not valid UTF-8", name);
    rest.remove_prefix(count);
    if ((character >= '\t' && character <= '\r') || utf8proc_category(character) == UTF8PROC_CATEGORY_ZS)
      character = ' ';
    if (character == ' ' && lower.ends_with(' ')) continue;
    std::array<utf8proc_uint8_t, 4> bytes{};
    lower.append(bytes.begin(),
                 bytes.begin() + utf8proc_encode_char(utf8proc_tolower(character), bytes.data()));
  }
  return lower;
}

std::string folded(std::string_view name) {
  return mapped(lowered(name), UTF8PROC_COMPOSE | UTF8PROC_CASEFOLD);
}

}  // namespace baton
