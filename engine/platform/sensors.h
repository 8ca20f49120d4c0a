// A device's battery and temperature, as Linux shows them.
#pragma once

#include <filesystem>
#include <map>
#include <string>

namespace baton {

/// Those that can be read of "battery", the emptiest one's charge from 0 to 1, and "temperature", the hottest
/// zone's in degrees Celsius.
std::map<std::string, double> read_sensors(const std::filesystem::path& sysfs = "/sys");

}  // namespace baton
