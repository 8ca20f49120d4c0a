#include "baton/agent/host/power_policy.h"

#include <algorithm>
#include <cmath>
#include "baton/engine/base/error.h"

namespace baton {

PowerPolicy::PowerPolicy(Rules rules, const Sensors& sensors) : rules_(rules) {
  const auto require = [&](bool is_asked, const char* flag, const char* sensor, const char* what) {
    if (!is_asked || sensors.contains(sensor)) return;
    throw error(Code::unsupported, "{} needs {}, which this system does not let the agent read in /sys/class",
                flag, what)
        .hint(fmt::format("leave {} out. On Android, try it from adb shell; an app gives --sensor", flag));
  };
  require(rules.least_percent > 0, "--min-battery", "battery", "a battery's charge");
  require(rules.most_celsius > 0, "--max-temperature", "temperature", "a temperature");
  require(rules.needs_power, "--only-plugged", "plugged", "the state of the power supply");
}

std::optional<std::string> PowerPolicy::pause_until(const Sensors& sensors) {
  constexpr double kMarginPercent = 5;
  constexpr double kMarginCelsius = 5;
  const double resume_percent = std::min(100.0, rules_.least_percent + kMarginPercent);
  const double resume_celsius = rules_.most_celsius - kMarginCelsius;
  // A sensor that fails for a moment changes nothing.
  if (const auto battery = sensors.find("battery"); battery != sensors.end() && rules_.least_percent > 0)
    is_low_ = std::round(100 * battery->second) < (is_low_ ? resume_percent : rules_.least_percent);
  if (const auto heat = sensors.find("temperature"); heat != sensors.end() && rules_.most_celsius > 0)
    is_hot_ = heat->second > (is_hot_ ? resume_celsius : rules_.most_celsius);
  const auto plugged = sensors.find("plugged");
  const bool is_unplugged = plugged != sensors.end() && plugged->second == 0;

  if (is_low_) return fmt::format("the battery has {}%", resume_percent);
  if (is_hot_) return fmt::format("it has cooled to {} °C", resume_celsius);
  if (rules_.needs_power && is_unplugged) return "it is plugged in";
  return std::nullopt;
}

}  // namespace baton
