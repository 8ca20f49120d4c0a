#include "baton/orchestrator/experiment/experiment.h"

#include <algorithm>

namespace baton {

const Device& Experiment::device(std::string_view name) const {
  const auto found = std::ranges::find(devices, name, &Device::name);
  BATON_CHECK(found != devices.end());
  return *found;
}

bool Experiment::are_owners_local() const {
  return std::ranges::all_of(owned,
                             [&](const OwnedBlock& block) { return host_of(block.device).is_local(); });
}

Names Experiment::model_receivers() const {
  if (clients) return clients->get_final_model ? clients->seats : Names{};
  return !owned.empty() && owned[0].gets_final_model ? Names{owned[0].device} : Names{};
}

const Device& Experiment::host_of(std::string_view owner) const {
  return device(clients && clients->has_workers ? clients->seats[0] : owner);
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
