#include "baton/agent/core/generation.h"

#include <algorithm>
#include <utility>

namespace baton {

void AgentGeneration::adopt(Plan plan, uint64_t run, const std::string& device, ReplicaCache& cache) {
  BATON_CHECK(!has_had_plan_);
  has_had_plan_ = true;
  plan_.emplace(std::move(plan), run, device, cache);
}

void AgentGeneration::give_up() {
  plan_.reset();
  probes_.clear();
  prober_.reset();
  model_ = {};
}

void AgentGeneration::probe(Probe request) {
  if (!plan_ || !plan_->has_stages()) probes_.push_back(std::move(request));
}

void AgentGeneration::measure_links(double now_ms, MeasureLinks request) {
  prober_.emplace(std::move(request.parties));
  send(prober_->tick(now_ms));
}

void AgentGeneration::take(double now_ms, const Party& from, const Pong& pong) {
  if (prober_) send(prober_->take(now_ms, from, pong));
}

void AgentGeneration::tick(double now_ms) {
  if (prober_) send(prober_->tick(now_ms));
}

void AgentGeneration::send(std::optional<Outgoing> outgoing) {
  if (outgoing) outgoing_.push_back(*std::move(outgoing));
}

void AgentGeneration::take(SiteFile file) {
  model_.files[file.name] = std::move(file.content);
  model_.lineage = std::move(file.lineage);
  model_.kept = std::move(file.kept);
  model_.data = std::move(file.data);
  model_files_ = file.files;
}

std::optional<Job> AgentGeneration::next_job() {
  if (!model_.files.empty() && std::ssize(model_.files) >= model_files_) return std::exchange(model_, {});
  if (!probes_.empty()) {
    Job job = std::move(probes_.front());
    probes_.pop_front();
    return job;
  }
  return plan_ ? plan_->next_job() : std::nullopt;
}

std::vector<Outgoing> AgentGeneration::take_outgoing() {
  std::vector<Outgoing> all = std::exchange(outgoing_, {});
  if (plan_) std::ranges::move(plan_->take_outgoing(), std::back_inserter(all));
  return all;
}

void AgentGeneration::check_invariants(bool is_engine_idle) const {
  BATON_CHECK(outgoing_.empty());
  if (is_engine_idle) BATON_CHECK(probes_.empty());
  if (!plan_) return;
  BATON_CHECK(has_had_plan_);
  BATON_CHECK(!plan_->has_stages() || probes_.empty());
  plan_->check_invariants(is_engine_idle);
}

}  // namespace baton
