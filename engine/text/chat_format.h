// All that a model needs in order to read text and conversations: its tokenizer, its chat template and its
// special tokens. It travels as one JSON text, so that an owner prepares its own text as all others do.
#pragma once

#include <filesystem>

#include "baton/engine/text/jinja.h"
#include "baton/engine/text/tokenizer.h"

namespace baton {

inline constexpr int kChatFormatVersion = 1;

/// The files of a Hugging Face folder that describe it. Only the first must be there, or in its place BERT's
/// vocab.txt.
const Names& chat_format_files();
bool has_tokenizer(const std::filesystem::path& folder);
/// Gathers those into the text that a ChatFormat is made from.
std::string read_chat_format(const std::filesystem::path& folder);
/// From that text: the content of a tokenizer.json; and all files with which transformers gives the same ids.
std::string tokenizer_json_in(std::string_view format);

void write_tokenizer_files(std::string_view format, const std::filesystem::path& folder);

struct Conversation {
  /// Each is a dictionary with a `role`.
  jinja::List messages;
  jinja::Value tools = nullptr;
  /// The answers before this message are only context.
  size_t first_trained = 0;
  /// Further variables for the template.
  jinja::Dict options;
};

/// An assistant's message, unless its `weight` is 0.
bool is_trained_answer(const jinja::Value& message);

/// Ids, and for each whether the model is to learn it from those before.
struct MarkedTokens {
  Ints ids;
  std::vector<bool> is_trained;
};

class ChatFormat {
 public:
  explicit ChatFormat(std::string_view json);

  const Tokenizer& tokenizer() const { return *tokenizer_; }
  /// Empty if it has none.
  const std::string& chat_template() const { return template_source_; }
  /// By a name such as "bos_token".
  std::optional<int64_t> special_id(std::string_view name) const;
  /// The token that fills up the row of a sentence.
  std::optional<int64_t> padding_id() const;
  /// The tokens that end an answer.
  const Ints& end_ids() const { return end_ids_; }

  /// What the model reads before it answers this. Without a template, that is the text alone.
  Ints prompt(const std::string& text) const;
  Ints prompt(const Conversation& conversation) const;
  /// The ids of transformers' apply_chat_template. Each of the assistant's answers is trained, through its
  /// end token. Those after the first that goes beyond `most_tokens` are not looked for.
  MarkedTokens mark(const Conversation& conversation, size_t most_tokens) const;
  /// For a model without a template: both texts and the end token, of which the prompt is not trained.
  MarkedTokens mark(const std::string& prompt, const std::string& completion) const;
  std::string render(const Conversation& conversation, bool asks_for_answer) const;

 private:
  /// The token that ends a turn, with any white space before it.
  struct Closing {
    size_t bytes = 0;
    int64_t id = 0;
  };

  text::Span find_answer(const Conversation& conversation, size_t index, const std::string& whole) const;
  text::Span find_as_last_answer(const Conversation& conversation, size_t index,
                                 const std::string& whole) const;
  /// For the text that follows an answer. It has no bytes unless that starts with an added token.
  Closing closing_of(std::string_view after) const;

  std::unique_ptr<Tokenizer> tokenizer_;
  std::string template_source_;
  /// A template that cannot be read matters only once a conversation needs it.
  std::variant<jinja::Template, Error> template_;
  jinja::Dict special_tokens_;
  Ints end_ids_;
};

}  // namespace baton
