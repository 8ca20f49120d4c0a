// The optimizers' arithmetic for one weight, which every back end shares.
#pragma once

#include <cmath>
#include "baton/engine/base/elementary.h"
#include "baton/engine/formats/narrow_floats.h"
#include "baton/engine/optim/optimizer.h"

namespace baton {

/// Zero where it would be denormal.
BATON_PORTABLE inline float square_of(float x) {
  const float kept = std::fabs(x) < 0x1p-63F ? 0 : x;
  return kept * kept;
}

/// What clip_scale() gives.
BATON_PORTABLE inline float clipping_factor(double norm, double clip_norm) {
  const double share = clip_norm / (norm + 1e-6);
  return clip_norm != 0 && share < 1 ? static_cast<float>(share) : 1;
}

/// As the code that runs a step addresses them.
struct StepBuffers {
  float* weights;
  const float* gradient;
  float* first_slot;
  float* second_slot;
};

struct PlainStep {
  explicit PlainStep(const UpdateRule& rule)
      : rate(static_cast<float>(rule.rate)),
        scale(rule.gradient_scale),
        decay(static_cast<float>(
            rule.optimizer.kind == Optimizer::Kind::adamw ? 0 : rule.optimizer.weight_decay)) {}

  BATON_PORTABLE float gradient(const StepBuffers& at, int64_t i) const {
    return (at.gradient[i] * scale) + (at.weights[i] * decay);
  }
  BATON_PORTABLE void operator()(const StepBuffers& at, int64_t i) const {
    at.weights[i] = flushed(at.weights[i] - (rate * gradient(at, i)));
  }

  float rate;
  float scale;
  float decay;
};

struct MomentumStep {
  explicit MomentumStep(const UpdateRule& rule)
      : plain(rule),
        momentum(static_cast<float>(rule.optimizer.momentum)),
        undamped(static_cast<float>(rule.count == 1 ? 1 : 1 - rule.optimizer.dampening)),
        direct(rule.optimizer.nesterov ? 1 : 0),
        carried(rule.optimizer.nesterov ? momentum : 1) {}

  BATON_PORTABLE void operator()(const StepBuffers& at, int64_t i) const {
    const float g = plain.gradient(at, i);
    const float velocity = at.first_slot[i] = flushed((at.first_slot[i] * momentum) + (g * undamped));
    at.weights[i] = flushed(at.weights[i] - (plain.rate * ((direct * g) + (carried * velocity))));
  }

  PlainStep plain;
  float momentum;
  float undamped;
  float direct;
  float carried;
};

struct AdamStep {
  explicit AdamStep(const UpdateRule& rule)
      : plain(rule),
        shrink(static_cast<float>(rule.optimizer.kind == Optimizer::Kind::adamw
                                      ? 1 - (rule.rate * rule.optimizer.weight_decay)
                                      : 1)),
        step_size(
            static_cast<float>(rule.rate / (1 - elementary::whole_power(rule.optimizer.beta1, rule.count)))),
        correction(
            static_cast<float>(1 / std::sqrt(1 - elementary::whole_power(rule.optimizer.beta2, rule.count)))),
        gain1(static_cast<float>(1 - rule.optimizer.beta1)),
        beta2(static_cast<float>(rule.optimizer.beta2)),
        gain2(static_cast<float>(1 - rule.optimizer.beta2)),
        epsilon(static_cast<float>(rule.optimizer.epsilon)) {}

  BATON_PORTABLE void operator()(const StepBuffers& at, int64_t i) const {
    const float g = plain.gradient(at, i);
    const float mean = at.first_slot[i] = flushed(at.first_slot[i] + ((g - at.first_slot[i]) * gain1));
    const float sum = (at.second_slot[i] * beta2) + (square_of(g) * gain2);
    const float square = at.second_slot[i] = sum < std::numeric_limits<float>::min() ? 0 : sum;
    at.weights[i] =
        flushed((at.weights[i] * shrink) - (step_size * mean / ((std::sqrt(square) * correction) + epsilon)));
  }

  PlainStep plain;
  float shrink;
  float step_size;
  float correction;
  float gain1;
  float beta2;
  float gain2;
  float epsilon;
};

/// Calls `apply` with the rule's step.
template <typename Apply>
void with_step(const UpdateRule& rule, const Apply& apply) {
  if (rule.optimizer.kind != Optimizer::Kind::sgd) return apply(AdamStep(rule));
  rule.optimizer.momentum == 0 ? apply(PlainStep(rule)) : apply(MomentumStep(rule));
}

}  // namespace baton
