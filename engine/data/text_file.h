// Text as people save it, turned into UTF-8, and the forms in which names are compared.
#pragma once

#include <string>
#include <string_view>

namespace baton {

struct TextEncoding {
  /// As iconv names it. Empty for Windows-1252, which is what Excel writes in western countries.
  std::string name;
  /// Otherwise it is only for a file that is not Unicode.
  bool is_stated = false;
};

struct DecodedText {
  std::string text;
  /// A word as it was read, if that is in doubt: the file is not Unicode and no encoding has a name, or it is
  /// valid both in the stated encoding and as UTF-8.
  std::string guessed_word;
};

/// A byte-order mark overrules `encoding`. Throws if the bytes are no text in the encoding that applies.
DecodedText decode_text(std::string bytes, const TextEncoding& encoding = {});

/// The bytes of the UTF-8 character that `text` starts with; 0 if it is malformed.
size_t character_bytes(std::string_view text);

/// Without the spaces around it, no-break ones included.
std::string_view trimmed(std::string_view text);

/// Unicode's normal forms C and D. Values that differ only in form have the same. Bytes that are no UTF-8, as
/// a file's name may have, stay as they are.
std::string composed(std::string_view text);
std::string decomposed(std::string_view text);

/// In lower case, with each run of spaces as one. Stored checksums cover names in this form.
std::string lowered(std::string_view name);
/// That, composed and with its case folded: the form in which names of columns are compared.
std::string folded(std::string_view name);

}  // namespace baton
