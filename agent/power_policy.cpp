#include "baton/agent/power_policy.h"

#include <algorithm>
#include <cmath>
#include "baton/engine/base/error.h"

namespace baton {

PowerPolicy::PowerPolicy(Rules rules, const Sensors& sensors) : rules_(rules) {
  const auto require = [&](bool is_asked, const char* flag, const char* sensor, const char* what) {
    if (!is_asked || sensors.contains(sensor)) return;
    throw error(Code::unsupported, "{} needs {}, which this system does not let the agent read in /sys/class",
                flag, what)
        .hint(fmt::format("leave {} out. On Android, try it from adb shell", flag));
  };
  require(rules.least_percent > 0, "--min-battery", "battery", "a battery's charge");
  require(rules.most_celsius > 0, "--max-temperature", "temperature", "a temperature");
  require(rules.needs_power, "--only-plugged", "plugged", "the state of the power supply");
}

std::optional<std::string> PowerPolicy::pause_until(const Sensors& sensors) {
  constexpr double kMarginPercent = 5;
  constexpr double kMarginCelsius = 5;
  // A sensor that fails for a moment changes nothing.
  if (const auto battery = sensors.find("battery"); battery != sensors.end() && rules_.least_percent > 0)
    is_low_ = std::round(100 * battery->second) <
              std::min(100.0, rules_.least_percent + (is_low_ ? kMarginPercent : 0));
  if (const auto heat = sensors.find("temperature"); heat != sensors.end() && rules_.most_celsius > 0)
    is_hot_ = heat->second > rules_.most_celsius - (is_hot_ ? kMarginCelsius : 0);
  if (is_low_)
    return fmt::format("the battery has {}%", std::min(100.0, rules_.least_percent + kMarginPercent));
  if (is_hot_) return fmt::format("it has cooled to {} °C", rules_.most_celsius - kMarginCelsius);
  if (const auto power = sensors.find("plugged");
      rules_.needs_power && power != sensors.end() && power->second == 0)
    return "it is plugged in";
  return std::nullopt;
}

}  // namespace baton
