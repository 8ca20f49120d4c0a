// Everything that training has changed by one step, keyed by tensor name and not by stage.
#pragma once

#include "baton/engine/formats/safetensors.h"

namespace baton {

/// The position in the data, the rate and all random numbers follow from the step.
struct Checkpoint {
  int64_t step = 0;
  /// Parameters, statistics and the optimizer's state. Frozen weights come from the experiment.
  TensorMap state;
};

/// A checkpoint's file is safetensors, with the format version, the step and a checksum in its metadata.
Safetensors encode_checkpoint(const Checkpoint& checkpoint);

/// Throws Code::unsupported for a newer format, and Code::data for damage.
Checkpoint decode_checkpoint(Safetensors content);

}  // namespace baton
