// The two ways from a word to its ids: byte-pair encoding (BPE), and WordPiece.
#include <nlohmann/json.hpp>
#include <optional>
#include <queue>

#include "baton/engine/text/steps.h"

namespace baton::text {
namespace {

using nlohmann::json;

int64_t required_id(const Vocabulary& vocabulary, const std::string& token) {
  const auto found = vocabulary.find(token);
  if (found == vocabulary.end()) throw error(Code::data, "its vocabulary lacks the token '{}'", token);
  return found->second;
}

size_t end_of_character(std::string_view text, size_t begin) {
  size_t end = begin + 1;
  while (end < text.size() && (static_cast<unsigned char>(text[end]) & 0xC0U) == 0x80U) ++end;
  return end;
}

class BytePairs {
 public:
  BytePairs(const json& entry, const Vocabulary& vocabulary)
      : vocabulary_(vocabulary),
        fuses_unknown_(entry.value("fuse_unk", false)),
        falls_back_to_bytes_(entry.value("byte_fallback", false)),
        takes_whole_words_(entry.value("ignore_merges", false)) {
    for (const char* option : {"dropout", "continuing_subword_prefix", "end_of_word_suffix"}) {
      const json value = entry.value(option, json());
      const bool is_set =
          value.is_string() ? !value.get<std::string>().empty() : !value.is_null() && value != 0;
      if (is_set) throw unknown_step("BPE option", option);
    }
    if (const json token = entry.value("unk_token", json()); !token.is_null()) unknown_token_ = token;
    for (const json& merge : entry.at("merges")) add_merge(merge);
  }

  void encode(const std::string& word, Ints& ids) const {
    if (const auto whole = vocabulary_.find(word); takes_whole_words_ && whole != vocabulary_.end())
      return ids.push_back(whole->second);
    for (const int64_t id : merged(first_symbols(word))) {
      if (id != kGone) ids.push_back(id);
    }
  }

 private:
  struct Merge {
    int64_t rank = 0;
    int64_t result = 0;
  };
  static constexpr int64_t kGone = -1;

  static uint64_t key_of(int64_t left, int64_t right) {
    return (static_cast<uint64_t>(left) << 32U) | static_cast<std::uint32_t>(right);
  }

  void add_merge(const json& merge) {
    std::pair<std::string, std::string> pair;
    if (merge.is_array()) {
      merge.get_to(pair);
    } else {
      const std::string both = merge;
      const size_t space = both.find(' ');
      if (space == std::string::npos) throw error(Code::data, "the merge '{}' is no pair", both);
      pair = {both.substr(0, space), both.substr(space + 1)};
    }
    merges_[key_of(required_id(vocabulary_, pair.first), required_id(vocabulary_, pair.second))] = {
        next_rank_++, required_id(vocabulary_, pair.first + pair.second)};
  }

  /// Nothing unless the vocabulary has each of its bytes.
  std::optional<Ints> bytes_of(const std::string& character) const {
    Ints ids;
    for (const unsigned char byte : character) {
      const auto found = vocabulary_.find(fmt::format("<0x{:02X}>", byte));
      if (found == vocabulary_.end()) return std::nullopt;
      ids.push_back(found->second);
    }
    return ids;
  }

  // Without a token for the unknown, such a character is left out, as Hugging Face's tokenizers do.
  Ints first_symbols(const std::string& word) const {
    Ints symbols;
    bool follows_unknown = false;
    for (size_t begin = 0, end = 0; begin < word.size(); begin = end) {
      end = end_of_character(word, begin);
      const std::string character = word.substr(begin, end - begin);
      const bool is_fused = follows_unknown && fuses_unknown_;
      follows_unknown = false;
      if (const auto found = vocabulary_.find(character); found != vocabulary_.end()) {
        symbols.push_back(found->second);
      } else if (const auto bytes = falls_back_to_bytes_ ? bytes_of(character) : std::nullopt) {
        symbols.insert(symbols.end(), bytes->begin(), bytes->end());
      } else if (unknown_token_) {
        if (!is_fused) symbols.push_back(required_id(vocabulary_, *unknown_token_));
        follows_unknown = true;
      }
    }
    return symbols;
  }

  // The lowest rank goes first, and among equals the leftmost. Without a pre-tokenizer a word is a whole
  // text, so the candidates wait in a heap.
  Ints merged(Ints symbols) const {
    const int64_t count = std::ssize(symbols);
    Ints next(count);
    Ints previous(count);
    using Candidate = std::pair<int64_t, int64_t>;  // the rank, and the place of the left symbol
    std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> candidates;
    const auto merge_at = [&](int64_t left) -> const Merge* {
      if (left < 0 || symbols[left] == kGone || next[left] == count) return nullptr;
      const auto found = merges_.find(key_of(symbols[left], symbols[next[left]]));
      return found == merges_.end() ? nullptr : &found->second;
    };
    const auto offer = [&](int64_t left) {
      if (const Merge* merge = merge_at(left)) candidates.emplace(merge->rank, left);
    };
    for (int64_t place = 0; place < count; ++place) {
      next[place] = place + 1;
      previous[place] = place - 1;
      offer(place);
    }
    while (!candidates.empty()) {
      const auto [rank, left] = candidates.top();
      candidates.pop();
      const Merge* merge = merge_at(left);
      if (merge == nullptr || merge->rank != rank) continue;
      symbols[left] = merge->result;
      symbols[next[left]] = kGone;
      next[left] = next[next[left]];
      if (next[left] < count) previous[next[left]] = left;
      offer(previous[left]);
      offer(left);
    }
    return symbols;
  }

  const Vocabulary& vocabulary_;
  std::unordered_map<uint64_t, Merge> merges_;
  int64_t next_rank_ = 0;
  std::optional<std::string> unknown_token_;
  bool fuses_unknown_;
  bool falls_back_to_bytes_;
  bool takes_whole_words_;
};

/// The longest piece comes first. A word with a part that no piece covers is unknown as a whole.
WordModel word_piece(const json& entry, const Vocabulary& vocabulary) {
  const int64_t unknown = required_id(vocabulary, entry.at("unk_token"));
  const std::string prefix = entry.value("continuing_subword_prefix", "##");
  const size_t longest_word = entry.value("max_input_chars_per_word", size_t{100});
  return [=, &vocabulary](const std::string& word, Ints& ids) {
    const std::u32string characters = code_points(word);
    if (characters.size() > longest_word) return ids.push_back(unknown);
    Ints pieces;
    for (size_t begin = 0, end = 0; begin < characters.size(); begin = end) {
      for (end = characters.size(); end > begin; --end) {
        const auto found =
            vocabulary.find((begin > 0 ? prefix : "") + to_utf8(characters.substr(begin, end - begin)));
        if (found == vocabulary.end()) continue;
        pieces.push_back(found->second);
        break;
      }
      if (end == begin) return ids.push_back(unknown);
    }
    ids.insert(ids.end(), pieces.begin(), pieces.end());
  };
}

}  // namespace

WordModel read_word_model(const json& entry, const Vocabulary& vocabulary) {
  // The oldest files do not state the type.
  const std::string type = entry.value("type", entry.contains("merges") ? "BPE" : "WordPiece");
  if (type == "WordPiece") return word_piece(entry, vocabulary);
  if (type != "BPE") throw unknown_step("tokenizer model", type);
  return [pairs = std::make_shared<BytePairs>(entry, vocabulary)](const std::string& word, Ints& ids) {
    pairs->encode(word, ids);
  };
}

}  // namespace baton::text
