// A device's battery, power supply and temperature, as Linux shows them.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

namespace baton {

/// Those that can be read of "battery", the emptiest one's charge from 0 to 1, "plugged", which is 0 or 1,
/// and "temperature", the hottest zone's in degrees Celsius.
using Sensors = std::map<std::string, double>;

/// /sys, or what BATON_SYSFS names.
std::filesystem::path sysfs_root();
Sensors read_sensors(const std::filesystem::path& sysfs = sysfs_root());
/// Throws unless a sensor has that name, and could have that value.
void check_sensor(const std::string& name, double value);

struct ThermalZone {
  std::string type;
  double celsius = 0;
};
/// Among those that measure a temperature.
std::optional<ThermalZone> hottest_zone(const std::filesystem::path& sysfs = sysfs_root());

}  // namespace baton
