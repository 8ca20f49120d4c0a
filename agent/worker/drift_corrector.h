// Adds FedProx's and SCAFFOLD's terms to one stage's gradients. It works on the host, so a GPU pays a copy
// each way.
#pragma once

#include "baton/engine/runtime/stage.h"
#include "baton/protocol/messages/messages.h"

namespace baton {

class DriftCorrector {
 public:
  explicit DriftCorrector(DriftCorrection correction) : correction_(correction) {}

  /// SCAFFOLD's term for this parameter. Without one it is zero.
  void set_term(const std::string& parameter, const Tensor& term);
  void clear_term(const std::string& parameter) { terms_.erase(parameter); }
  /// A turn begins with the stage's present weights.
  void begin_turn(const Stage& stage);
  /// Replaces the gradients among the changes. The new ones are valid until the next call.
  void correct(const Stage& stage, TensorMap& changes);

 private:
  DriftCorrection correction_;
  TensorMap first_weights_;
  TensorMap terms_;
  /// Apart from the arena, where two parameters may share one gradient.
  TensorMap corrected_;
};

}  // namespace baton
