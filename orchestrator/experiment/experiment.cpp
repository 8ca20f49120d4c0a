#include "baton/orchestrator/experiment/experiment.h"

#include <algorithm>
#include <cmath>

namespace baton {

int64_t Clients::chosen() const {
  const auto able =
      std::ranges::count_if(members, [](const Client& client) { return client.samples[kTraining] > 0; });
  return std::max<int64_t>(1, std::llround(fraction * static_cast<double>(able)));
}

int64_t Clients::most_samples(Source source) const {
  int64_t most = 0;
  for (const Client& client : members) most = std::max(most, client.samples.at(source));
  return most;
}

const Client* Clients::find(std::string_view device) const {
  const auto found = std::ranges::find(members, device, &Client::name);
  return found == members.end() ? nullptr : &*found;
}

const Device& Experiment::device(std::string_view name) const {
  const auto found = std::ranges::find(devices, name, &Device::name);
  BATON_CHECK(found != devices.end());
  return *found;
}

bool Experiment::is_emulated(std::string_view name) const {
  return device(name).emulation != Emulation{} || std::ranges::any_of(faults, [&](const Fault& fault) {
           return fault.action == Fault::Action::slow && fault.device == name;
         });
}

bool Experiment::is_emulated() const {
  return std::ranges::any_of(devices, [&](const Device& known) { return is_emulated(known.name); });
}

Emulation Experiment::link_emulation(const Party& a, const Party& b) const {
  Emulation link;
  for (const Party& party : {a, b}) {
    const Emulation end = party.is_orchestrator() ? Emulation{} : device(party.name()).emulation;
    if (end.bytes_per_s > 0 && (link.bytes_per_s == 0 || end.bytes_per_s < link.bytes_per_s))
      link.bytes_per_s = end.bytes_per_s;
    link.latency_ms += end.latency_ms;
  }
  return link;
}

}  // namespace baton
