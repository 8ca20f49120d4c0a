// The norm of each sample's gradient for one use of a weight, from what the backward pass has anyway: the
// operator's input and its output's gradient. Where the samples' gradients would be larger than those, they
// are never formed (ghost clipping).
#pragma once

#include "baton/engine/autodiff/sample_axes.h"
#include "baton/engine/graph/primitive.h"

namespace baton {

/// A node of a lane reads a parameter, or something that follows from one alone.
struct WeightUse {
  const Node* node = nullptr;
  size_t input = 0;
  Backward call;
  /// What the node's gradient rule has given for that input.
  Value gradient;

  const Value& weight() const { return call.in[input]; }
};

struct SampleNorms {
  TensorId parameter = 0;
  /// [samples].
  Value squared;
  /// Adds the weight's gradient, with each sample's share multiplied by its factor. They are [samples].
  std::function<Value(const Value& factors)> weighted_gradient;
};

/// Adds its nodes at the builder's cursor. The arguments must outlive the result.
SampleNorms sample_norms(const WeightUse& use, const SampleAxes& axes, const RefuseNode& refuse);

}  // namespace baton
