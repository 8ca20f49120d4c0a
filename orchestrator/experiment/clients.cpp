#include "baton/orchestrator/experiment/clients.h"

#include <algorithm>
#include <cmath>

namespace baton {
namespace {

int64_t count_with_samples(const std::vector<Client>& members) {
  return std::ranges::count_if(members, [](const Client& client) { return client.samples[kTraining] > 0; });
}

}  // namespace

int Clients::server_copies() const {
  if (take_turns()) return 1;
  return static_cast<int>(are_in_lock_step() ? members.size() : seats.size());
}

int64_t Clients::chosen() const {
  return std::max<int64_t>(1, std::llround(fraction * static_cast<double>(count_with_samples(members))));
}

int64_t Clients::count_able(const Names& devices) const {
  int64_t able = 0;
  for (const std::string& device : devices) {
    const std::optional<int> seat = seat_of(device);
    if (seat && has_workers) return count_with_samples(members);
    if (seat && members[*seat].samples[kTraining] > 0) ++able;
  }
  return able;
}

std::optional<int> Clients::seat_of(std::string_view device) const {
  const auto found = std::ranges::find(seats, device);
  return found == seats.end() ? std::nullopt : std::optional(static_cast<int>(found - seats.begin()));
}

}  // namespace baton
