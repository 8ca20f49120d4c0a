// Text to ids and back, as a tokenizer.json of Hugging Face describes it.
#pragma once

#include <array>
#include <optional>
#include <span>

#include "baton/engine/text/steps.h"

namespace baton {

/// Any number of threads may use it at once.
class Tokenizer {
 public:
  /// A token that is found in the text before that is split, such as the end of a turn.
  struct AddedToken {
    std::string content;
    int64_t id = 0;
    bool is_special = false;
    /// It is looked for in the normalised text.
    bool is_normalized = false;
    /// It takes the white space beside it along.
    bool strips_left = false;
    bool strips_right = false;
  };

  /// Throws if the file is malformed, or has a feature that is not supported.
  explicit Tokenizer(std::string_view json);
  Tokenizer(const Tokenizer&) = delete;
  Tokenizer& operator=(const Tokenizer&) = delete;

  /// Throws unless the text is UTF-8. It adds no token of its own.
  Ints encode(std::string_view text) const;
  /// With the tokens that the file puts around a whole text, such as a start token.
  Ints encode_whole(std::string_view text) const;
  /// One text or a pair, as an encoder reads them. The longer is cut off until they fit in `most_tokens`, as
  /// transformers does it. `is_cut` tells whether that was needed.
  Ints encode_sentences(std::span<const std::string_view> texts, size_t most_tokens, bool& is_cut) const;
  /// The token that follows the first text of a pair, if any does.
  std::optional<int64_t> separator_id() const;
  /// It may end in a part of a character. An id that the vocabulary lacks gives nothing.
  std::string decode(std::span<const int64_t> ids, bool keeps_special = true) const;

  /// By id. An id that no token has is empty.
  const Names& tokens() const { return tokens_; }
  std::optional<int64_t> id_of(const std::string& token) const;
  const std::vector<AddedToken>& added_tokens() const { return added_; }
  bool is_special(int64_t id) const;

 private:
  /// The added tokens that are looked for at one point, by their first byte and with the longest first.
  using AddedIndex = std::array<std::vector<AddedToken>, 256>;
  using TakeText = std::function<void(std::string_view text, bool is_first)>;

  void read(const nlohmann::json& file);
  void add_token(const nlohmann::json& entry);
  void name_id(int64_t id, const std::string& token);
  void read_post_processor(const nlohmann::json& entry);
  /// Appends the ids of the added tokens, and hands over the text between them.
  static void split_at_added(std::string_view text, const AddedIndex& index, Ints& ids, const TakeText& take);

  text::Vocabulary vocabulary_;
  Names tokens_;
  std::vector<AddedToken> added_;
  AddedIndex raw_index_;
  AddedIndex normalized_index_;
  text::Normalizer normalize_;
  text::PreTokenizer split_;
  text::WordModel encode_word_;
  text::Decoder decode_;
  Ints before_;
  Ints after_;
  /// Before, between and after the two texts of a pair.
  std::array<Ints, 3> around_pair_;
};

}  // namespace baton
