#include "baton/agent/core/plan_loader.h"

namespace baton {

PlanLoader::PlanLoader(Plan plan, uint64_t run, ReplicaCache& cache)
    : plan_(std::move(plan)),
      run_(run),
      cache_(cache),
      to_verify_{.candidates = cache.take_candidates(plan_)} {
  for (const StageProgram& stage : plan_.stages) frozen_.merge(stage.stored_frozen_types());
  for (const auto& [name, checksum] : plan_.start.checksums) {
    if (const auto found = frozen_.find(name); found != frozen_.end())
      to_verify_.frozen.push_back({.name = name, .type = found->second, .checksum = checksum});
  }
  if (to_verify_.candidates.empty() && to_verify_.frozen.empty()) take(Verified{});
}

std::optional<Job> PlanLoader::next_job() {
  switch (next_) {
    case Next::verify:
      return std::move(to_verify_);
    case Next::unload:
      next_ = Next::load;
      return UnloadJob{plan_.resources.memory_bytes};
    case Next::load:
      if (!to_cache_.empty()) return CacheJob{std::exchange(to_cache_, {})};
      if (!missing_.empty()) return std::nullopt;
      next_ = Next::nothing;
      // A device that comes back may be a spare for a while before it gets its stages again.
      if (!plan_.stages.empty()) {
        cache_.forget_downloads();
        if (!plan_.keeps_copies()) cache_.forget_all();
      }
      return LoadJob{.plan = std::move(plan_), .weights = std::move(weights_), .run = run_};
    case Next::nothing:
      break;
  }
  return std::nullopt;
}

void PlanLoader::take(Verified verified) {
  BATON_CHECK(next_ == Next::verify);
  weights_ = std::move(verified.weights);
  for (const auto& entry : plan_.start.checksums) {
    if (!weights_.contains(entry.first)) missing_.insert(entry.first);
  }
  // The orchestrator has never had these. The worker reads them from this device's disk.
  for (const std::string& name : plan_.start.stored) missing_.erase(name);
  // New weights must not arrive beside the old stages, for there may be no room for both.
  next_ = missing_.empty() ? Next::load : Next::unload;
}

Need PlanLoader::need() const {
  Need need{.names = {missing_.begin(), missing_.end()}};
  for (const std::string& name : missing_) {
    const int64_t bytes = cache_.download(name, plan_.start.checksums.at(name)).held_bytes();
    if (bytes > 0) need.held_bytes[name] = bytes;
  }
  return need;
}

void PlanLoader::take(const Weight& piece) {
  const std::string& name = piece.name;
  if (!missing_.contains(name)) return;
  const uint64_t checksum = plan_.start.checksums.at(name);
  const std::optional<Tensor> value = cache_.download(name, checksum).add(piece);
  if (!value) return;
  missing_.erase(name);
  if (frozen_.contains(name)) {
    to_cache_.push_back({.name = name, .value = *value, .checksum = checksum});
  } else {
    cache_.put(plan_.start.step, name, *value);
  }
  weights_[name] = *value;
}

void PlanLoader::take(const Cached& cached) {
  for (const auto& [name, value] : cached.weights) weights_.at(name) = value;
}

void PlanLoader::check_invariants() const {
  for (const std::string& name : missing_)
    BATON_CHECK(plan_.start.checksums.contains(name) && !weights_.contains(name));
  if (next_ == Next::verify) BATON_CHECK(missing_.empty() && weights_.empty());
}

}  // namespace baton
