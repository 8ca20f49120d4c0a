#include "baton/agent/worker/step_memory.h"

#include <algorithm>
#include <cmath>

namespace baton {
namespace {

bool is_all_finite(const std::map<std::string, double>& values) {
  return std::ranges::all_of(values, [](const auto& entry) { return std::isfinite(entry.second); });
}

}  // namespace

void StepMemory::add(const TaskJob& job, const TaskDone& done) {
  // The order before may have been given up halfway.
  if (sequence_ != job.sequence) {
    sequence_ = job.sequence;
    tasks_.clear();
    bytes_ = 0;
    has_gone_wrong_ = false;
  }
  for (const auto& entry : job.inputs) bytes_ += static_cast<int64_t>(entry.second.type().bytes());
  if (bytes_ > most_bytes_) {
    tasks_.clear();
    return;
  }
  tasks_.emplace_back(job.call, job.inputs);
  has_gone_wrong_ |= !is_all_finite(done.metrics);
  for (const auto& entry : done.norms) has_gone_wrong_ |= !is_all_finite(entry.second);
  // A stage without gradients of its own shows a fault only in what it sends on. For one with gradients that
  // is rare, as when a later relu blocks them, so it spares itself this pass on most steps.
  constexpr int64_t kStepsPerLook = 8;
  if (has_norms_ && finished_steps_ % kStepsPerLook != 0) return;
  for (const TensorValue& sent : done.sends) {
    if (sent.value.dtype() != DType::f32) continue;
    const Tensor here = sent.value.moved_to(nullptr);
    has_gone_wrong_ |=
        !std::ranges::all_of(here.values<float>(), [](float value) { return std::isfinite(value); });
  }
}

std::optional<NonFinite> StepMemory::finish(Stage& stage) {
  constexpr int kMostFruitlessSearches = 3;
  std::optional<NonFinite> cause;
  if (has_gone_wrong_ && !tasks_.empty() && fruitless_searches_ < kMostFruitlessSearches) {
    cause = stage.find_non_finite(tasks_);
    fruitless_searches_ += cause ? 0 : 1;
  }
  tasks_.clear();
  sequence_ = -1;
  ++finished_steps_;
  return cause;
}

}  // namespace baton
