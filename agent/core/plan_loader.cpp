#include "baton/agent/core/plan_loader.h"

namespace baton {

PlanLoader::PlanLoader(Plan plan, uint64_t run, ReplicaCache& cache)
    : plan_(std::move(plan)), run_(run), cache_(cache), candidates_(cache.take_candidates(plan_)) {
  if (candidates_.empty()) take(Verified{});
}

std::optional<Job> PlanLoader::next_job() {
  switch (next_) {
    case Next::verify:
      return VerifyJob{std::move(candidates_)};
    case Next::unload:
      next_ = Next::load;
      return UnloadJob{};
    case Next::load:
      if (!missing_.empty()) return std::nullopt;
      next_ = Next::nothing;
      cache_.keep(plan_, weights_);
      return LoadJob{.plan = std::move(plan_), .weights = std::move(weights_), .run = run_};
    case Next::nothing:
      break;
  }
  return std::nullopt;
}

void PlanLoader::take(Verified verified) {
  BATON_CHECK(next_ == Next::verify);
  weights_ = std::move(verified.weights);
  cache_.forget_frozen_except(weights_);
  for (const auto& entry : plan_.start.checksums) {
    if (!weights_.contains(entry.first)) missing_.insert(entry.first);
  }
  // The orchestrator has never had these. The worker reads them from this device's disk.
  for (const std::string& name : plan_.start.stored) missing_.erase(name);
  // New weights must not arrive beside the old stages, for there may be no room for both.
  next_ = missing_.empty() ? Next::load : Next::unload;
}

void PlanLoader::take(Weight weight) {
  if (missing_.erase(weight.name) > 0) weights_[weight.name] = std::move(weight.value);
}

void PlanLoader::check_invariants() const {
  for (const std::string& name : missing_)
    BATON_CHECK(plan_.start.checksums.contains(name) && !weights_.contains(name));
  if (next_ == Next::verify) BATON_CHECK(missing_.empty() && weights_.empty());
}

}  // namespace baton
