#include "baton/orchestrator/coordinator/modes/cache_fill.h"

#include <algorithm>

#include "baton/engine/base/spelling.h"

namespace baton {

namespace {

/// Where the cuts lie matters only on a GPU, which is never exact anyway, and if the links are lossy.
std::string arithmetic_of_teachers(const ModeContext& context) {
  std::set<std::string> kinds;
  std::string cuts;
  for (const StageProgram& stage : context.deployment->stages) {
    if (stage.graphs[0].nodes.empty()) continue;
    const PlacedStage& placed = context.deployment->placement[stage.index];
    for (const std::string& device : placed.devices())
      kinds.insert(context.run.membership.members().at(device).report.ready.arithmetic);
    // What stays on one device is not packed.
    const Placement& placement = context.deployment->placement;
    cuts += fmt::format(
        " {} on {}", stage.graphs[0].nodes.size(),
        std::ranges::find(placement, placed.devices(), &PlacedStage::devices) - placement.begin());
  }
  const Packing& codec = context.run.experiment().codecs.activations;
  return fmt::format(
      "{} {}", quoted_list({kinds.begin(), kinds.end()}),
      codec.is_lossless() ? "" : fmt::format("{} {}{}", static_cast<int>(codec.kind), codec.amount, cuts));
}

}  // namespace

CacheFill::CacheFill(const ModeContext& context)
    : context_(context),
      cache_(context.run.cache),
      batches_(context),
      next_block_(cache_.filled_blocks),
      opening_(context.run.outbox.ask(
          work::OpenCache{.filling = cache_.filling, .arithmetic = arithmetic_of_teachers(context)})),
      writes_{opening_} {}

WorkMode::Status CacheFill::advance(bool is_draining) {
  constexpr int64_t kBlocksAhead = 4;
  if (is_draining || !cache_.needs_filling()) return Status::over;
  if (writes_.contains(opening_)) return Status::held_up;
  const int64_t end = std::min(cache_.filling->end, cache_.filled_blocks + kBlocksAhead);
  for (; next_block_ < end; ++next_block_) {
    const RunSchedule::Item item = RunSchedule::fill_item(*cache_.filling, next_block_);
    if (!batches_.prepare(item)) return batches_.is_writing() ? Status::devices_work : Status::held_up;
    context_.dispatcher.issue(item.order, {.item = next_block_}, batches_.pop(item).tensors);
  }
  return writes_.empty() ? Status::devices_work : Status::held_up;
}

void CacheFill::complete(Ticket ticket) {
  if (batches_.complete(ticket)) return;
  writes_.insert(context_.run.outbox.ask(work::WriteCache{
      .filling = cache_.filling, .block = ticket.item, .results = std::move(ticket.results)}));
}

void CacheFill::take(work::Answer& answer) {
  if (batches_.take(answer) || writes_.erase(answer.id) == 0) return;
  const auto& written = answer.get<work::CacheWritten>();
  if (!written.news.empty()) context_.run.outbox.note({.kind = EventKind::cache, .detail = written.news});
  cache_.filled_blocks = std::max(cache_.filled_blocks, written.filled_blocks);
  // The cache may hold blocks of an earlier generation, whose answers came after that had ended.
  next_block_ = std::max(next_block_, cache_.filled_blocks);
}

void CacheFill::check_invariants() const {
  BATON_CHECK(cache_.filled_blocks <= next_block_ && next_block_ <= cache_.filling->end);
}

}  // namespace baton
