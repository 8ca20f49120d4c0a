#include "baton/orchestrator/run/slow_work.h"

#include <algorithm>
#include <cmath>

#include "baton/engine/base/checksum.h"
#include "baton/engine/optim/mean.h"
#include "baton/orchestrator/aggregation/blocks.h"
#include "baton/orchestrator/planner/storage.h"
#include "baton/protocol/contracts/ownership.h"
#include "baton/protocol/privacy/blinding.h"
#include "baton/protocol/transport/keys.h"

namespace baton {
namespace {

/// How long the state of the pieces that change devices takes to reach them.
double transfer_s(const Experiment& experiment, const Costs& costs, const Fleet& fleet, const Placement& from,
                  const Placement& to) {
  std::map<std::string, double> seconds_by_device;
  double longest_s = 0;
  for (const Piece& piece : costs.pieces) {
    const auto stage_in = [&](const Placement& placement) {
      return std::ranges::lower_bound(placement, piece.end, {}, &PlacedStage::end);
    };
    for (const std::string& device : stage_in(to)->devices()) {
      if (stage_in(from)->runs_on(device)) continue;
      const LinkSpeed link = fleet.link(experiment, Party::orchestrator(), Party::device(device));
      seconds_by_device[device] +=
          (piece.frozen_bytes + piece.updated_bytes + piece.optimizer_bytes) / link.bytes_per_s;
      longest_s = std::max(longest_s, seconds_by_device[device]);
    }
  }
  return longest_s;
}

/// What the planner throws is its reason why nothing fits, which the run may outlive.
work::Placed try_placing(const std::function<std::optional<Deployment>()>& attempt) {
  try {
    std::optional<Deployment> deployment = attempt();
    if (!deployment) return {};
    return {.deployment = std::make_shared<const Deployment>(*std::move(deployment))};
  } catch (const Error& misfit) {
    return {.misfit = misfit};
  }
}

/// As few as it takes. The largest GPUs are the first to be kept.
Names too_small_gpus(const Placer& placer, const work::Place& task) {
  const auto fits_without = [&](const Names& devices) {
    Fleet fleet = task.fleet;
    for (const std::string& device : devices) {
      Profile& profile = fleet.profiles.at(device);
      profile = {.backend = "cpu",
                 .threads = profile.threads,
                 .seconds = profile.seconds,
                 .free_bytes = profile.cpu_free_bytes};
    }
    return try_placing([&] { return placer.plan({task.offers, fleet}, task.insists); }).deployment != nullptr;
  };
  Names able;
  for (const Offer& offer : task.offers) {
    const auto profile = task.fleet.profiles.find(offer.device);
    if (profile != task.fleet.profiles.end() && profile->second.cpu_free_bytes > 0)
      able.push_back(offer.device);
  }
  if (able.empty() || !fits_without(able)) return {};
  std::ranges::stable_sort(able, std::greater{}, [&](const std::string& device) {
    return task.fleet.profiles.at(device).free_bytes;
  });
  Names needed = able;
  for (const std::string& device : able) {
    Names fewer = needed;
    std::erase(fewer, device);
    if (!fewer.empty() && fits_without(fewer)) needed = fewer;
  }
  return needed;
}

}  // namespace

work::Pooled pool_answers(work::Pool task) {
  if (task.statistics) {
    const std::string survey = pooled_survey(task.questions, task.answers, *task.statistics);
    for (auto& entry : task.answers) entry.second.sources[kTraining].survey = survey;
  }
  return {after_surveys(task.questions, task.answers), std::move(task.answers)};
}

work::Blinded blind_local_parties(const work::Blind& task) {
  // The key is never stored, so not even this machine can try guesses later.
  const Secret key = Secret::from(random_bytes(sizeof(Secret)));
  work::Blinded result{task.others};
  for (auto& [owner, description] : result.descriptions) {
    for (SourceDescription& source : description.sources) source.points = blinded(source.points, key);
  }
  for (const auto& [owner, request] : task.local_parties) {
    // Reading the experiment gives the same warnings.
    std::vector<Warning> unheard;
    const DataAccess access{.locate = [](const std::string& name) { return name; }, .warnings = unheard};
    try {
      blind_ids(result.descriptions[owner] = describe_block(read_request(request, access), request), key);
    } catch (const Error& failure) {
      throw failure.within(fmt::format("device '{}'", owner));
    }
  }
  return result;
}

SlowWork::SlowWork(const ScheduledExperiment& scheduled, std::filesystem::path folder, Spool spool)
    : scheduled_(scheduled),
      folder_(std::move(folder)),
      spool_(std::move(spool)),
      scratch_(folder_, kOrchestratorSpoolBytes) {}

const Placer& SlowWork::placer_for(const Segment& segment) {
  if (placed_segment_ != &segment) placer_.emplace(scheduled_.experiment, segment, scheduled_.catalog);
  placed_segment_ = &segment;
  return *placer_;
}

work::Result SlowWork::run(const work::Place& task) {
  const Placer& placer = placer_for(*task.segment);
  const Situation situation{task.offers, task.fleet};
  if (!task.wish.empty()) {
    work::Placed same = try_placing([&] { return placer.fit(task.wish, situation); });
    if (same.deployment) return same;
  }
  work::Placed placed = try_placing([&] { return placer.plan(situation, task.insists); });
  if (placed.misfit && placed.misfit->code() == Code::limit)
    placed.too_small_gpus = too_small_gpus(placer, task);
  return placed;
}

work::Result SlowWork::run(const work::Compare& task) {
  const Placer& placer = placer_for(*task.segment);
  const Situation situation{task.offers, task.fleet};
  const Placement best = placer.place(situation).value_or(task.current);
  return work::Compared{
      .best = best,
      .current_s = placer.running_step_s(task.current, task.dealt, situation),
      .best_s = placer.forecast(best, situation).step_s,
      .transfer_s = transfer_s(scheduled_.experiment, placer.costs(), task.fleet, task.current, best)};
}

void SlowWork::enter(const Phase& phase) {
  if (fed_phase_ == &phase) return;
  cache_.reset();
  feeder_.emplace(scheduled_.schedule, phase);
  fed_phase_ = &phase;
}

work::Result SlowWork::run(const work::LoadBatch& task) {
  enter(*task.item.phase);

  const bool uses_cache = cache_ && !task.item.fills_cache;
  const TargetCache* cache = uses_cache ? &*cache_ : nullptr;
  if (task.item.draws_lot())
    return feeder_->load_lot(task.item, task.deployment->stages, cache, task.secret, task.draw);
  return feeder_->load(task.item, task.deployment->stages, cache, task.written);
}

work::Result SlowWork::run(const work::OpenCache& task) {
  enter(*task.filling->phase);
  if (!cache_)
    cache_.emplace(scheduled_.schedule, *task.filling, task.arithmetic, feeder_->answers().of_training(),
                   folder_);
  cache_->go_on_with(task.arithmetic);
  return work::CacheWritten{.filled_blocks = cache_->filled(), .news = cache_->take_news()};
}

work::Result SlowWork::run(work::WriteCache& task) {
  BATON_CHECK(cache_ && &cache_->filling() == task.filling);
  for (const TensorValue& result : task.results) cache_->add(task.block, result);
  return work::CacheWritten{.filled_blocks = cache_->filled(), .news = cache_->take_news()};
}

work::Reserved SlowWork::afford(const work::ReserveDraws& task) const {
  const DifferentialPrivacy& dp = *scheduled_.experiment.dp;
  const int64_t wanted = task.record.reserved;
  if (wanted <= dp.paid_releases) return {.draws = wanted};
  const double epsilon = dp.cost_of(wanted);
  if (!dp.budget || epsilon <= *dp.budget) return {.draws = wanted, .epsilon = epsilon};
  const int64_t most = std::max({dp.affordable(wanted, *dp.budget), dp.paid_releases, task.drawn});
  return {.draws = most, .is_limit = true, .epsilon = dp.cost_of(most)};
}

work::Result SlowWork::run(const work::Hash& task) {
  work::Hashed hashed;
  for (const auto& [name, tensor] : task.tensors) hashed.checksums[name] = Checksum().add(tensor).value();
  return hashed;
}

work::Result SlowWork::run(const work::Average& task) const {
  work::Averaged averaged;
  for (const auto& [name, entry] : task.entries) {
    WeightedMean mean;
    for (const work::Average::Part& part : entry.parts) {
      Tensor value = part.value.moved_to(nullptr);
      try {
        value = unpack(value, entry.type);
        if (value.type() != entry.type) throw error(Code::protocol, "it is {}", to_string(value.type()));
      } catch (const Error& failure) {
        return work::BadUpload{
            part.device, fmt::format("its upload of '{}' does not fit the model: {}", name, failure.what())};
      }
      if (!has_finite_squares(value)) averaged.not_finite.insert(part.client);
      mean.add(name, value, part.weight, entry.factor);
    }
    const Tensor result = mean.result().at(name);
    averaged.means[name] = spool_.copy(entry.packing.is_lossless() ? result : pack(result, entry.packing));
  }
  return averaged;
}

work::Result SlowWork::run(const work::Inspect& task) {
  const auto faulty = std::ranges::find_if_not(task.tensors, is_finite, &TensorValue::value);
  return work::Inspected{faulty == task.tensors.end() ? "" : faulty->name};
}

work::Result SlowWork::run(work::Aggregate& task) const {
  std::shared_ptr<Aggregation> aggregation = std::move(task.aggregation);
  if (!aggregation)
    aggregation = std::make_shared<Aggregation>(scheduled_.experiment.clients->aggregation,
                                                std::move(task.start), spool_, scratch_);
  for (Contribution& contribution : task.contributions) aggregation->add(std::move(contribution));
  if (!task.finishes) return work::Aggregated{.aggregation = std::move(aggregation)};
  return work::Aggregated{.outcome = aggregation->finish()};
}

}  // namespace baton
