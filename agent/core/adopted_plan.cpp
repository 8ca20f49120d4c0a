#include "baton/agent/core/adopted_plan.h"

#include <algorithm>

namespace baton {

AdoptedPlan::AdoptedPlan(Plan plan, uint64_t run, const std::string& device, ReplicaCache& cache)
    : cache_(cache),
      scheduler_(plan, device),
      has_stages_(!plan.stages.empty()),
      keeps_copies_(plan.keeps_copies()),
      broken_upload_(plan.broken_upload) {
  std::ranges::sort(broken_upload_.checksums);
  const auto* pipeline = std::get_if<PipelineRole>(&plan.role);
  if (pipeline != nullptr && !pipeline->replica_to.empty())
    replica_holder_ = Party::device(pipeline->replica_to);
  for (const Peer& peer : plan.peers) links_[peer.name] = peer.link;
  loader_.emplace(std::move(plan), run, cache);
}

void AdoptedPlan::receive(const Party& from, Message message) {
  if (auto* tensor = std::get_if<TensorValue>(&message)) return scheduler_.add(std::move(*tensor));
  if (const auto* norms = std::get_if<Norms>(&message)) return scheduler_.add(*norms);
  const auto* weight = std::get_if<Weight>(&message);
  if (!from.is_orchestrator()) {
    // A weight from another agent is a replica of its snapshot. Nothing else is taken from an agent.
    if (weight != nullptr && keeps_copies_) cache_.put(*weight);
    return;
  }
  if (weight != nullptr && loader_) {
    loader_->take(*weight);
  } else if (const auto* order = std::get_if<Order>(&message)) {
    scheduler_.add(*order);
    cache_.forget_before(order->settled_step);
  } else if (const auto* abandon = std::get_if<Abandon>(&message)) {
    scheduler_.add(*abandon);
  }
}

AdoptedPlan::LinkAge AdoptedPlan::note_link(const Peer& peer) {
  const auto known = links_.find(peer.name);
  if (known != links_.end() && peer.link < known->second) return LinkAge::older;
  if (known != links_.end() && peer.link == known->second) return LinkAge::same;
  links_[peer.name] = peer.link;
  return LinkAge::newer;
}

std::optional<Job> AdoptedPlan::next_job() {
  if (!loader_) return scheduler_.next();
  std::optional<Job> job = loader_->next_job();
  if (loader_->is_done()) loader_.reset();
  return job;
}

void AdoptedPlan::finish(Verified verified) {
  BATON_CHECK(loader_.has_value());
  loader_->take(std::move(verified));
}

void AdoptedPlan::finish(const Cached& cached) {
  BATON_CHECK(loader_.has_value());
  loader_->take(cached);
}

void AdoptedPlan::finish(Unloaded /*unloaded*/) {
  BATON_CHECK(loader_.has_value());
  outgoing_.push_back({Party::orchestrator(), loader_->need()});
}

void AdoptedPlan::finish(TaskDone done) { scheduler_.finish(std::move(done)); }

void AdoptedPlan::finish(const Saved& saved) {
  scheduler_.finish({});
  for (const auto& [name, value] : saved.weights) {
    if (keeps_copies_) cache_.put(saved.step, name, value);
  }
  for (const Weight& piece : saved.pieces) {
    Weight upload = piece;
    upload.is_held = saved.step == broken_upload_.step &&
                     std::ranges::binary_search(broken_upload_.checksums, piece.checksum);
    if (upload.is_held) upload.value = Tensor({DType::u8, {0}});
    outgoing_.push_back({Party::orchestrator(), std::move(upload)});
    if (!replica_holder_) continue;
    Weight replica = piece;
    replica.replica = true;
    outgoing_.push_back({*replica_holder_, std::move(replica)});
  }
  outgoing_.push_back({Party::orchestrator(), Snapshot{.step = saved.step, .tensors = saved.uploaded}});
}

std::vector<Outgoing> AdoptedPlan::take_outgoing() {
  // Others wait for the scheduler's messages, so those go before a snapshot, which is large.
  std::vector<Outgoing> all = scheduler_.take_outgoing();
  std::ranges::move(outgoing_, std::back_inserter(all));
  outgoing_.clear();
  return all;
}

void AdoptedPlan::check_invariants(bool is_engine_idle) const {
  BATON_CHECK(outgoing_.empty());
  scheduler_.check_invariants();
  if (loader_) {
    loader_->check_invariants();
  } else if (is_engine_idle) {
    BATON_CHECK(!scheduler_.may_have_job());
  }
}

}  // namespace baton
