#include "baton/orchestrator/coordinator/modes/cache_fill.h"

#include <algorithm>

namespace baton {

WorkMode::Status CacheFill::advance(bool is_draining) {
  constexpr int64_t kBlocksAhead = 4;
  if (is_draining || !cache_.needs_filling()) return Status::over;
  const int64_t end = std::min(cache_.filling->end, cache_.filled_blocks + kBlocksAhead);
  for (; next_block_ < end; ++next_block_) {
    const RunSchedule::Item item = RunSchedule::fill_item(*cache_.filling, next_block_);
    if (!batches_.request(item)) return Status::held_up;
    context_.dispatcher.issue(item.order, {.item = next_block_}, batches_.pop(item).tensors);
  }
  return writes_.empty() ? Status::devices_work : Status::held_up;
}

void CacheFill::complete(Ticket ticket) {
  writes_.insert(context_.run.outbox.ask(work::WriteCache{
      .filling = cache_.filling, .block = ticket.item, .results = std::move(ticket.results)}));
}

void CacheFill::take(work::Answer& answer) {
  if (batches_.take(answer) || writes_.erase(answer.id) == 0) return;
  cache_.filled_blocks = std::max(cache_.filled_blocks, answer.get<work::CacheWritten>().filled_blocks);
  // The cache may hold blocks of an earlier generation, whose answers came after that had ended.
  next_block_ = std::max(next_block_, cache_.filled_blocks);
}

void CacheFill::check_invariants() const {
  BATON_CHECK(cache_.filled_blocks <= next_block_ && next_block_ <= cache_.filling->end);
}

}  // namespace baton
