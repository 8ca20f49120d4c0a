#include "baton/agent/generation.h"

#include <algorithm>

namespace baton {

void Generation::adopt(Plan plan, uint64_t run, const std::string& device, ReplicaCache& cache) {
  BATON_CHECK(!has_had_plan_);
  has_had_plan_ = true;
  plan_.emplace(std::move(plan), run, device, cache);
}

void Generation::give_up() {
  plan_.reset();
  probes_.clear();
  prober_.reset();
}

void Generation::probe(Probe request) {
  if (!plan_ || !plan_->has_stages()) probes_.push_back(std::move(request));
}

void Generation::measure_links(double now_ms, MeasureLinks request) {
  prober_.emplace(std::move(request.parties));
  send(prober_->tick(now_ms));
}

void Generation::take(double now_ms, const Party& from, const Pong& pong) {
  if (prober_) send(prober_->take(now_ms, from, pong));
}

void Generation::tick(double now_ms) {
  if (prober_) send(prober_->tick(now_ms));
}

void Generation::send(std::optional<Outgoing> outgoing) {
  if (outgoing) outgoing_.push_back(*std::move(outgoing));
}

std::optional<Job> Generation::next_job() {
  if (!probes_.empty()) {
    Job job = std::move(probes_.front());
    probes_.pop_front();
    return job;
  }
  return plan_ ? plan_->next_job() : std::nullopt;
}

std::vector<Outgoing> Generation::take_outgoing() {
  std::vector<Outgoing> all = std::exchange(outgoing_, {});
  if (plan_) std::ranges::move(plan_->take_outgoing(), std::back_inserter(all));
  return all;
}

void Generation::check_invariants(bool is_engine_idle) const {
  BATON_CHECK(outgoing_.empty());
  if (is_engine_idle) BATON_CHECK(probes_.empty());
  if (!plan_) return;
  BATON_CHECK(has_had_plan_);
  BATON_CHECK(!plan_->has_stages() || probes_.empty());
  plan_->check_invariants(is_engine_idle);
}

}  // namespace baton
