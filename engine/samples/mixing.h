// Mixup and CutMix, which blend each sample with the one before it in its micro-batch. They are part of the
// graph, and draw from a stream of the step. So every device that reads a field or its labels draws alike.
#pragma once

#include "baton/engine/graph/builder.h"

namespace baton {

/// The share of a sample that stays is drawn from Beta(alpha, alpha). With both, each micro-batch gets one of
/// the two.
struct Mixing {
  /// Each is its alpha, or 0 for none.
  double mixup = 0;
  double cutmix = 0;

  bool is_on() const { return mixup > 0 || cutmix > 0; }
};

/// In each sample's place, the one that it is blended with.
Value partners_of(const Value& samples);

/// As floats. CutMix needs [batch, channels, height, width].
Value mix_samples(const Mixing& mixing, const Value& samples);

/// A scalar: how much of each of those mixed samples is its own.
Value own_share(const Mixing& mixing, Builder& builder, const Shape& samples);

}  // namespace baton
