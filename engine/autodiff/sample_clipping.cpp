#include "baton/engine/autodiff/sample_clipping.h"

#include <algorithm>
#include <cmath>

#include "baton/engine/graph/cut.h"
#include "baton/engine/primitives/ops.h"

namespace baton {
namespace {

Value marked_as_norms(const Value& x) {
  return x.builder().add("StopGradient", {x}, {{kSampleNormsMark, int64_t{1}}})[0];
}

/// `total` may be empty.
Value with_term(const Value& total, const Value& term) {
  return marked_as_norms(total ? total + term : term);
}

}  // namespace

void clip_samples(Builder& builder, const std::vector<WeightUse>& all_uses, const SampleAxes& axes,
                  const SampleClipping& clipping,
                  const std::function<void(const WeightUse&, const Value& gradient)>& take) {
  std::vector<std::reference_wrapper<const WeightUse>> uses(all_uses.begin(), all_uses.end());
  // No stage's backward pass may wait for that of an earlier one.
  std::ranges::stable_sort(uses, std::greater{}, [](const WeightUse& use) { return use.node->position; });
  const auto move_to = [&](const WeightUse& use, Pass pass) {
    builder.cursor() = {use.node->lane, pass, use.node->position};
  };
  std::vector<SampleNorms> norms;
  std::map<TensorId, int> uses_left;
  for (const WeightUse& use : uses) {
    move_to(use, Pass::backward);
    ++uses_left[norms.emplace_back(sample_norms(use, axes, clipping.refuse)).parameter];
  }

  Value squared;
  // A parameter with several uses counts with the sum of their norms, which its own never exceeds.
  std::map<TensorId, Value> bounds;
  for (size_t index = 0; index < uses.size(); ++index) {
    move_to(uses[index], Pass::backward);
    // Rounding can make the norm from two matrices of products a little negative.
    Value own = ops::clip(norms[index].squared, 0, INFINITY);
    Value& bound = bounds[norms[index].parameter];
    const bool is_last = --uses_left[norms[index].parameter] == 0;
    if (bound || !is_last) {
      bound = with_term(bound, ops::sqrt(own));
      own = bound * bound;
    }
    if (is_last) squared = with_term(squared, own);
  }
  // As in Opacus, the small number keeps a norm of 0 from dividing.
  const Value kept = ops::clip(clipping.most_norm / (ops::sqrt(squared) + 1e-6), 0, 1);
  const Value factors = marked_as_norms(kept / clipping.expected_samples);

  std::map<int, Value> by_position;
  for (size_t index = 0; index < uses.size(); ++index) {
    move_to(uses[index], Pass::deferred);
    Value& own = by_position[uses[index].get().node->position];
    if (!own) own = factors * clipping.members(builder);
    take(uses[index], norms[index].weighted_gradient(own));
  }
}

}  // namespace baton
