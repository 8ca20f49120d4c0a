// Decides when a device pauses, by its owner's rules for the battery, the temperature and the power supply.
#pragma once

#include <optional>
#include "baton/engine/platform/sensors.h"

namespace baton {

class PowerPolicy {
 public:
  /// 0 is no rule.
  struct Rules {
    double least_percent = 0;
    double most_celsius = 0;
    bool needs_power = false;
  };

  /// Throws if a rule needs a sensor that cannot be read.
  PowerPolicy(Rules rules, const Sensors& sensors);

  /// Nothing if the device may work, or else what it must wait for. A pause ends only once the value has
  /// recovered by a margin (hysteresis), so that the device does not keep coming and going.
  std::optional<std::string> pause_until(const Sensors& sensors);

 private:
  Rules rules_;
  bool is_low_ = false;
  bool is_hot_ = false;
};

}  // namespace baton
