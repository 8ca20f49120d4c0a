// The steps of a tokenizer, each read from its entry in tokenizer.json. Text is normalised, split into words,
// and each word becomes ids. A reader throws for a type or an option that is not supported, and names it.
#pragma once

#include <functional>
#include <nlohmann/json_fwd.hpp>
#include <unordered_map>

#include "baton/engine/base/spelling.h"
#include "baton/engine/base/tensor.h"
#include "baton/engine/text/unicode.h"

namespace baton::text {

using Vocabulary = std::unordered_map<std::string, int64_t>;

struct Word {
  std::string text;
  /// It begins the whole text.
  bool is_first = false;
};

using Normalizer = std::function<std::string(std::string)>;
using PreTokenizer = std::function<std::vector<Word>(std::vector<Word>)>;
/// Appends the ids of one word.
using WordModel = std::function<void(const std::string& word, Ints& ids)>;
/// Turns tokens into pieces of text.
using Decoder = std::function<Names(Names)>;

/// For a null entry, these three give a step that changes nothing.
Normalizer read_normalizer(const nlohmann::json& entry);
PreTokenizer read_pre_tokenizer(const nlohmann::json& entry);
Decoder read_decoder(const nlohmann::json& entry);
/// The vocabulary must outlive the result.
WordModel read_word_model(const nlohmann::json& entry, const Vocabulary& vocabulary);

/// The `pattern` of an entry.
Pattern read_pattern(const nlohmann::json& entry);
/// Whether a Metaspace entry marks the start of the "first" word, "always" or "never".
std::string prepend_scheme(const nlohmann::json& entry);
/// The character that stands for each byte in byte-level BPE.
const std::u32string& byte_characters();
/// The error for a step of an unknown type.
Error unknown_step(std::string_view kind, std::string_view type);

/// One step made of those in a list.
template <typename Step, typename Entries>
Step read_sequence(const Entries& entries, Step (*read)(const nlohmann::json&)) {
  constexpr size_t kMostSteps = 32;
  if (entries.size() > kMostSteps) throw error(Code::limit, "a sequence has over {} steps", kMostSteps);
  std::vector<Step> steps;
  for (const auto& entry : entries) steps.push_back(read(entry));
  return [steps](auto value) {
    for (const Step& step : steps) value = step(std::move(value));
    return value;
  };
}

}  // namespace baton::text
