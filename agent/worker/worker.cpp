#include "baton/agent/worker/worker.h"

#include <algorithm>

#include "baton/agent/worker/tell.h"
#include "baton/engine/base/checksum.h"
#include "baton/engine/platform/system.h"
#include "baton/protocol/contracts/footprint.h"
#include "baton/protocol/messages/pieces.h"

namespace baton {

Worker::Worker(DeviceLimits limits)
    : limits_(std::move(limits)),
      consent_(limits_),
      data_(limits_, consent_, work_),
      shares_(limits_.shares),
      times_(limits_.times),
      frozen_(limits_.weights, limits_.cache_bytes),
      backends_(limits_.backend, limits_.gpu) {}

JobResult Worker::execute(Job job) {
  work_.tick();
  if (memory_.has_come_near()) give_up_spare_memory();
  try {
    JobResult result = std::visit([this](auto& known) -> JobResult { return this->run(known); }, job);
    if (backend_ != nullptr) std::ranges::for_each(backend_->take_notices(), tell);
    return result;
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

void Worker::give_up_spare_memory() {
  limits_.spool.give_up_memory();
  if (stages_) stages_->stop_remembering_steps();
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
  if (backend->memory() != nullptr && !backends_.needs_gpu())
    profile.cpu_free_bytes = available_memory_bytes();
  return profile;
}

Verified Worker::run(const VerifyJob& job) {
  Verified verified;
  for (const Candidate& candidate : job.candidates) {
    if (Checksum().add(candidate.value).value() == candidate.checksum)
      verified.weights[candidate.name] = candidate.value;
    work_.tick();
  }
  for (const FrozenWeight& weight : job.frozen) {
    if (std::optional<Tensor> found = frozen_.find(weight.type, weight.checksum))
      verified.weights[weight.name] = *found;
    work_.tick();
  }
  return verified;
}

Cached Worker::run(const CacheJob& job) {
  const WorkCounter::Reading reading(work_);
  Cached cached;
  for (const Candidate& weight : job.weights) {
    if (Checksum().add(weight.value).value() != weight.checksum)
      throw error(Code::data, "the frozen weight '{}' has not come as the orchestrator first read it",
                  weight.name);
    cached.weights[weight.name] = frozen_.keep(weight.value, weight.checksum);
  }
  return cached;
}

Unloaded Worker::run(const UnloadJob& job) {
  stages_.reset();
  // If the disk is full, the weights that come wait in memory, and need as much again to be loaded.
  limits_.spool.limit_overflow((lower_limit(limits_.usable_bytes(), job.memory_bytes) - kAgentBytes) / 2);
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
          .secret = limits_.secret ^ of_this_run,
          .spool = limits_.spool};
}

Ready Worker::run(LoadJob& job) {
  const Plan& plan = job.plan;
  stages_.reset();
  piece_bytes_ = plan.piece_bytes;
  if (limits_.memory_bytes > 0 || plan.resources.memory_bytes > 0) return_large_blocks_at_once();
  {
    const WorkCounter::Reading reading(work_);
    data_.adopt(plan);
    shares_.adopt(plan, job.run, job.weights);
  }
  consent_.require(sent_by(plan));
  if (!plan.stages.empty()) limits_.note("planned", sent_by(plan));
  if (secure_ && !(plan.sums_securely && secure_->serves(job))) secure_.reset();
  if (plan.sums_securely && !secure_) secure_.emplace(limits_, job);
  if (secure_) secure_->adopt(plan);
  answers_.reset();
  if (plan.feeding && plan.feeding->answers) answers_.emplace(*plan.feeding, *data_.data(), limits_.record);
  // The frozen weights have moved on from there to the cache.
  limits_.spool.shrink();
  threads_ = threads_within(plan.resources.threads);
  // The old back end goes first, so that two never hold threads and memory at once.
  backend_.reset();
  backend_ = backends_.make(plan.resources.backend, threads_);
  if (plan.gradient_noise > 0 && backend_->name() != plan.resources.backend)
    throw error(Code::unsupported,
                "the run's privacy budget counts on the back end '{}', but this agent has '{}'",
                plan.resources.backend, backend_->name());
  const LoadedStages::Options options = options_for(plan);
  stages_.emplace(job, options, *backend_, work_);
  // On a GPU the limit is that of the GPU's memory.
  memory_ = MemoryWatch(backend_->memory() == nullptr ? options.limit_bytes : 0);
  return {.backend = std::string(backend_->name()),
          .threads = threads_,
          .planned_bytes = stages_->footprint().planned_bytes,
          .processor = backend_->processor(),
          .planned_peak_bytes = stages_->footprint().total_bytes(),
          .arithmetic = backend_->arithmetic()};
}

TaskDone Worker::run(const FeedJob& job) {
  OwnedData::Batch batch = data_.feed(job.order);
  backend_->expect_inputs([this](const auto& make) { return data_.gather_ahead(make, threads_); });
  return {.sends = std::move(batch.tensors), .metrics = std::move(batch.counts)};
}

TaskDone Worker::run(TaskJob& job) {
  TaskDone done = stages().run(job);
  if (answers_ && answers_->take(job, done)) {
    limits_.note("kept", {{"write " + answers_->file().string(), {}}});
    tell("the answers are in " + answers_->file().string());
  }
  return done;
}

TaskDone Worker::run(RestoreJob& job) {
  return secure_ ? secure_->run(std::move(job), stages()) : stages().run(job);
}

TaskDone Worker::run(const UploadJob& job) {
  if (!secure_) return stages().run(job);
  const WorkCounter::Reading reading(work_);
  return secure_->run(job, stages());
}

Kept Worker::run(const KeepJob& job) {
  const WorkCounter::Reading reading(work_);
  if (job.data) data_.hold(*job.data);
  if (data_.data() == nullptr)
    throw error(Code::data, "it has not read its data, so it cannot say how that is prepared");
  const std::filesystem::path folder = keep_model(job, shares_.final_weights(job.kept, job.lineage),
                                                  limits_.record, data_.data()->at(kTraining));
  const Names files = keys_of(job.files);
  limits_.note("kept", {{"write " + folder.string(), {files.begin(), files.end()}}});
  return {folder};
}

Saved Worker::run(const SaveJob& job) {
  if (secure_ && secure_->is_client())
    throw error(Code::protocol, "it is asked for a snapshot, though its plan has secure aggregation");
  Saved saved{.step = job.step, .weights = stages().snapshot()};
  shares_.take(job.step, job.retained_step, saved.weights);
  const std::set<std::string> left_to_others = stages().uploaded_by_others();
  for (const auto& [name, value] : saved.weights) {
    if (left_to_others.contains(name)) continue;
    ++saved.uploaded;
    for (Weight& piece : cut_into_pieces({.name = name, .value = value, .step = job.step}, piece_bytes_)) {
      const std::string place = fmt::format("{} {}", name, piece.place ? piece.place->offset : 0);
      piece.checksum = Checksum().add(place).add(piece.value).value();
      saved.pieces.push_back(std::move(piece));
    }
    work_.tick();
  }
  return saved;
}

}  // namespace baton
