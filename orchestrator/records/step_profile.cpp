#include "baton/orchestrator/records/step_profile.h"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace baton {

void StepProfile::take(const WorkReport& report) {
  if (!first_step_) first_step_ = report.step + kWarmUpSteps;
  if (report.step < *first_step_) return;
  last_step_ = std::max(last_step_, report.step);
  for (const auto& [device, work] : report.devices) {
    for (const auto& [activity, seconds] : work.seconds) seconds_[device][activity] += seconds;
    for (const auto& [activity, count] : work.operations) operations_[device][activity] += count;
    for (const auto& [activity, count] : work.bytes) bytes_[device][activity] += count;
  }
}

Json StepProfile::to_json(const RunStatus& status) const {
  const std::optional<double> step_s = status.step_s();
  if (!step_s || !first_step_ || seconds_.empty()) return nullptr;
  const auto steps = static_cast<double>(last_step_ - *first_step_ + 1);
  Json json = {{"version", 1}, {"step_s", *step_s}};
  for (const auto& [device, kernels] : seconds_) {
    Json& entry = json["devices"][device];
    std::map<std::string, double> activities;
    double waiting_s = *step_s;
    for (const auto& [kernel, seconds] : kernels) {
      entry["kernels_s"][kernel] = seconds / steps;
      activities[kernel.substr(0, kernel.find(' '))] += seconds / steps;
      waiting_s -= seconds / steps;
    }
    for (const auto& [key, counts] :
         {std::pair{"kernels_operations", &operations_}, {"kernels_bytes", &bytes_}}) {
      if (!counts->contains(device)) continue;
      for (const auto& [kernel, count] : counts->at(device)) entry[key][kernel] = count / steps;
    }
    activities["waiting"] = std::max(0.0, waiting_s);
    const double sending_s = status.devices.at(device).usage.sending_s / (steps + kWarmUpSteps);
    entry["activities_s"] = activities;
    entry["sending_s"] = sending_s;
  }
  return json;
}

}  // namespace baton
