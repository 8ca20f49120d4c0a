// Counts an engine's signs of progress. Heartbeats carry the count, and the orchestrator takes an engine that
// is busy while it stands still for one that is stuck.
#pragma once

#include <atomic>
#include <cstdint>
#include <ctime>
#include <list>
#include <mutex>

namespace baton {

/// Any thread may use it.
class WorkCounter {
  struct Reader {
    clockid_t clock{};
    int64_t seen_ns = 0;
  };

 public:
  /// For each job and kernel.
  void tick();

  /// Reading data has no kernels to count, and much of it happens inside libraries that report no progress.
  /// So while one of these lives, any processor time that its thread uses counts as work. A read that hangs
  /// uses none, and still looks stuck.
  class Reading {
   public:
    explicit Reading(WorkCounter& counter);
    ~Reading();
    Reading(const Reading&) = delete;
    Reading& operator=(const Reading&) = delete;

   private:
    WorkCounter& counter_;
    std::list<Reader>::iterator reader_;
  };

  /// Higher than at the last call if anything was done since. By how much means nothing.
  int64_t count() const;

 private:
  mutable std::atomic<int64_t> count_ = 0;
  mutable std::mutex mutex_;
  mutable std::list<Reader> readers_;
};

}  // namespace baton
