// The orchestrator's part in a private set intersection: it takes each party the others' blinded ids, and at
// the end compares what all have blinded. See protocol/privacy/blinding.h.
#pragma once

#include "baton/orchestrator/experiment/experiment.h"

namespace baton {

std::string points_of_others(const Descriptions& descriptions, const std::string& party);
/// `points` are as many as points_of_others() gives.
void replace_points_of_others(Descriptions& descriptions, const std::string& party, std::string_view points);
/// Once all have blinded all: makes the ids, and drops the points.
void turn_points_into_ids(Descriptions& descriptions);

}  // namespace baton
