// Queues of work that runs in its order, away from the thread that posts it.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

namespace baton {

class WorkQueue {
 public:
  /// Any thread may call it. The work must not throw.
  void post(std::function<void()> work);
  /// Runs the work on the calling thread, until the queue is closed and empty.
  void serve();
  void close();
  /// Closes it, and drops the work that has not begun.
  void abandon();

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> queued_;
  bool is_closed_ = false;
};

/// A queue with a thread of its own.
class WorkThread {
 public:
  WorkThread() : thread_([this] { queue_.serve(); }) {}
  /// Waits for the work that is running, and drops the rest.
  ~WorkThread() { queue_.abandon(); }
  WorkThread(const WorkThread&) = delete;
  WorkThread& operator=(const WorkThread&) = delete;

  void post(std::function<void()> work) { queue_.post(std::move(work)); }

 private:
  WorkQueue queue_;
  std::jthread thread_;
};

}  // namespace baton
