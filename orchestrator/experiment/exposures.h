// How often the samples of clients are drawn under DP-SGD. That follows from the clients' sizes, which change
// when a site refreshes its data or is added.
#pragma once

#include "baton/orchestrator/experiment/experiment.h"

namespace baton {

/// Brings the agreement's `client_sizes` up to date.
void note_client_sizes(Experiment& experiment);
/// Before training: throws if the record of draws is behind them, so that new rounds would count with an old
/// size.
void check_draws_of_sizes(const Agreement& agreement);

/// Had each client kept its first size. The noise and the run's length follow from these, and so stay.
std::vector<DifferentialPrivacy::Exposures> first_exposures(const Experiment& experiment);
std::vector<DifferentialPrivacy::Exposures> true_exposures(const Experiment& experiment);

}  // namespace baton
