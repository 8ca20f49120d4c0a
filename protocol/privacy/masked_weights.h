// A round's weights in a secure sum. Each parameter's change is clipped, weighted and rounded to one word.
// Running statistics can have any size, so they are wide numbers. The clients' weights must add up to 1 at
// most, and so no number of them can overflow a word.
#pragma once

#include "baton/engine/formats/spool.h"
#include "baton/protocol/privacy/secure_sum.h"

namespace baton {

/// A larger change of one value in one turn counts as this.
inline constexpr double kLargestChange = 8;

struct MaskedWeights {
  /// By parameter. Each has the bytes of its words.
  TensorMap changes;
  /// The number of clipped values, and then the statistics.
  std::string hidden;
};

TensorType masked_type(const TensorType& parameter);
size_t hidden_bytes_for(const TensorMap& statistics);

/// A client's weights before and after its turn. They may be anywhere, and are read a block at a time.
struct TurnWeights {
  TensorMap first_parameters;
  TensorMap parameters;
  TensorMap statistics;
};
MaskedWeights mask_weights(const TurnWeights& turn, const SumStep& step, const Masks& masks,
                           const Spool& spool);

/// What the orchestrator has of a round.
struct MaskedRound {
  SumTranscript transcript;
  /// Of each survivor.
  std::vector<TensorMap> changes;
  /// The sum of their weights.
  double weight = 0;
  /// As they were at its start.
  TensorMap parameters;
  TensorMap statistics;
};

struct UnmaskedMean {
  TensorMap weights;
  int64_t clipped_values = 0;
};
UnmaskedMean unmask_mean(const MaskedRound& round, const Spool& spool);

}  // namespace baton
