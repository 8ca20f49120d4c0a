// A language model writes the answers of a batch during a run: the teacher those that the data lacks, and
// with `on_policy` the student its own. Unlike a Completion it takes many prompts at once, and draws each
// token within the graph, so that no logits cross a link.
//
// A row's answer depends only on its prompt, its draws and the weights, and not on the rows beside it.
#pragma once

#include "baton/engine/model/part.h"

namespace baton {

/// The names of the graphs' input of one random number for each row, and of their result.
inline constexpr const char* kDrawsInput = "written/draws";
inline constexpr const char* kTokensResult = "written/tokens";

struct AnswerWriter {
  /// The part that writes, with its place in `model`.
  Part part;
  /// The run's parts joined, where that one keeps keys and values for so many positions.
  Model model;
  int64_t positions = 0;
  /// How many answers it writes at once.
  int64_t rows = 0;
  int64_t most_tokens = 0;
  /// 0 always takes the likeliest token.
  double temperature = 0;
  /// The tokenizer's. Any further classes only pad the head, and are never drawn.
  int64_t tokens = 0;
  Ints end_ids;

  /// The first graph reads a stretch of the prompts into the caches. The second takes one token of each row,
  /// and gives the next.
  std::array<Graph, 2> build_graphs() const;
  /// The calls of the first graph that a prompt of this length takes.
  int64_t reading_calls(int64_t prompt_tokens) const;
};

/// One batch's answers, while they are written.
class AnswerDraft {
 public:
  struct Row {
    /// Its number in the data.
    int64_t sample = 0;
    /// At least one token, and at most the writer's `positions`.
    Ints prompt;
    /// A random number from 0 up to 1, for each token that may be written.
    std::vector<float> draws;
    /// With the end token, if that has come.
    Ints answer;
  };

  struct Call {
    /// Among the writer's two.
    int graph = 0;
    TensorMap inputs;
  };

  /// The writer must outlive it.
  AnswerDraft(const AnswerWriter& writer, std::vector<Row> rows);

  /// Nothing while a call's tokens are awaited, or once it is done.
  std::optional<Call> next_call();
  /// Takes the result of a call of the second graph. Throws unless that has a token for each row.
  void take(const Tensor& tokens);
  bool is_done() const;

  const AnswerWriter& writer() const { return *writer_; }
  const std::vector<Row>& rows() const { return rows_; }

 private:
  bool has_ended(const Row& row) const;
  Call reading_call(int64_t index) const;
  Call writing_call() const;

  const AnswerWriter* writer_;
  std::vector<Row> rows_;
  int64_t reading_calls_ = 0;
  int64_t calls_ = 0;
  bool awaits_tokens_ = false;
};

}  // namespace baton
