#include "baton/agent/host/sensor_watch.h"

namespace baton {

SensorWatch::SensorWatch(Sensors first, std::function<Sensors()> read, double interval_ms)
    : read_(std::move(read)),
      interval_ms_(interval_ms),
      latest_(std::move(first)),
      thread_(&SensorWatch::watch, this) {}

SensorWatch::~SensorWatch() {
  {
    const std::scoped_lock lock(mutex_);
    is_stopping_ = true;
  }
  stop_.notify_one();
  thread_.join();
}

Sensors SensorWatch::latest() const {
  const std::scoped_lock lock(mutex_);
  return latest_;
}

void SensorWatch::watch() {
  std::unique_lock lock(mutex_);
  while (true) {
    stop_.wait_for(lock, std::chrono::duration<double, std::milli>(interval_ms_),
                   [this] { return is_stopping_; });
    if (is_stopping_) return;
    lock.unlock();
    Sensors fresh = read_();
    lock.lock();
    latest_ = std::move(fresh);
  }
}

}  // namespace baton
