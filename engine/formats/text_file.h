// Text as people save it, turned into UTF-8.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace baton {

/// Takes UTF-8 or UTF-16, with or without a byte-order mark, or Windows-1252. Throws for anything else.
std::string to_utf8(std::string bytes);

/// The bytes of the UTF-8 character that `text` starts with; 0 if it is malformed.
size_t character_bytes(std::string_view text);

/// Without the spaces around it, no-break ones included.
std::string_view trimmed(std::string_view text);

/// In lower case, with each run of spaces as one: the form in which names are compared.
std::string folded(std::string_view name);

}  // namespace baton
