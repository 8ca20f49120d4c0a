// Loads batches in the background, within a bounded memory. Used by one thread.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include "baton/engine/samples/dataset.h"

namespace baton {

class Prefetcher {
 public:
  struct Batch {
    /// It must outlive the prefetcher.
    const Dataset* data = nullptr;
    Ints rows;
    Draw draw;

    bool operator==(const Batch&) const = default;
    /// Some of its samples of one field. `loaded` is what take() gave.
    Tensor part(const Field& field, const TensorMap& loaded, int64_t first, int64_t count) const {
      return field.load ? loaded.at(field.name).rows(first, count)
                        : field.gather(std::span(rows).subspan(first, count));
    }
  };

  /// The threads start when there is first something to load.
  explicit Prefetcher(int threads) : most_threads_(threads) {}
  ~Prefetcher();
  Prefetcher(const Prefetcher&) = delete;
  Prefetcher& operator=(const Prefetcher&) = delete;

  /// How many batches of this size to ask for ahead. 0 if the data is all in memory.
  static int64_t depth(const Dataset& data, int64_t batch_size);

  /// Begins to load it, unless it has already. Returns whether take() would not wait.
  bool request(const Batch& batch);
  /// The fields that are not in memory. Throws what loading threw.
  TensorMap take(const Batch& batch);

 private:
  struct Job {
    Batch batch;
    TensorMap tensors;
    size_t bytes = 0;
    size_t claimed = 0;
    size_t done = 0;
    std::exception_ptr failure;
  };

  std::shared_ptr<Job> find_or_add(const Batch& batch);
  /// Loads a few samples, without the lock.
  void work_on(Job& job, std::unique_lock<std::mutex>& lock);
  void serve();

  int most_threads_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::shared_ptr<Job>> jobs_;
  bool stopping_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace baton
