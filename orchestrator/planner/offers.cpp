#include "baton/orchestrator/planner/offers.h"

#include <algorithm>

namespace baton {

std::vector<Offer> listed_offers(const Experiment& experiment) {
  const bool all_optional = std::ranges::all_of(experiment.devices, &Device::optional);
  std::vector<Offer> offers;
  for (const Device& device : experiment.devices) {
    const bool is_needed = has_stage(experiment.placement, device.name) ||
                           std::ranges::count(experiment.owned, device.name, &OwnedBlock::device) > 0 ||
                           experiment.is_in_group(device.name);
    if (all_optional || !device.optional || is_needed) offers.push_back({device.name, device.memory_bytes});
  }
  return offers;
}

int64_t lower_limit(int64_t a, int64_t b) {
  if (a <= 0) return std::max<int64_t>(b, 0);
  if (b <= 0) return a;
  return std::min(a, b);
}

}  // namespace baton
