// How a caller cancels one of this folder's calls.
#pragma once

#include <atomic>
#include <exception>

namespace baton {

/// Thrown by a call that was cancelled and has no outcome to return.
struct Cancelled : std::exception {
  const char* what() const noexcept override { return "it was cancelled"; }
};

/// Unlike std::stop_source it counts, because the first request to a run saves a checkpoint and the second
/// does not wait for one.
class StopSource {
 public:
  /// Any thread may call it, and so may a signal handler.
  void request() { ++requests_; }
  int requests() const { return requests_; }

  void throw_if_requested() const {
    if (requests_ > 0) throw Cancelled();
  }

 private:
  std::atomic<int> requests_ = 0;
};

}  // namespace baton
