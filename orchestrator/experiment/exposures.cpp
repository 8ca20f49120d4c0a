#include "baton/orchestrator/experiment/exposures.h"

#include <algorithm>

namespace baton {
namespace {

using Exposure = DifferentialPrivacy::Exposure;
using Exposures = DifferentialPrivacy::Exposures;

/// The samples of a small client are drawn more often, and those of a large one in more steps.
Exposure exposure_of(const Experiment& experiment, const ClientSize& size) {
  if (size.samples == 0) return {.draws = 0, .after = size.after_draws};
  const Batching& batching = experiment.phases[0].training.batching;
  const Batching own{size.samples, batching.batch_size};
  const int64_t steps = experiment.clients->round_steps(batching);
  const int64_t share = ceil_div(steps * own.steps_per_epoch(), batching.steps_per_epoch());
  // A round that is no whole number of epochs may catch one batch more. In whole epochs, a site that has
  // grown takes several batches in one step.
  const int64_t draws = experiment.clients->average_every > 0
                            ? std::min(steps, share + (steps % batching.steps_per_epoch() == 0 ? 0 : 1))
                            : share;
  return {static_cast<double>(own.size_of(1)) / static_cast<double>(own.samples), draws, size.after_draws};
}

/// Clients with nearly as many steps count as the worst of both, so that a thousand do not each need the
/// accountant.
std::vector<Exposures> worst_of(const std::vector<Exposure>& steady) {
  std::map<int64_t, Exposure> by_size;
  for (const Exposure& own : steady) {
    if (own.draws == 0) continue;
    int64_t size = 1;
    while (size < own.draws) size += (size / 5) + 1;
    Exposure& worst = by_size.try_emplace(size, own).first->second;
    worst = {std::max(worst.chance, own.chance), std::max(worst.draws, own.draws)};
  }
  std::vector<Exposures> all;
  for (const auto& entry : by_size) all.push_back({entry.second});
  return all;
}

}  // namespace

void note_client_sizes(Experiment& experiment) {
  Agreement& agreement = experiment.agreement;
  const bool has_begun = !agreement.client_sizes.empty();
  for (const Client& client : experiment.clients->members) {
    std::vector<ClientSize>& sizes = agreement.client_sizes[client.name];
    if (sizes.empty()) sizes.push_back({.samples = has_begun ? 0 : client.samples[kTraining]});
    if (client.is_described && sizes.back().samples != client.samples[kTraining])
      sizes.push_back({client.samples[kTraining], std::max(agreement.draws, sizes.back().after_draws)});
  }
}

void check_draws_of_sizes(const Agreement& agreement) {
  for (const auto& [name, sizes] : agreement.client_sizes) {
    if (sizes.back().after_draws > agreement.draws)
      throw error(Code::data, "the run's identity/draws is missing, or older than the new data of '{}'", name)
          .hint("without it nobody knows the spent privacy budget; restore it, or begin a new run");
  }
}

std::vector<Exposures> first_exposures(const Experiment& experiment) {
  std::vector<Exposure> steady;
  for (const auto& [name, sizes] : experiment.agreement.client_sizes)
    steady.push_back(exposure_of(experiment, sizes[0]));
  return worst_of(steady);
}

std::vector<Exposures> true_exposures(const Experiment& experiment) {
  std::vector<Exposure> steady;
  std::vector<Exposures> all;
  for (const auto& [name, sizes] : experiment.agreement.client_sizes) {
    Exposures own;
    for (const ClientSize& size : sizes) own.push_back(exposure_of(experiment, size));
    if (own.size() == 1) {
      steady.push_back(own[0]);
    } else {
      all.push_back(own);
    }
  }
  std::ranges::move(worst_of(steady), std::back_inserter(all));
  return all;
}

}  // namespace baton
