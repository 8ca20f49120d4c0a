// Generating text: which calls of the model it takes, and how their logits become tokens. It is the same
// wherever the model runs.
#pragma once

#include "baton/engine/model/objective.h"

namespace baton {

struct Sampling {
  /// 0 always takes the likeliest token.
  double temperature = 0;
  /// Only the likeliest tokens that together have this probability are drawn from.
  double top_p = 1;
  uint64_t seed = 0;
};

/// The prompt's tokens but the last go through the model in chunks, which only fill its caches. After that
/// each call takes one token, and gives the logits of the next.
///
/// Whoever has lost the caches makes the same calls again, and so gets the same bits.
class Completion {
 public:
  struct Call {
    /// Among those of build_graphs().
    int graph = 0;
    TensorMap inputs;
  };

  /// The prompt must have a token, and `most_tokens` be at least 1.
  Completion(Ints prompt, int64_t most_tokens, Ints end_ids, Sampling sampling);

  /// What the caches must hold.
  int64_t positions() const { return std::ssize(prompt_) + most_tokens_ - 1; }
  /// The objective has one part, which keeps keys and values for positions().
  std::vector<Graph> build_graphs(const Objective& objective) const;

  /// The call whose logits give the next token. It and all before it can be made now.
  int64_t awaited_call() const { return chunks_ + std::ssize(tokens_); }
  Call call(int64_t index) const;
  /// Takes the logits of the awaited call, and returns the token. Throws unless they are finite.
  int64_t take(const Tensor& logits);

  bool is_done() const;
  /// The new ones, with the end token if that has come.
  const Ints& tokens() const { return tokens_; }
  const Ints& prompt() const { return prompt_; }

 private:
  Ints prompt_;
  int64_t most_tokens_;
  Ints end_ids_;
  Sampling sampling_;
  int64_t chunks_;
  int64_t chunk_tokens_;
  Ints tokens_;
};

}  // namespace baton
