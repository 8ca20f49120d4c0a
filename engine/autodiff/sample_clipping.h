// DP-SGD's gradient: the sum of the samples' gradients, each cut down to a greatest norm.
//
// The norms are summed from the last layer to the first within the backward pass, so they cross a cut beside
// the external errors. The factors come back the other way, and the weights' gradients wait for them in the
// deferred pass. There is no second backward pass.
#pragma once

#include "baton/engine/autodiff/sample_norms.h"

namespace baton {

struct SampleClipping {
  double most_norm = 1;
  /// What the sum is divided by.
  double expected_samples = 1;
  /// Adds, at the builder's cursor, a vector with 1 for each sample that counts and 0 for each that only
  /// fills the batch up.
  std::function<Value(Builder&)> members;
  RefuseNode refuse;
};

/// Calls `take` with each use of one lane, which has some, and its clipped gradient, while the cursor is at
/// its place.
void clip_samples(Builder& builder, const std::vector<WeightUse>& all_uses, const SampleAxes& axes,
                  const SampleClipping& clipping,
                  const std::function<void(const WeightUse&, const Value& gradient)>& take);

}  // namespace baton
