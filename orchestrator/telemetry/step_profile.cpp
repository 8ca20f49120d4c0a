#include "baton/orchestrator/telemetry/step_profile.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include "baton/engine/base/units.h"
#include "baton/engine/formats/file.h"
#include "baton/orchestrator/telemetry/run_log.h"
#include "baton/orchestrator/telemetry/table.h"

namespace baton {

void StepProfile::take(const WorkReport& report) {
  if (!first_step_) first_step_ = report.step + kWarmUpSteps;
  if (report.step < *first_step_) return;
  last_step_ = std::max(last_step_, report.step);
  for (const auto& [device, work] : report.devices) {
    for (const auto& [activity, seconds] : work.seconds) seconds_[device][activity] += seconds;
  }
}

void StepProfile::finish(const RunStatus& status, const std::filesystem::path& file) const {
  const std::optional<double> step_s = status.step_s();
  if (!step_s || !first_step_ || seconds_.empty())
    return fmt::print("A profile needs more than {} steps\n", kWarmUpSteps);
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
    activities["waiting"] = std::max(0.0, waiting_s);
    const double sending_s = status.devices.at(device).usage.sending_s / (steps + kWarmUpSteps);
    entry["activities_s"] = activities;
    entry["sending_s"] = sending_s;
    std::vector<std::pair<std::string, double>> longest(activities.begin(), activities.end());
    std::ranges::sort(longest, std::greater{}, &std::pair<std::string, double>::second);
    longest.emplace_back("sending, on other threads", sending_s);
    std::vector<Names> rows = {{"", "ms a step", "share"}};
    for (const auto& [activity, seconds] : longest)
      rows.push_back(
          {activity, fmt::format("{:.3f}", seconds * 1000), fmt::format("{:.1f}%", 100 * seconds / *step_s)});
    fmt::print("\nOn '{}', in a step of {}:\n", device, format_seconds(*step_s));
    print_table("lrr", rows);
  }
  write_text_file(file, dump(json, 2) + "\n");
}

}  // namespace baton
