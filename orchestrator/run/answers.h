// A model's first output as people read it: a table with names, and pictures with boxes.
#pragma once

#include "baton/engine/data/reading.h"
#include "baton/orchestrator/experiment/model_card.h"
#include "baton/orchestrator/run/predict.h"

namespace baton {

/// The part of a batch's output that write_answers() needs. For a detector that is only the boxes it found.
Tensor condensed(const ModelCard& card, const Tensor& output);

/// Writes the table and any drawings, and returns the table's rows, the header first.
std::vector<Names> write_answers(const PredictionOptions& options, const ModelCard& card,
                                 const NewSamples& samples, const Tensor& output);

}  // namespace baton
