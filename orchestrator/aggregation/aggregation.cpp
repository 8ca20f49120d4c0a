#include "baton/orchestrator/aggregation/aggregation.h"

#include <cmath>

#include "baton/orchestrator/aggregation/blocks.h"

namespace baton {
namespace {

std::unique_ptr<Aggregator> make_combination(const AggregationRule& rule,
                                             const Aggregator::Context& context) {
  switch (rule.kind) {
    case AggregationRule::Kind::mean:
      return rule.privacy ? make_private_mean(context, *rule.privacy) : make_mean(context);
    case AggregationRule::Kind::median:
      return make_trimmed_mean(context, 0.5);
    case AggregationRule::Kind::trimmed_mean:
      return make_trimmed_mean(context, rule.trim);
    case AggregationRule::Kind::supplied:
      break;
  }
  BATON_CHECK(rule.user_rule != nullptr);
  return make_user_rule(context, rule.user_rule);
}

}  // namespace

Aggregation::Aggregation(const AggregationRule& rule, RoundStart start, Spool results, Spool scratch)
    : start_(std::move(start)),
      context_{.start = start_, .results = std::move(results), .scratch = std::move(scratch)} {
  aggregators_.push_back(make_combination(rule, context_));
  if (rule.server_optimizer) aggregators_.push_back(make_server_step(context_, *rule.server_optimizer));
  if (rule.has_variates) aggregators_.push_back(make_control_variates(context_));
}

// FedBuff. A stale client's weights become those that its change, made smaller, gives from the round's first
// weights. So every combination works on them as on fresh ones.
void Aggregation::discount(Contribution& stale) const {
  const double factor = 1 / std::sqrt(1 + static_cast<double>(stale.staleness));
  const auto fill = [&](const Blocks& blocks) {
    for (size_t i = 0; i < blocks.size; ++i) {
      const double change = static_cast<double>(blocks.in[1][i]) - blocks.in[2][i];
      blocks.out[0][i] = static_cast<float>(blocks.in[0][i] + (factor * change));
    }
  };
  for (const std::string& name : start_.parameters) {
    Tensor& weight = stale.weights.at(name);
    weight = compute_in_blocks(weight.type(), {start_.weights.at(name), weight, stale.stale_start.at(name)},
                               1, context_.scratch, fill)[0];
  }
}

void Aggregation::add(Contribution contribution) {
  if (contribution.staleness > 0) discount(contribution);
  for (const std::unique_ptr<Aggregator>& aggregator : aggregators_) aggregator->add(contribution);
}

RoundOutcome Aggregation::finish() {
  RoundOutcome outcome;
  for (const std::unique_ptr<Aggregator>& aggregator : aggregators_) aggregator->finish(outcome);
  for (const auto& [name, weight] : outcome.weights) {
    if (!is_finite(weight))
      throw error(Code::diverged, "the round's rule has made '{}' not finite, though every upload was", name)
          .hint("lower the 'lr' of the server_optimizer, or look at your own rule");
  }
  return outcome;
}

}  // namespace baton
