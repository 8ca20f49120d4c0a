#include "baton/orchestrator/coordinator/modes/batch_queue.h"

namespace baton {

bool BatchQueue::request(const RunSchedule::Item& item) {
  const auto [batch, is_new] = batches_.try_emplace(key_of(item));
  if (is_new) loading_[outbox_.ask(work::LoadBatch{item, deployment_})] = key_of(item);
  return batch->second.has_value();
}

work::Batch BatchQueue::pop(const RunSchedule::Item& item) {
  auto batch = batches_.extract(key_of(item));
  BATON_CHECK(!batch.empty() && batch.mapped());
  return *std::move(batch.mapped());
}

bool BatchQueue::take(work::Answer& answer) {
  const auto request = loading_.extract(answer.id);
  if (request.empty()) return false;
  batches_.at(request.mapped()) = std::move(answer.get<work::Batch>());
  return true;
}

}  // namespace baton
