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
      return loaded.contains(field.name) ? loaded.at(field.name).rows(first, count)
                                         : field.gather(std::span(rows).subspan(first, count));
    }
  };

  /// Makes the tensors of a batch's large fields, where a GPU can reach them. With it, a large field is
  /// gathered in the background even if it is in memory.
  using MakeTensor = std::function<Tensor(const TensorType&)>;

  /// The threads start when there is first something to load.
  explicit Prefetcher(int threads) : most_threads_(threads) {}
  ~Prefetcher();
  Prefetcher(const Prefetcher&) = delete;
  Prefetcher& operator=(const Prefetcher&) = delete;

  /// How many batches of this size to ask for ahead. 0 if the data is all in memory.
  static int64_t depth(const Dataset& data, int64_t batch_size);

  /// Begins to load it, unless it has already. Returns whether take() would not wait.
  bool request(const Batch& batch, const MakeTensor& make = {});
  /// The fields that it loads or gathers. Throws what loading threw.
  TensorMap take(const Batch& batch, const MakeTensor& make = {});
  void allow_threads(int threads) { most_threads_ = threads; }

 private:
  struct Job {
    Batch batch;
    TensorMap tensors;
    size_t bytes = 0;
    size_t claimed = 0;
    size_t done = 0;
    std::exception_ptr failure;
  };

  std::shared_ptr<Job> find_or_add(const Batch& batch, const MakeTensor& make);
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
