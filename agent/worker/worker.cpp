#include "baton/agent/worker/worker.h"

#include <algorithm>

#include "baton/engine/base/checksum.h"
#include "baton/engine/platform/system.h"
#include "baton/protocol/contracts/footprint.h"

namespace baton {

Worker::Worker(DeviceLimits limits)
    : limits_(std::move(limits)),
      data_(limits_, work_),
      shares_(limits_.shares),
      times_(limits_.times),
      backends_(limits_.backend, limits_.gpu) {}

JobResult Worker::execute(Job job) {
  work_.tick();
  try {
    return dispatch(job);
  } catch (const Error& failure) {
    const bool is_gpu_lost = failure.code() == Code::lost;
    if (is_gpu_lost) {
      backends_.give_up_gpu(failure.what());
      stages_.reset();
      backend_.reset();
    }
    return Failure{
        .code = failure.code(), .message = failure.what(), .is_final = is_gpu_lost && backends_.needs_gpu()};
  } catch (const std::exception& failure) {
    return Failure{.code = Code::internal, .message = failure.what()};
  }
}

JobResult Worker::dispatch(Job& job) {
  return std::visit(
      [this](auto& known) -> JobResult {
        // The jobs that only compute are the stages' own.
        if constexpr (requires(LoadedStages loaded) { loaded.run(known); }) {
          return this->stages().run(known);
        } else {
          return this->run(known);
        }
      },
      job);
}

LoadedStages& Worker::stages() {
  BATON_CHECK(stages_.has_value());
  return *stages_;
}

int Worker::threads_within(int asked) const {
  const int limit = lower_limit(limits_.threads, asked);
  return limit > 0 ? limit : available_cores();
}

Description Worker::run(const Describe& request) { return data_.describe(request); }

Profile Worker::run(const Probe& probe) {
  constexpr int64_t kMostBytes = 128 << 20;
  constexpr int64_t kLeastBytes = 2 << 20;
  // Timing all kernels needs the memory that the stages of an earlier plan still hold.
  if (!probe.kernels.nodes.empty()) stages_.reset();
  const int threads = threads_within(probe.resources.threads);
  const std::unique_ptr<Backend> backend = backends_.make(probe.resources.backend, threads);
  const int64_t host_room =
      (lower_limit(limits_.usable_bytes(), probe.resources.memory_bytes) - kAgentBytes) / 2;
  const int64_t room = backend->memory() == nullptr ? host_room : backend->memory()->free_bytes() / 4;
  Profile profile = times_.measure(probe, *backend, threads, std::clamp(room, kLeastBytes, kMostBytes),
                                   [this] { work_.tick(); });
  return_free_memory();
  return profile;
}

Verified Worker::run(const VerifyJob& job) {
  Verified verified;
  for (const Candidate& candidate : job.candidates) {
    if (verified.weights.contains(candidate.name)) continue;
    if (Checksum().add(candidate.value).value() == candidate.checksum)
      verified.weights[candidate.name] = candidate.value;
    work_.tick();
  }
  return verified;
}

Unloaded Worker::run(const UnloadJob& /*job*/) {
  stages_.reset();
  return_free_memory();
  return {};
}

LoadedStages::Options Worker::options_for(const Plan& plan) const {
  // A GPU may have more memory than its machine.
  const int64_t own_limit = backend_->memory() == nullptr ? limits_.usable_bytes() : limits_.memory_bytes;
  // Noise that came again in another run with the same token could be subtracted.
  const std::string& lineage = plan.start.lineage;
  const uint64_t of_this_run = lineage.empty() ? 0 : Checksum().add(lineage).value();
  return {.limit_bytes = lower_limit(own_limit, plan.resources.memory_bytes),
          .secret = limits_.secret ^ of_this_run};
}

Ready Worker::run(LoadJob& job) {
  const Plan& plan = job.plan;
  stages_.reset();
  if (limits_.memory_bytes > 0 || plan.resources.memory_bytes > 0) return_large_blocks_at_once();
  {
    const WorkCounter::Reading reading(work_);
    data_.adopt(plan);
    shares_.adopt(plan, job.run, job.weights);
  }
  const int threads = threads_within(plan.resources.threads);
  // The old back end goes first, so that two never hold threads and memory at once.
  backend_.reset();
  backend_ = backends_.make(plan.resources.backend, threads);
  // The weights move once, so that stages and copies share those that they do not change.
  for (auto& entry : job.weights) {
    if (entry.second.dtype() == DType::f32) entry.second = entry.second.moved_to(backend_->memory());
  }
  stages_.emplace(job, options_for(plan), *backend_, work_);
  return {.backend = std::string(backend_->name()),
          .threads = threads,
          .planned_bytes = stages_->planned_bytes(),
          .processor = backend_->processor()};
}

TaskDone Worker::run(const FeedJob& job) {
  OwnedData::Batch batch = data_.feed(job.order);
  return {.sends = std::move(batch.tensors), .metrics = std::move(batch.counts)};
}

Saved Worker::run(const SaveJob& job) {
  Saved saved{.step = job.step, .weights = stages().snapshot()};
  shares_.take(job.step, job.retained_step, saved.weights);
  return saved;
}

}  // namespace baton
