// The steps that change text before it is split, and those that turn tokens back into text.
#include <utf8proc.h>

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>

#include "baton/engine/text/steps.h"

namespace baton::text {
namespace {

using nlohmann::json;

std::string in_normal_form(std::string_view text, unsigned options) {
  utf8proc_uint8_t* result = nullptr;
  const utf8proc_ssize_t size =
      utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &result,
                   static_cast<utf8proc_option_t>(options | UTF8PROC_STABLE));
  const std::unique_ptr<utf8proc_uint8_t, void (*)(void*)> owner(result, std::free);
  if (size < 0) throw error(Code::data, "the text cannot be normalised: {}", utf8proc_errmsg(size));
  return {result, result + size};
}

Normalizer replacing(const Pattern& pattern, const std::string& replacement) {
  return [=](const std::string& text) {
    // Replacements that feed each other could otherwise fill the memory.
    constexpr size_t kMostGrowthBytes = 64 << 20;
    std::string result;
    size_t done = 0;
    for (const Span& match : pattern.find_all(text)) {
      result.append(text, done, match.begin - done).append(replacement);
      done = match.end;
      if (result.size() > done + kMostGrowthBytes)
        throw error(Code::limit, "the tokenizer's replacements make the text too long");
    }
    return result.append(text, done);
  };
}

Normalizer bert_normalizer(const json& entry) {
  const bool cleans = entry.value("clean_text", true);
  const bool spaces_chinese = entry.value("handle_chinese_chars", true);
  const bool lowers = entry.value("lowercase", true);
  const json accents = entry.value("strip_accents", json());
  const bool strips_accents = accents.is_null() ? lowers : accents.get<bool>();
  const Normalizer without_controls = replacing(Pattern(R"(\x{fffd}|(?![\t\n\r])[\p{Cc}\p{Cf}\p{Co}])"), "");
  const Normalizer with_plain_spaces = replacing(Pattern(R"(\s)"), " ");
  const Normalizer without_accents = replacing(Pattern(R"(\p{Mn})"), "");
  const auto is_chinese = [](char32_t c) {
    return (c >= 0x4E00 && c <= 0x9FFF) || (c >= 0x3400 && c <= 0x4DBF) || (c >= 0x20000 && c <= 0x2A6DF) ||
           (c >= 0x2A700 && c <= 0x2B81F) || (c >= 0x2B920 && c <= 0x2CEAF) || (c >= 0xF900 && c <= 0xFAFF) ||
           (c >= 0x2F800 && c <= 0x2FA1F);
  };
  return [=](std::string text) {
    if (cleans) text = with_plain_spaces(without_controls(text));
    std::u32string spaced;
    for (const char32_t character : code_points(text)) {
      const size_t spaces = spaces_chinese && is_chinese(character) ? 1 : 0;
      spaced.append(spaces, ' ').append(1, character).append(spaces, ' ');
    }
    text = to_utf8(spaced);
    if (strips_accents) text = without_accents(in_normal_form(text, UTF8PROC_DECOMPOSE));
    return lowers ? to_lower(text) : text;
  };
}

/// Applies a change to each token, which may also look at the token's place.
Decoder for_each_token(const std::function<std::string(std::string, size_t index)>& change) {
  return [=](Names tokens) {
    for (size_t index = 0; index < tokens.size(); ++index)
      tokens[index] = change(std::move(tokens[index]), index);
    return tokens;
  };
}

std::string bytes_of_token(const std::string& token) {
  std::string bytes;
  for (const char32_t character : code_points(token)) {
    const size_t byte = byte_characters().find(character);
    // An added token is spelled as it is.
    if (byte == std::u32string::npos) return token;
    bytes += static_cast<char>(byte);
  }
  return bytes;
}

/// "<0x0A>" stands for a line feed.
std::string byte_of_fallback(const std::string& token) {
  unsigned byte = 0;
  const bool is_byte = token.size() == 6 && token.starts_with("<0x") && token.back() == '>' &&
                       std::from_chars(&token[3], &token[5], byte, 16).ptr == &token[5];
  return is_byte ? std::string(1, static_cast<char>(byte)) : token;
}

Decoder word_piece_decoder(const json& entry) {
  const std::string prefix = entry.value("prefix", "##");
  const bool cleans = entry.value("cleanup", true);
  return for_each_token([=](std::string token, size_t index) {
    if (index > 0) token = token.starts_with(prefix) ? token.substr(prefix.size()) : " " + token;
    for (const std::string_view joined : {" .", " ?", " !", " ,", " n't", " 'm", " 's", " 've", " 're"}) {
      if (cleans) token = replace_all(token, joined, joined.substr(1));
    }
    return token;
  });
}

Decoder strip_decoder(const json& entry) {
  const std::string content = entry.at("content");
  const size_t start = entry.value("start", size_t{0});
  const size_t stop = entry.value("stop", size_t{0});
  if (content.empty()) throw error(Code::data, "the decoder 'Strip' has no content");
  return for_each_token([=](std::string token, size_t /*index*/) {
    for (size_t done = 0; done < start && token.starts_with(content); ++done) token.erase(0, content.size());
    for (size_t done = 0; done < stop && token.ends_with(content); ++done)
      token.resize(token.size() - content.size());
    return token;
  });
}

}  // namespace

