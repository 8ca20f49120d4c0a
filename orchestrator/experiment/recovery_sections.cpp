// The `recovery` and `faults` sections.
#include <algorithm>
#include "baton/orchestrator/experiment/sections.h"

namespace baton {
namespace {

int64_t read_timeout(const Setting& setting) {
  constexpr int64_t kShortestMs = 100;
  if (setting.duration_ms() >= kShortestMs) return setting.duration_ms();
  throw setting.fault(Code::value, "'{}' must be at least {}ms, but is {}", setting.key(), kShortestMs,
                      setting.text());
}

}  // namespace

void read_recovery(Experiment& experiment) {
  constexpr int64_t kUsualWaitMs = 600'000;
  Setting& setting = experiment.document.get("recovery", Setting::map());
  setting.allow({"heartbeat_timeout", "progress_timeout", "wait", "checkpoint_every"});
  Recovery& recovery = experiment.recovery;
  recovery.heartbeat_timeout_ms = read_timeout(setting.get("heartbeat_timeout", "5s"));
  for (const Device& device : experiment.devices) {
    if (4 * device.emulation.latency_ms <= static_cast<double>(recovery.heartbeat_timeout_ms)) continue;
    throw error(Code::value, "with a latency of {} ms, device '{}' would seem lost",
                device.emulation.latency_ms, device.name)
        .at(device.where)
        .hint("set recovery.heartbeat_timeout to at least four times that");
  }
  recovery.progress_timeout_ms = read_timeout(setting.get("progress_timeout", "60s"));
  const Setting* wait = setting.find("wait");
  recovery.wait_is_stated = wait != nullptr;
  recovery.wait_ms = wait == nullptr ? kUsualWaitMs : wait->duration_ms();
  const Setting& every = setting.get("checkpoint_every", "auto");
  try {
    if (every.text() != "auto") recovery.checkpoint_every = every.integer();
  } catch (const Error& failure) {
    throw Error(failure.code(), failure.what()).at(every.where()).hint("write 'auto', or a number of steps");
  }
}

void read_faults(Experiment& experiment) {
  const Names actions = {"kill", "start", "freeze", "thaw", "slow"};
  Setting* faults = experiment.document.find("faults");
  if (faults == nullptr) return;
  for (Setting& entry : faults->items()) {
    entry.allow({"at_step", "kill", "start", "freeze", "thaw", "slow", "by"});
    const bool slows = entry.find("slow") != nullptr;
    const double by = slows ? entry.at("by").number(kSlowdowns) : 1;
    const int64_t step = entry.at("at_step").integer();
    const auto action =
        std::ranges::find_if(actions, [&](const std::string& name) { return entry.find(name) != nullptr; });
    if (action == actions.end() || entry.entries().size() != (slows ? 3 : 2))
      throw entry.fault(Code::key, "a fault needs 'at_step' and one of {}", quoted_list(actions));
    const Setting& device = entry.at(*action);
    check_device_name(experiment, device);
    if (!slows && !experiment.device(device.text()).is_local())
      throw device.fault(
          Code::placement,
          "Baton can {} only agents that it starts here, but '{}' joins by hand or is launched elsewhere",
          *action, device.text());
    if (step > experiment.steps() - (experiment.clients ? 0 : 1))
      experiment.warnings.push_back(
          {entry.where(),
           fmt::format("this fault comes too late to matter: the run has {} steps", experiment.steps())});
    experiment.faults.push_back({.step = step,
                                 .action = static_cast<Fault::Action>(action - actions.begin()),
                                 .device = device.text(),
                                 .by = by});
  }
  std::ranges::stable_sort(experiment.faults, {}, &Fault::step);
}

}  // namespace baton
