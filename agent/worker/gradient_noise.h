// Adds differential privacy's noise to one stage's gradients. It follows from the step's key and the
// parameter's name, so it is the same wherever the stage runs.
#pragma once

#include <optional>

#include "baton/engine/runtime/stage.h"
#include "baton/protocol/privacy/secret.h"

namespace baton {

class GradientNoise {
 public:
  /// With a deviation of 0 it does nothing.
  explicit GradientNoise(double deviation) : deviation_(deviation) {}

  /// Takes the step's key, if it is among a task's inputs.
  void look_at(const TensorMap& inputs);
  /// Replaces the gradients among the changes, and uses the key up. The new ones are valid until the next
  /// call.
  void add_to(const Stage& stage, TensorMap& changes);

 private:
  double deviation_;
  std::optional<Secret> key_;
  /// Apart from the arena, where two parameters may share one gradient.
  TensorMap noisy_;
};

}  // namespace baton
