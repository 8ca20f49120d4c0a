#include "baton/engine/model/completion.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "baton/engine/base/elementary.h"
#include "baton/engine/base/random.h"
#include "baton/engine/losses/items.h"
#include "baton/engine/operators/operator.h"

namespace baton {
namespace {

/// Enough for a product to repay packing its weight, and few enough for several stages to work at once.
constexpr int64_t kMostChunkTokens = 128;

Graph generating_graph(Objective objective, int64_t tokens, bool gives_logits) {
  objective.data.fields.clear();
  for (const char* name : {kInputField, kPositionField})
    objective.data.fields.push_back({.name = name, .values = Tensor({DType::i64, {1, tokens}}, nullptr)});
  Builder builder;
  std::map<std::string, Value> averages;
  Lowering lowering = objective.lower(builder, Mode::evaluation, averages);
  if (gives_logits) {
    builder.output(OutputKind::result, "logits", lowering.value(objective.model.outputs[0]));
  } else {
    // Only the caches are wanted, but a graph keeps just what leads to an output.
    const std::vector<Operation>& operations = objective.model.operations;
    const auto last =
        std::ranges::find(operations.rbegin(), operations.rend(), kCausalAttention, &Operation::type);
    builder.cursor().position = static_cast<int>(operations.rend() - last) - 1;
    builder.output(OutputKind::metric, "filled",
                   ops::accumulate(sum_of_all(lowering.value(last->outputs[0]))));
  }
  return multiply_row_by_row(multiply_in_integers(builder.finish(), objective.model.quantized_weights()));
}

/// `chance` is from 0 up to 1.
int64_t draw_token(std::span<const float> logits, const Sampling& sampling, double chance) {
  const double highest = std::ranges::max(logits);
  std::vector<double> weights;
  for (const float logit : logits)
    weights.push_back(elementary::exp((logit - highest) / sampling.temperature));
  Ints order = ops::count_to(std::ssize(logits));
  double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  if (sampling.top_p < 1) {
    std::ranges::stable_sort(order, std::greater{}, [&](int64_t id) { return weights[id]; });
    const double wanted = sampling.top_p * total;
    size_t kept = 0;
    for (total = 0; kept == 0 || (total < wanted && kept < order.size()); ++kept)
      total += weights[order[kept]];
    order.resize(kept);
  }
  double passed = 0;
  for (const int64_t id : order) {
    passed += weights[id];
    if (passed > chance * total) return id;
  }
  return order[0];
}

}  // namespace

Completion::Completion(Ints prompt, int64_t most_tokens, Ints end_ids, Sampling sampling)
    : prompt_(std::move(prompt)),
      most_tokens_(most_tokens),
      end_ids_(std::move(end_ids)),
      sampling_(sampling),
      chunks_(ceil_div(std::ssize(prompt_) - 1, kMostChunkTokens)),
      chunk_tokens_(chunks_ == 0 ? 0 : ceil_div(std::ssize(prompt_) - 1, chunks_)) {
  BATON_CHECK(!prompt_.empty() && most_tokens > 0);
}

std::vector<Graph> Completion::build_graphs(const Objective& objective) const {
  std::vector<Graph> graphs = {generating_graph(objective, 1, true)};
  if (chunks_ > 0) graphs.push_back(generating_graph(objective, chunk_tokens_, false));
  return graphs;
}

Completion::Call Completion::call(int64_t index) const {
  BATON_CHECK(index >= 0 && index <= awaited_call());
  const int64_t last = std::ssize(prompt_) - 1;
  Ints tokens;
  // The last chunk reaches back into the one before, so that all have one shape and none has padding.
  int64_t first = std::min(index * chunk_tokens_, last - chunk_tokens_);
  if (index < chunks_) {
    tokens.assign(prompt_.begin() + first, prompt_.begin() + first + chunk_tokens_);
  } else {
    first = last + index - chunks_;
    tokens = {index == chunks_ ? prompt_.back() : tokens_[index - chunks_ - 1]};
  }
  Ints positions(tokens.size());
  std::iota(positions.begin(), positions.end(), first);
  const Shape shape = {1, std::ssize(tokens)};
  return {
      index < chunks_ ? 1 : 0,
      {{kInputField, Tensor::integers(shape, tokens)}, {kPositionField, Tensor::integers(shape, positions)}}};
}

int64_t Completion::take(const Tensor& logits) {
  BATON_CHECK(!is_done());
  const std::span<const float> values = logits.values<float>();
  if (values.empty() || !std::ranges::all_of(values, [](float value) { return std::isfinite(value); }))
    throw error(Code::diverged, "the model's logits for new token {} are not finite", tokens_.size() + 1);
  if (sampling_.temperature == 0)
    return tokens_.emplace_back(std::ranges::max_element(values) - values.begin());
  return tokens_.emplace_back(
      draw_token(values, sampling_, RandomStream(sampling_.seed, "generate").uniform(tokens_.size())));
}

bool Completion::is_done() const {
  return std::ssize(tokens_) == most_tokens_ ||
         (!tokens_.empty() && std::ranges::count(end_ids_, tokens_.back()) > 0);
}

}  // namespace baton
