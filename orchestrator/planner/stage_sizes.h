// The memory that any run of pieces takes as a stage, each answer in constant time or nearly.
#pragma once

#include <functional>

#include "baton/orchestrator/planner/costs.h"

namespace baton {

/// A value summed over the pieces, so that the sum of any run of them is one difference.
class RunningSums {
 public:
  RunningSums() = default;
  template <typename Value>
  RunningSums(const Costs& costs, const Value& value_of) {
    for (const Piece& piece : costs.pieces)
      sums_.push_back(sums_.back() + static_cast<double>(std::invoke(value_of, piece)));
  }

  double between(int begin, int end) const { return sums_[end] - sums_[begin]; }
  double total() const { return sums_.back(); }

 private:
  std::vector<double> sums_ = {0};
};

/// How a stage is held.
struct StageForm {
  int in_flight = 1;
  bool recomputes = false;
  /// Of its weights, and of the whole stage.
  int versions = 1;
  double copies = 1;
};

class StageSizes {
 public:
  /// `micro_batches` may be another number than the experiment's. The costs must outlive it.
  StageSizes(const Costs& costs, int micro_batches);

  /// Without its frozen weights.
  double stage_bytes(int begin, int end, const StageForm& form) const;
  double frozen_bytes(int begin, int end, bool streams) const;
  /// The least that these pieces need, without what would cross a cut at their ends.
  double least_bytes(int begin, int end) const;
  /// Into how many runs such a stage divides its forward pass to recompute it.
  int recomputed_segments(int begin, int end, int in_flight) const;
  /// What crosses at both ends for one of the experiment's micro-batches.
  double end_bytes(int begin, int end) const;

  /// As the pieces have them.
  const RunningSums& frozen() const { return frozen_; }
  const RunningSums& updated() const { return updated_; }
  const RunningSums& gradients() const { return gradient_; }
  const RunningSums& fed() const { return fed_; }

 private:
  double most_working_bytes(int begin, int end) const;
  double gradient_bytes(int begin, int end) const;

  const Costs& costs_;
  /// A micro-batch's size, as a multiple of the experiment's.
  double scale_;
  RunningSums frozen_, updated_, gradient_, optimizer_, kept_, fed_, crossing_;
  /// working_[k][i] is the largest `working_bytes` among the 2^k pieces that start at piece i.
  std::vector<std::vector<double>> working_;
};

}  // namespace baton
