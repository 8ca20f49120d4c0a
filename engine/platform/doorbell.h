// Wakes a thread that sleeps in poll(), from another thread or from a signal handler.
#pragma once

#include <array>

namespace baton {

class Doorbell {
 public:
  Doorbell();
  ~Doorbell();
  Doorbell(const Doorbell&) = delete;
  Doorbell& operator=(const Doorbell&) = delete;

  /// Readable after ring(), until answer().
  int descriptor() const { return pipe_[0]; }
  void ring() const;
  /// Whether it rang since the last call.
  bool answer() const;
  /// The same, after waiting for up to `timeout_ms`.
  bool wait(double timeout_ms) const;

 private:
  std::array<int, 2> pipe_{};
};

/// The exit status of a program that SIGINT or SIGTERM has stopped.
inline constexpr int kInterruptedStatus = 130;

/// Rings when the process gets SIGINT or SIGTERM, which then no longer end it. A closed pipe, or a limit on
/// file sizes, then makes a write fail and ends nothing.
const Doorbell& stop_signals();
/// The same, with a handler of the caller's own in place of the bell.
void handle_stop_signals(void (*handler)(int));

}  // namespace baton
