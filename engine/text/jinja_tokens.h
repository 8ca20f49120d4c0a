// A Jinja template as a row of tokens, with its white space trimmed.
#pragma once

#include <string>
#include <vector>

#include "baton/engine/base/error.h"

namespace baton::jinja {

struct Token {
  enum class Kind : std::uint8_t {
    text,
    begin_output,
    begin_statement,
    end_tag,
    name,
    number,
    string,
    sign,
    end
  };

  Kind kind = Kind::end;
  /// A string's is without its quotes and escapes.
  std::string text;
  int line = 0;
};

/// The last token is `end`.
std::vector<Token> split_into_tokens(std::string_view source);

}  // namespace baton::jinja
