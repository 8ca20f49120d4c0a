#include "baton/engine/data/prefetcher.h"

#include <algorithm>

#include "baton/engine/memory/recycling.h"

namespace baton {
namespace {

constexpr size_t kAheadBytes = 32 << 20;
constexpr size_t kMostJobs = 256;

size_t loaded_bytes(const Dataset& data, int64_t samples) {
  size_t bytes = 0;
  for (const Field& field : data.fields) bytes += field.load ? field.batch_type(samples).bytes() : 0;
  return bytes;
}

bool is_made(const Field& field, const Prefetcher::Batch& batch, const Prefetcher::MakeTensor& make) {
  // A smaller one crosses a bus in microseconds anyway.
  constexpr size_t kLeastBytes = 256 << 10;
  return make && field.is_here() && field.batch_type(std::ssize(batch.rows)).bytes() > kLeastBytes;
}

bool has_work(const Prefetcher::Batch& batch, const Prefetcher::MakeTensor& make) {
  return loaded_bytes(*batch.data, 1) > 0 || std::ranges::any_of(batch.data->fields, [&](const Field& field) {
           return is_made(field, batch, make);
         });
}

/// Few, so that the threads share a batch. But small samples are fetched in larger numbers.
size_t samples_at_once(const Dataset& data) {
  constexpr size_t kFew = 4;
  constexpr size_t kFetchedBytes = 1 << 20;
  return data.fields[0].fetch_rows ? std::max(kFew, kFetchedBytes / loaded_bytes(data, 1)) : kFew;
}

}  // namespace

Prefetcher::~Prefetcher() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

int64_t Prefetcher::depth(const Dataset& data, int64_t batch_size) {
  const size_t bytes = loaded_bytes(data, std::min(batch_size, data.samples()));
  return bytes == 0 ? 0 : static_cast<int64_t>(std::clamp<size_t>(kAheadBytes / bytes, 1, 8));
}

std::shared_ptr<Prefetcher::Job> Prefetcher::find_or_add(const Batch& batch, const MakeTensor& make) {
  size_t bytes = 0;
  for (const auto& known : jobs_) {
    if (known->batch == batch) return known;
    bytes += known->bytes;
  }
  // The oldest are those that a recovery or an absent client has left behind.
  for (; jobs_.size() > kMostJobs || (jobs_.size() > 2 && bytes > 2 * kAheadBytes); jobs_.pop_front())
    bytes -= jobs_.front()->bytes;
  auto job = std::make_shared<Job>(Job{batch});
  for (const Field& field : batch.data->fields) {
    if (!field.load && !is_made(field, batch, make)) continue;
    const TensorType type = field.batch_type(std::ssize(batch.rows));
    job->tensors[field.name] = is_made(field, batch, make) ? make(type) : recycled_tensor(type);
    job->bytes += type.bytes();
  }
  jobs_.push_back(job);
  while (std::ssize(threads_) < most_threads_) threads_.emplace_back([this] { serve(); });
  changed_.notify_all();
  return job;
}

bool Prefetcher::request(const Batch& batch, const MakeTensor& make) {
  if (!has_work(batch, make)) return true;
  const std::scoped_lock lock(mutex_);
  return find_or_add(batch, make)->done == batch.rows.size();
}

TensorMap Prefetcher::take(const Batch& batch, const MakeTensor& make) {
  if (!has_work(batch, make)) return {};
  std::unique_lock lock(mutex_);
  const std::shared_ptr<Job> job = find_or_add(batch, make);
  while (job->claimed < batch.rows.size()) work_on(*job, lock);
  changed_.wait(lock, [&] { return job->done == batch.rows.size(); });
  std::erase(jobs_, job);
  if (job->failure) std::rethrow_exception(job->failure);
  return job->tensors;
}

void Prefetcher::work_on(Job& job, std::unique_lock<std::mutex>& lock) {
  const Dataset& data = *job.batch.data;
  const size_t begin = job.claimed;
  const size_t end = job.claimed = std::min(begin + samples_at_once(data), job.batch.rows.size());
  lock.unlock();
  std::exception_ptr failure;
  try {
    if (const auto& fetch_rows = data.fields[0].fetch_rows)
      fetch_rows(std::span(job.batch.rows).subspan(begin, end - begin), job.batch.draw);
    for (size_t at = begin; at < end; ++at) {
      for (const auto& [name, tensor] : job.tensors)
        data.find(name)->read(job.batch.rows[at], job.batch.draw, tensor.rows(static_cast<int64_t>(at), 1));
    }
  } catch (...) {
    failure = std::current_exception();
  }
  lock.lock();
  if (failure) job.failure = failure;
  job.done += end - begin;
  if (job.done == job.batch.rows.size()) changed_.notify_all();
}

void Prefetcher::serve() {
  std::unique_lock lock(mutex_);
  while (!stopping_) {
    const auto open =
        std::ranges::find_if(jobs_, [](const auto& job) { return job->claimed < job->batch.rows.size(); });
    // The copy keeps alive a job that is dropped meanwhile.
    open == jobs_.end() ? changed_.wait(lock) : work_on(*std::shared_ptr(*open), lock);
  }
}

}  // namespace baton
