// Reads the device's sensors on a thread of its own. A phone has dozens, and some take long to answer, which
// must not delay a heartbeat.
#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

#include "baton/engine/platform/sensors.h"

namespace baton {

class SensorWatch {
 public:
  /// `first` stands until `read` has been called, which happens once in each interval.
  SensorWatch(Sensors first, std::function<Sensors()> read, double interval_ms);
  /// Waits for a reading that is under way.
  ~SensorWatch();
  SensorWatch(const SensorWatch&) = delete;
  SensorWatch& operator=(const SensorWatch&) = delete;

  /// Never waits for a sensor.
  Sensors latest() const;

 private:
  void watch();

  std::function<Sensors()> read_;
  double interval_ms_;
  mutable std::mutex mutex_;
  std::condition_variable stop_;
  bool is_stopping_ = false;
  Sensors latest_;
  std::thread thread_;
};

}  // namespace baton
