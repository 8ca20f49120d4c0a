// The simulated clock, and the chance that decides everything in a simulated run. All follows from the seed.
#pragma once

#include <functional>
#include <map>
#include <random>
#include <string>
#include <vector>

namespace baton::test {

class Timeline {
 public:
  /// Faults strike until `calm_ms`. With `is_steady`, every delay is the middle of its range.
  Timeline(uint64_t seed, double calm_ms, bool is_steady);

  double now_ms() const { return now_ms_; }
  void after(double delay_ms, std::function<void()> action);
  /// Moves on to the next action, and runs it.
  void step();

  /// From 0 to `limit`.
  double below(double limit);
  uint64_t random_number() { return random_(); }
  /// Whether the fault strikes now. Some seeds make all faults rarer and some more frequent.
  bool strikes(const char* fault, double chance);

  /// Throws std::runtime_error for a broken promise.
  void require(bool promise, const std::string& what) const;
  void count(const std::string& what, int64_t times = 1) { counts_[what] += times; }
  /// How often each event and kind of fault has occurred.
  const std::map<std::string, int64_t>& counts() const { return counts_; }

  /// Gets a line for each thing that happens, if it is set.
  std::function<void(const std::string&)> listener;
  void say(const std::string& line) const {
    if (listener) listener(line);
  }

 private:
  struct Action {
    double at_ms = 0;
    /// Keeps actions at the same time in their order.
    uint64_t number = 0;
    std::function<void()> run;

    bool operator<(const Action& other) const {
      return std::pair{at_ms, number} > std::pair{other.at_ms, other.number};
    }
  };

  uint64_t seed_;
  double calm_ms_;
  bool is_steady_;
  std::mt19937_64 random_;
  double hazard_;
  std::vector<Action> heap_;
  uint64_t actions_ = 0;
  double now_ms_ = 0;
  std::map<std::string, int64_t> counts_;
};

}  // namespace baton::test
