#include "baton/engine/model/answer_writing.h"

#include <algorithm>

#include "baton/engine/graph/precision.h"
#include "baton/engine/losses/items.h"
#include "baton/engine/model/lowering.h"
#include "baton/engine/operators/operator.h"

namespace baton {
namespace {

/// The steps of each row that one call reads of the prompts.
constexpr int64_t kReadSteps = 16;

/// The first token at which the probabilities add up to more than the row's random number.
Value drawn_tokens(const AnswerWriter& writer, const Value& all_logits) {
  const int64_t classes = std::min(writer.tokens, all_logits.dim(-1));
  const Value logits =
      ops::narrow(ops::reshape(all_logits, {writer.rows, all_logits.dim(-1)}), 1, 0, classes);
  if (writer.temperature == 0) return ops::arg_max(logits, 1);
  const Value sums = ops::cumulative_sum(ops::softmax(logits / writer.temperature, 1), 1, false);
  const Value draws = logits.builder().input(kDrawsInput, {DType::f32, {writer.rows, 1}});
  // Rounding leaves the last sum a little off 1.
  return ops::arg_max(as_floats(ops::less(draws * ops::narrow(sums, 1, classes - 1, 1), sums)), 1);
}

Graph answering_graph(const AnswerWriter& writer, bool gives_tokens) {
  Builder builder({{writer.rows, 1}});
  Lowering lowering(builder, writer.model, Mode::evaluation);
  for (const auto& [input, field] : writer.part.input_fields)
    lowering.bind(writer.part.prefix + input,
                  builder.input(field, {DType::i64, {writer.rows, gives_tokens ? 1 : kReadSteps}}));
  int last_attention = 0;
  for (int position = writer.part.begin; position < writer.part.end(); ++position) {
    builder.cursor().position = position;
    lowering.lower(writer.model.operations[position]);
    if (writer.model.operations[position].type == kCausalAttention) last_attention = position;
  }
  if (gives_tokens) {
    builder.output(OutputKind::result, kTokensResult,
                   drawn_tokens(writer, lowering.value(writer.part.prefix + writer.part.model.outputs[0])));
  } else {
    // Only the caches are wanted, but a graph keeps just what leads to an output.
    builder.cursor().position = last_attention;
    builder.output(
        OutputKind::metric, "filled",
        ops::accumulate(sum_of_all(lowering.value(writer.model.operations[last_attention].outputs[0]))));
  }
  return multiply_row_by_row(multiply_in_integers(builder.finish(), writer.model.quantized_weights()));
}

}  // namespace

std::array<Graph, 2> AnswerWriter::build_graphs() const {
  return {answering_graph(*this, false), answering_graph(*this, true)};
}

// A prompt's last token goes through the second graph.
int64_t AnswerWriter::reading_calls(int64_t prompt_tokens) const {
  return ceil_div(std::min(prompt_tokens, positions) - 1, kReadSteps);
}

AnswerDraft::AnswerDraft(const AnswerWriter& writer, std::vector<Row> rows)
    : writer_(&writer), rows_(std::move(rows)) {
  BATON_CHECK(!rows_.empty() && std::ssize(rows_) <= writer.rows);
  for (const Row& row : rows_) {
    BATON_CHECK(!row.prompt.empty() && std::ssize(row.prompt) <= writer.positions &&
                std::ssize(row.draws) == writer.most_tokens);
    reading_calls_ = std::max(reading_calls_, writer.reading_calls(std::ssize(row.prompt)));
  }
}

bool AnswerDraft::has_ended(const Row& row) const {
  if (row.answer.empty()) return false;
  return std::ssize(row.answer) == writer_->most_tokens ||
         std::ssize(row.prompt) + std::ssize(row.answer) > writer_->positions ||
         std::ranges::count(writer_->end_ids, row.answer.back()) > 0;
}

bool AnswerDraft::is_done() const {
  return std::ranges::all_of(rows_, [&](const Row& row) { return has_ended(row); });
}

// What lies beyond a row's prompt is padding. The answer writes over it in the caches before any token sees
// it.
AnswerDraft::Call AnswerDraft::reading_call(int64_t index) const {
  const Shape shape = {writer_->rows, kReadSteps};
  Ints tokens(element_count(shape));
  Ints positions(tokens.size());
  for (int64_t at = 0; at < std::ssize(tokens); ++at) {
    const int64_t row = at / kReadSteps;
    const int64_t position = (index * kReadSteps) + (at % kReadSteps);
    positions[at] = std::min(position, writer_->positions - 1);
    if (row < std::ssize(rows_) && position < std::ssize(rows_[row].prompt))
      tokens[at] = rows_[row].prompt[position];
  }
  return {.graph = 0,
          .inputs = {{kInputField, Tensor::integers(shape, tokens)},
                     {kPositionField, Tensor::integers(shape, positions)}}};
}

AnswerDraft::Call AnswerDraft::writing_call() const {
  const Shape shape = {writer_->rows, 1};
  Ints tokens(writer_->rows);
  Ints positions(writer_->rows);
  std::vector<float> draws(writer_->rows);
  for (size_t index = 0; index < rows_.size(); ++index) {
    const Row& row = rows_[index];
    if (has_ended(row)) continue;
    tokens[index] = row.answer.empty() ? row.prompt.back() : row.answer.back();
    positions[index] = std::ssize(row.prompt) - 1 + std::ssize(row.answer);
    draws[index] = row.draws[row.answer.size()];
  }
  return {.graph = 1,
          .inputs = {{kInputField, Tensor::integers(shape, tokens)},
                     {kPositionField, Tensor::integers(shape, positions)},
                     {kDrawsInput, Tensor::floats(shape, draws)}}};
}

std::optional<AnswerDraft::Call> AnswerDraft::next_call() {
  if (awaits_tokens_ || is_done()) return std::nullopt;
  if (calls_ < reading_calls_) return reading_call(calls_++);
  awaits_tokens_ = true;
  return writing_call();
}

void AnswerDraft::take(const Tensor& tokens) {
  BATON_CHECK(awaits_tokens_);
  const auto is_token = [&](int64_t id) { return id >= 0 && id < writer_->tokens; };
  if (tokens.type() != TensorType{DType::i64, {writer_->rows, 1}} ||
      !std::ranges::all_of(tokens.values<int64_t>(), is_token))
    throw error(Code::protocol, "'{}' has written {}, which is no token for each row", writer_->part.name,
                to_string(tokens.type()));
  awaits_tokens_ = false;
  for (size_t index = 0; index < rows_.size(); ++index) {
    if (!has_ended(rows_[index])) rows_[index].answer.push_back(tokens.values<int64_t>()[index]);
  }
}

}  // namespace baton
