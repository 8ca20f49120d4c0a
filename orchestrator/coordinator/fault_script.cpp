#include "baton/orchestrator/coordinator/fault_script.h"

#include <algorithm>
#include <span>

namespace baton {

FaultScript::FaultScript(const Experiment& experiment, int64_t start_step, Membership& membership,
                         Outbox& outbox)
    : experiment_(experiment),
      membership_(membership),
      outbox_(outbox),
      next_(std::ranges::upper_bound(experiment.faults, start_step, {}, &Fault::step) -
            experiment.faults.begin()) {}

int64_t FaultScript::last_step_before_fault() const {
  return next_ < experiment_.faults.size() ? experiment_.faults[next_].step : INT64_MAX;
}

void FaultScript::inflict(const Fault& fault) {
  if (fault.action == Fault::Action::start) membership_.forget_exit(fault.device);
  outbox_.add(fault);
}

void FaultScript::strike_through(int64_t step) {
  while (last_step_before_fault() <= step) {
    const Fault& fault = experiment_.faults[next_++];
    if (fault.action == Fault::Action::slow) {
      emulate(fault.device);
    } else {
      inflict(fault);
    }
  }
}

std::vector<Fault> FaultScript::revivals(const std::string& device) const {
  std::vector<Fault> found;
  for (const Fault& fault : std::span(experiment_.faults).subspan(next_)) {
    const bool revives = fault.action == Fault::Action::start || fault.action == Fault::Action::thaw;
    if (revives && fault.device == device) found.push_back(fault);
  }
  return found;
}

void FaultScript::revive(const std::string& device) {
  for (const Fault& fault : revivals(device)) inflict(fault);
}

void FaultScript::emulate(const std::string& device) {
  if (!experiment_.is_emulated(device)) return;
  // Each `slow` replaces the one before.
  double factor = 1;
  for (const Fault& fault : std::span(experiment_.faults).first(next_)) {
    if (fault.action == Fault::Action::slow && fault.device == device) factor = fault.by;
  }
  Emulation emulation = experiment_.device(device).emulation;
  emulation.slowdown *= factor;
  membership_.send(device, emulation);
}

}  // namespace baton
