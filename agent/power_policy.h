// When a device's owner wants it to rest.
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

  /// Nothing if it may work, or else what it must wait for. After a pause it asks for a margin, so that it
  /// does not come and go.
  std::optional<std::string> pause_until(const Sensors& sensors);

 private:
  Rules rules_;
  bool is_low_ = false;
  bool is_hot_ = false;
};

}  // namespace baton
