// Prints lines on a thread of its own. Writing to a paused terminal or a full pipe blocks, which must not
// delay a heartbeat.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <string>
#include <thread>

namespace baton {

class LinePrinter {
 public:
  /// If more lines than this wait, the oldest are dropped.
  static constexpr size_t kMostWaiting = 1000;

  explicit LinePrinter(std::function<void(const std::string&)> write);
  /// Waits until all lines are written.
  ~LinePrinter();
  LinePrinter(const LinePrinter&) = delete;
  LinePrinter& operator=(const LinePrinter&) = delete;

  /// Never waits for the writing.
  void print(std::string line);

 private:
  void serve();

  std::function<void(const std::string&)> write_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::string> waiting_;
  bool is_stopping_ = false;
  std::thread thread_;
};

}  // namespace baton