Error unknown_step(std::string_view kind, std::string_view type) {
  return error(Code::unsupported, "the {} '{}' is not supported", kind, type)
      .hint("tokenize the text with Hugging Face's tokenizers, and give the ids as 'tokens' or 'arrays'");
}

Pattern read_pattern(const json& entry) {
  const json& pattern = entry.at("pattern");
  return pattern.contains("Regex") ? Pattern(pattern.at("Regex").get<std::string>())
                                   : Pattern::literal(pattern.at("String").get<std::string>());
}

Normalizer read_normalizer(const json& entry) {
  if (entry.is_null()) return [](std::string text) { return text; };
  const std::string type = entry.at("type");
  if (type == "Sequence") return read_sequence(entry.at("normalizers"), read_normalizer);
  if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
    const unsigned options = (type.back() == 'C' ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE) |
                             (type[2] == 'K' ? unsigned{UTF8PROC_COMPAT} : 0U);
    return [=](const std::string& text) { return in_normal_form(text, options); };
  }
  if (type == "Lowercase") return to_lower;
  if (type == "StripAccents") return replacing(Pattern(R"(\p{M})"), "");
  if (type == "Replace") return replacing(read_pattern(entry), entry.at("content"));
  if (type == "Prepend") {
    return [start = entry.at("prepend").get<std::string>()](const std::string& text) {
      return text.empty() ? text : start + text;
    };
  }
  if (type == "Strip") {
    return replacing(Pattern(fmt::format("{}|{}", entry.value("strip_left", true) ? R"(\A\s+)" : "(?!)",
                                         entry.value("strip_right", true) ? R"((?<!\s)\s++\z)" : "(?!)")),
                     "");
  }
  if (type == "BertNormalizer") return bert_normalizer(entry);
  throw unknown_step("normalizer", type);
}

Decoder read_decoder(const json& entry) {
  if (entry.is_null())
    return for_each_token(
        [](const std::string& token, size_t index) { return index > 0 ? " " + token : token; });
  const std::string type = entry.at("type");
  if (type == "Sequence") return read_sequence(entry.at("decoders"), read_decoder);
  if (type == "ByteLevel")
    return for_each_token([](const std::string& token, size_t /*index*/) { return bytes_of_token(token); });
  if (type == "ByteFallback")
    return for_each_token([](const std::string& token, size_t /*index*/) { return byte_of_fallback(token); });
  if (type == "Replace") {
    return for_each_token([replace = read_normalizer(entry)](const std::string& token, size_t /*index*/) {
      return replace(repaired(token));
    });
  }
  if (type == "Metaspace") {
    const std::string mark = entry.at("replacement");
    const bool prepends = prepend_scheme(entry) != "never";
    return for_each_token([=](const std::string& token, size_t index) {
      return replace_all(token, mark, index == 0 && prepends ? "" : " ");
    });
  }
  if (type == "Fuse") {
    return [](const Names& tokens) {
      Names whole(1);
      for (const std::string& token : tokens) whole[0] += token;
      return whole;
    };
  }
  if (type == "Strip") return strip_decoder(entry);
  if (type == "WordPiece") return word_piece_decoder(entry);
  throw unknown_step("decoder", type);
}

}  // namespace baton::text
