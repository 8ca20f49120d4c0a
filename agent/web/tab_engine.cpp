#include "baton/agent/web/tab_engine.h"

#include "baton/engine/platform/system.h"

namespace baton {
namespace {

template <typename... Kinds>
bool is_one_of(const Job& job) {
  return (std::holds_alternative<Kinds>(job) || ...);
}

}  // namespace

bool TabEngine::run_job() {
  Job job = std::exchange(job_, std::nullopt).value();
  const auto* task = std::get_if<TaskJob>(&job);
  // A prediction's last batch writes the answers. What the cache has got is stored with the plan's LoadJob.
  const bool writes =
      task != nullptr ? task->is_last_batch
                      : !is_one_of<FeedJob, SumJob, MeanJob, UpdateJob, BlendJob, RestoreJob, CacheJob>(job);
  const double start_ms = monotonic_ms();
  JobResult result = worker_.execute(std::move(job));
  due_ms_ = 0;
  if (auto* profile = std::get_if<Profile>(&result)) profile->pace *= slowdown_;
  if (auto* ready = std::get_if<Ready>(&result); ready != nullptr && !has_common_arithmetic_)
    ready->arithmetic = kUnknownArithmetic;
  if (auto* done = std::get_if<TaskDone>(&result)) {
    done->start_s = start_ms / 1000;
    done->seconds = (monotonic_ms() - start_ms) * slowdown_ / 1000;
    computing_s_ += done->seconds;
    if (slowdown_ > 1) due_ms_ = start_ms + (1000 * done->seconds);
  }
  result_ = std::move(result);
  return writes;
}

std::optional<double> TabEngine::deliver() {
  if (!result_) return std::nullopt;
  if (const double left_ms = due_ms_ - monotonic_ms(); left_ms > 0) return left_ms;
  finished_(std::exchange(result_, std::nullopt).value());
  return std::nullopt;
}

}  // namespace baton
