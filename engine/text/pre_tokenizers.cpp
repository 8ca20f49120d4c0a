// The steps that split text into words. No token reaches across two words.
#include <nlohmann/json.hpp>

#include "baton/engine/text/steps.h"

namespace baton::text {
namespace {

using nlohmann::json;

/// What becomes of the matches of a split.
enum class Delimiters : uint8_t { removed, isolated, merged_with_previous, merged_with_next, contiguous };

NLOHMANN_JSON_SERIALIZE_ENUM(Delimiters, {{Delimiters::removed, "Removed"},
                                          {Delimiters::isolated, "Isolated"},
                                          {Delimiters::merged_with_previous, "MergedWithPrevious"},
                                          {Delimiters::merged_with_next, "MergedWithNext"},
                                          {Delimiters::contiguous, "Contiguous"}})

Delimiters read_delimiters(const json& entry) {
  const json stated = entry.value("behavior", json("Isolated"));
  const auto delimiters = stated.get<Delimiters>();
  if (json(delimiters) != stated) throw unknown_step("behaviour", stated.dump());
  return delimiters;
}

struct Part {
  Span span;
  bool is_delimiter = false;
};

std::vector<Part> parts_of(std::string_view text, const Pattern& pattern, bool is_inverted) {
  std::vector<Part> parts;
  size_t done = 0;
  for (const Span& match : pattern.find_all(text)) {
    if (match.begin > done) parts.push_back({{done, match.begin}, is_inverted});
    parts.push_back({match, !is_inverted});
    done = match.end;
  }
  if (done < text.size()) parts.push_back({{done, text.size()}, is_inverted});
  return parts;
}

bool joins(Delimiters delimiters, const Part& before, const Part& part) {
  switch (delimiters) {
    case Delimiters::merged_with_previous:
      return part.is_delimiter && !before.is_delimiter;
    case Delimiters::merged_with_next:
      return before.is_delimiter && !part.is_delimiter;
    case Delimiters::contiguous:
      return before.is_delimiter == part.is_delimiter;
    case Delimiters::removed:
    case Delimiters::isolated:
      break;
  }
  return false;
}

PreTokenizer splitting(const Pattern& pattern, Delimiters delimiters, bool is_inverted = false) {
  return [=](const std::vector<Word>& words) {
    std::vector<Word> result;
    for (const Word& word : words) {
      const std::vector<Part> parts = parts_of(word.text, pattern, is_inverted);
      for (size_t index = 0; index < parts.size(); ++index) {
        const Part& part = parts[index];
        if (part.is_delimiter && delimiters == Delimiters::removed) continue;
        if (index == 0 || !joins(delimiters, parts[index - 1], part))
          result.push_back({.is_first = word.is_first && part.span.begin == 0});
        result.back().text += part.span.of(word.text);
      }
    }
    return result;
  };
}

PreTokenizer byte_level(const json& entry) {
  const bool adds_space = entry.value("add_prefix_space", true);
  const bool splits = entry.value("use_regex", true);
  // This is GPT-2's pattern, which the format takes for granted.
  const PreTokenizer split =
      splitting(Pattern(R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)"),
                Delimiters::isolated);
  return [=](std::vector<Word> words) {
    for (Word& word : words) {
      if (adds_space && !word.text.starts_with(' ')) word.text.insert(0, " ");
    }
    if (splits) words = split(std::move(words));
    for (Word& word : words) {
      std::u32string characters;
      for (const unsigned char byte : word.text) characters += byte_characters()[byte];
      word.text = to_utf8(characters);
    }
    return words;
  };
}

PreTokenizer metaspace(const json& entry) {
  const std::string mark = entry.at("replacement");
  if (code_points(mark).size() != 1) throw error(Code::data, "Metaspace's replacement is not one character");
  const std::string scheme = prepend_scheme(entry);
  const bool splits = entry.value("split", true);
  const PreTokenizer split = splitting(Pattern::literal(mark), Delimiters::merged_with_next);
  return [=](std::vector<Word> words) {
    for (Word& word : words) {
      word.text = replace_all(word.text, " ", mark);
      const bool is_marked = scheme == "always" || (scheme == "first" && word.is_first);
      if (is_marked && !word.text.starts_with(mark)) word.text.insert(0, mark);
    }
    return splits ? split(std::move(words)) : words;
  };
}

}  // namespace

std::string prepend_scheme(const json& entry) {
  const std::string scheme = entry.value("prepend_scheme", "always");
  if (scheme != "always" && scheme != "first" && scheme != "never")
    throw unknown_step("prepend_scheme", scheme);
  return entry.value("add_prefix_space", true) ? scheme : "never";
}

const std::u32string& byte_characters() {
  static const std::u32string characters = [] {
    std::u32string all;
    char32_t next_stand_in = 256;
    for (char32_t byte = 0; byte < 256; ++byte) {
      const bool is_printable = (byte > ' ' && byte < 127) || (byte > 160 && byte != 173);
      all += is_printable ? byte : next_stand_in++;
    }
    return all;
  }();
  return characters;
}

PreTokenizer read_pre_tokenizer(const json& entry) {
  constexpr std::string_view kPunctuation = R"([\p{P}!-/:-@\[-`{-~])";
  if (entry.is_null()) return [](std::vector<Word> words) { return words; };
  const std::string type = entry.at("type");
  if (type == "Sequence") return read_sequence(entry.at("pretokenizers"), read_pre_tokenizer);
  if (type == "ByteLevel") return byte_level(entry);
  if (type == "Metaspace") return metaspace(entry);
  if (type == "Split")
    return splitting(read_pattern(entry), read_delimiters(entry), entry.value("invert", false));
  if (type == "Digits")
    return splitting(Pattern(R"(\p{N})"),
                     entry.value("individual_digits", false) ? Delimiters::isolated : Delimiters::contiguous);
  if (type == "Punctuation") return splitting(Pattern(kPunctuation), read_delimiters(entry));
  if (type == "WhitespaceSplit") return splitting(Pattern(R"(\s)"), Delimiters::removed);
  if (type == "BertPreTokenizer") {
    return [spaces = splitting(Pattern(R"(\s)"), Delimiters::removed),
            marks = splitting(Pattern(kPunctuation), Delimiters::isolated)](std::vector<Word> words) {
      return marks(spaces(std::move(words)));
    };
  }
  throw unknown_step("pre-tokenizer", type);
}

}  // namespace baton::text
