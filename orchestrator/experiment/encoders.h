// Fits a pretrained encoder to the data: its head, and how pictures are prepared for it. All that is settled
// here is written into the experiment, so a run's folder builds the same model without the data.
#pragma once

#include "baton/engine/pretrained/encoder.h"
#include "baton/orchestrator/experiment/experiment.h"

namespace baton {

/// Before any data is read: has picture files resized as the encoder's were, unless the data's transforms
/// size them.
void agree_on_picture_size(Experiment& experiment, const std::filesystem::path& folder);

/// Gives a pretrained encoder of pictures the `transforms` of its preprocessing, unless it has some.
void state_picture_transforms(Experiment& experiment, Setting& model, const std::filesystem::path& folder);

/// Opens the part's encoder with a head for its `outputs`, which by default follow from the data. It sets the
/// classes of the part and of its origin.
PretrainedModel read_encoder(Experiment& experiment, Part& part, Setting& model,
                             const EncoderOutline& outline);

}  // namespace baton
