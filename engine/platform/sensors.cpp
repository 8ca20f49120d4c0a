#include "baton/engine/platform/sensors.h"

#include <algorithm>
#include <fstream>

namespace baton {

std::map<std::string, double> read_sensors(const std::filesystem::path& sysfs) {
  // Zones that are not connected give values far outside this.
  constexpr double kHottest = 150;
  std::map<std::string, double> sensors;
  std::error_code ignored;
  for (const auto& supply : std::filesystem::directory_iterator(sysfs / "class/power_supply", ignored)) {
    std::string type;
    std::string scope;
    double percent = 0;
    std::ifstream(supply.path() / "scope") >> scope;
    // The scope "Device" is a mouse or the like.
    if (!(std::ifstream(supply.path() / "type") >> type) || type != "Battery" || scope == "Device" ||
        !(std::ifstream(supply.path() / "capacity") >> percent))
      continue;
    double& lowest = sensors.try_emplace("battery", 1).first->second;
    lowest = std::clamp(percent / 100, 0.0, lowest);
  }
  for (const auto& zone : std::filesystem::directory_iterator(sysfs / "class/thermal", ignored)) {
    double thousandths = 0;
    if (std::ifstream(zone.path() / "temp") >> thousandths && thousandths > 0 &&
        thousandths < kHottest * 1000)
      sensors["temperature"] = std::max(sensors["temperature"], thousandths / 1000);
  }
  return sensors;
}

}  // namespace baton
