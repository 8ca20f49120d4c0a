// One round's way from the clients' weights to the next common ones: the aggregators that a rule names, in a
// row.
#pragma once

#include "baton/orchestrator/aggregation/aggregator.h"

namespace baton {

class Aggregation {
 public:
  /// The spools are as in an Aggregator's context.
  Aggregation(const AggregationRule& rule, RoundStart start, Spool results, Spool scratch);
  /// The aggregators refer to its members.
  Aggregation(const Aggregation&) = delete;
  Aggregation& operator=(const Aggregation&) = delete;

  /// The result's bits follow from the order of these calls.
  void add(Contribution contribution);
  /// After at least one contribution, unless the mean is private. Throws if a weight is not finite.
  RoundOutcome finish();

 private:
  void discount(Contribution& stale) const;

  RoundStart start_;
  Aggregator::Context context_;
  std::vector<std::unique_ptr<Aggregator>> aggregators_;
};

}  // namespace baton
