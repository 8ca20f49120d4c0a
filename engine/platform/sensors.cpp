#include "baton/engine/platform/sensors.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <fstream>

#include "baton/engine/base/error.h"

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

// Zones that are not connected give values far outside this.
constexpr double kHottest = 150;

/// Phones also list limits, currents, voltages and the charge as zones. `lmh-dcvs-00` always reads 75 °C.
bool measures_temperature(const std::string& type) {
  const auto has = [&](const char* word) { return type.find(word) != std::string::npos; };
  return type != "soc" &&
         std::ranges::none_of(std::array{"lmh", "dcvs", "limit", "bcl", "ibat", "vbat", "vph"}, has);
}

}  // namespace

std::filesystem::path sysfs_root() {
  const char* stated = std::getenv("BATON_SYSFS");
  return stated == nullptr ? "/sys" : stated;
}

std::optional<ThermalZone> hottest_zone(const std::filesystem::path& sysfs) {
  std::optional<ThermalZone> hottest;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(sysfs / "class/thermal", ignored)) {
    ThermalZone zone{.type = word_in(entry.path() / "type")};
    if (!measures_temperature(zone.type) || !(std::ifstream(entry.path() / "temp") >> zone.celsius)) continue;
    zone.celsius /= 1000;
    if (zone.celsius > (hottest ? hottest->celsius : 0) && zone.celsius < kHottest) hottest = zone;
  }
  return hottest;
}

Sensors read_sensors(const std::filesystem::path& sysfs) {
  Sensors sensors;
  std::error_code ignored;
  for (const auto& supply : std::filesystem::directory_iterator(sysfs / "class/power_supply", ignored))
    read_supply(supply, sensors);
  if (const std::optional<ThermalZone> zone = hottest_zone(sysfs)) sensors["temperature"] = zone->celsius;
  return sensors;
}

void check_sensor(const std::string& name, double value) {
  const bool is_possible = (name == "battery" && value >= 0 && value <= 1) ||
                           (name == "plugged" && (value == 0 || value == 1)) ||
                           (name == "temperature" && std::abs(value) < kHottest);
  if (!is_possible)
    throw error(Code::value, "no sensor '{}' can have the value {}", name, value)
        .hint("'battery' is from 0 to 1, 'plugged' is 0 or 1, and 'temperature' is in degrees Celsius");
}

}  // namespace baton
