#include "simulation/timeline.h"

#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>

namespace baton::test {

Timeline::Timeline(uint64_t seed, double calm_ms, bool is_steady)
    : seed_(seed), calm_ms_(calm_ms), is_steady_(is_steady), random_(seed), hazard_(0.1 + below(1.9)) {}

void Timeline::after(double delay_ms, std::function<void()> action) {
  heap_.push_back({now_ms_ + delay_ms, actions_++, std::move(action)});
  std::push_heap(heap_.begin(), heap_.end());
}

void Timeline::step() {
  std::pop_heap(heap_.begin(), heap_.end());
  const Action action = std::move(heap_.back());
  heap_.pop_back();
  now_ms_ = action.at_ms;
  action.run();
}

double Timeline::below(double limit) {
  if (is_steady_) return limit / 2;
  return static_cast<double>(random_() >> 11U) * 0x1p-53 * limit;
}

bool Timeline::strikes(const char* fault, double chance) {
  if (now_ms_ >= calm_ms_ || below(1) >= chance * hazard_) return false;
  count(fault);
  say(fmt::format("fault: {}", fault));
  return true;
}

void Timeline::require(bool promise, const std::string& what) const {
  if (!promise) throw std::runtime_error(fmt::format("seed {}, at {:.1f} ms: {}", seed_, now_ms_, what));
}

}  // namespace baton::test
