#include "baton/engine/platform/sensors.h"

#include <algorithm>
#include <cstdlib>
#include <fstream>

namespace baton {
namespace {

std::string word_in(const std::filesystem::path& file) {
  std::string word;
  std::ifstream(file) >> word;
  return word;
}

void read_supply(const std::filesystem::path& supply, Sensors& sensors) {
  // The battery of a mouse or a keyboard says nothing about this machine.
  if (word_in(supply / "scope") == "Device") return;
  // One supply that gives power is enough.
  const auto note_power = [&](bool is_there) {
    double& plugged = sensors["plugged"];
    if (is_there) plugged = 1;
  };
  if (word_in(supply / "type") != "Battery") {
    if (const std::string online = word_in(supply / "online"); !online.empty()) note_power(online != "0");
    return;
  }
  if (const std::string status = word_in(supply / "status"); !status.empty())
    note_power(status == "Charging" || status == "Full");
  if (double percent = 0; std::ifstream(supply / "capacity") >> percent) {
    double& lowest = sensors.try_emplace("battery", 1).first->second;
    lowest = std::clamp(percent / 100, 0.0, lowest);
  }
}

}  // namespace

std::filesystem::path sysfs_root() {
  const char* stated = std::getenv("BATON_SYSFS");
  return stated == nullptr ? "/sys" : stated;
}

Sensors read_sensors(const std::filesystem::path& sysfs) {
  // Zones that are not connected give values far outside this.
  constexpr double kHottest = 150;
  Sensors sensors;
  std::error_code ignored;
  for (const auto& supply : std::filesystem::directory_iterator(sysfs / "class/power_supply", ignored))
    read_supply(supply, sensors);
  for (const auto& zone : std::filesystem::directory_iterator(sysfs / "class/thermal", ignored)) {
    double thousandths = 0;
    if (std::ifstream(zone.path() / "temp") >> thousandths && thousandths > 0 &&
        thousandths < kHottest * 1000)
      sensors["temperature"] = std::max(sensors["temperature"], thousandths / 1000);
  }
  return sensors;
}

}  // namespace baton
