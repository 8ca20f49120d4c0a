// Whether a placement fits its devices, and what to say when none does.
#include <fmt/ranges.h>
#include <algorithm>
#include <cmath>
#include <ranges>
#include "baton/engine/base/units.h"
#include "baton/engine/runtime/backend.h"
#include "baton/orchestrator/planner/change_room.h"
#include "baton/orchestrator/planner/fitting.h"
#include "baton/orchestrator/planner/placer.h"

namespace baton {
namespace {

std::string name_bottleneck(const Estimate& estimate, const std::vector<Offer>& offers) {
  const auto [from, to] = estimate.bottleneck;
  if (to < 0) return "the cores that the local agents share";
  if (from == to) return fmt::format("device '{}'", offers[to].device);
  return fmt::format("the link from {} to '{}'",
                     from < 0 ? "the orchestrator" : "'" + offers[from].device + "'", offers[to].device);
}

Forecast to_forecast(const Estimate& estimate, const std::vector<Offer>& offers) {
  Forecast forecast{estimate.step_s, name_bottleneck(estimate, offers)};
  for (size_t index = 0; index < offers.size(); ++index) {
    const Estimate::Load& load = estimate.devices[index];
    if (load.bytes > 0)
      forecast.devices[offers[index].device] = {.busy_s = load.busy_s,
                                                .bytes = kAgentBytes + static_cast<int64_t>(load.bytes),
                                                .recomputes = load.thrift >= Thrift::recomputes,
                                                .streams_frozen = load.streams_frozen};
  }
  return forecast;
}

/// A device holds one version of its weights for each stage that updates, from its own first stage on.
void count_versions(Deployment& deployment) {
  int updating = 0;
  for (size_t index = deployment.stages.size(); index-- > 0;) {
    if (std::ranges::none_of(deployment.stages[index].graphs[0].outputs, &Output::updates_state)) continue;
    ++updating;
    for (const std::string& device : deployment.placement[index].devices())
      deployment.versions[device] = updating;
  }
}

}  // namespace

Forecast Placer::forecast(const Placement& placement, const Situation& situation, int micro_batches) const {
  const std::vector<Offer> offers = usable(situation);
  const std::vector<Slice> slices = to_slices(placement, offers);
  if (slices.empty()) return {INFINITY};
  return to_forecast(Estimator(experiment_, costs_, catalog_, situation.fleet, offers,
                               micro_batches > 0 ? micro_batches : costs_.micro_batches)
                         .estimate(slices),
                     offers);
}

double Placer::running_step_s(const Placement& placement, const std::vector<Replicas>& dealt,
                              const Situation& situation) const {
  const std::vector<Offer> offers = usable(situation);
  std::vector<Slice> slices = to_slices(placement, offers);
  if (slices.empty()) return INFINITY;
  for (size_t index = 0; index < slices.size(); ++index) slices[index].speeds = dealt.at(index).speeds;
  return Estimator(experiment_, costs_, catalog_, situation.fleet, offers, costs_.micro_batches)
      .estimate(slices)
      .step_s;
}

void Placer::check_operators(const Placement& placement, const Fleet& fleet) const {
  const Model& model = experiment_.objective.model;
  for (const auto& [device, profile] : fleet.profiles) {
    for (const Piece& piece : costs_.pieces) {
      const PlacedStage& stage = *std::ranges::lower_bound(placement, piece.end, {}, &PlacedStage::end);
      const auto lacked = std::ranges::find_if(
          profile.lacks, [&](const std::string& name) { return piece.primitives.contains(name); });
      if (lacked == profile.lacks.end() ||
          (!stage.runs_on(device) && stage.device != experiment_.device(device).group))
        continue;
      throw error(Code::unsupported, "{} needs {}, which the back end '{}' of device '{}' lacks",
                  model.operations[piece.end - 1].label, *lacked, profile.backend, device)
          .at(model.operations[piece.end - 1].where)
          .hint("give that layer to a device that has it, or choose another back end");
    }
  }
}

std::optional<Deployment> Placer::try_fit(const Placement& placement, const Situation& situation, bool counts,
                                          std::optional<std::string>& device) const {
  const std::vector<Offer> offers = usable(situation);
  const std::vector<Slice> slices = to_slices(placement, offers);
  if (slices.empty()) return std::nullopt;
  Estimator estimator(experiment_, costs_, catalog_, situation.fleet, offers, costs_.micro_batches);
  const Estimate& estimate = estimator.estimate(slices);
  Deployment deployment = deploy(segment_, placement);
  mark_narrow_weights(experiment_, deployment);
  for (int index = 0; index < std::ssize(slices); ++index) {
    if (!slices[index].others.empty()) deal_stage(deployment, index, estimate.stages[index].speeds);
    let_inputs_wait(deployment, index, estimate.stages[index].further_inputs);
  }
  deployment.forecast = to_forecast(estimate, offers);
  if (costs_.is_async) count_versions(deployment);
  for (auto& [name, load] : deployment.forecast.devices) {
    device = name;
    const bool is_group = experiment_.clients && name == experiment_.clients->group;
    const Device& limits = experiment_.device(is_group ? experiment_.clients->seats[0] : name);
    const auto profile = situation.fleet.profiles.find(limits.name);
    const bool is_known = profile != situation.fleet.profiles.end();
    FittedDevice fitted{.copies = deployment.copies_on(experiment_, name),
                        .backend = is_known ? profile->second.backend : limits.backend,
                        .threads = is_known ? std::clamp(profile->second.threads, 1, 1024)
                                            : experiment_.local_threads(limits),
                        .limit_bytes = std::ranges::find(offers, name, &Offer::device)->memory_bytes,
                        .estimated_bytes = load.bytes,
                        .is_estimated_to_stream = load.streams_frozen,
                        .lacks_disk = limits.is_browser()};
    for (size_t index = 0; index < slices.size(); ++index) {
      if (!placement[index].runs_on(name)) continue;
      const auto segments = [&](int in_flight) {
        return estimator.sizes().recomputed_segments(index == 0 ? 0 : slices[index - 1].end,
                                                     slices[index].end, in_flight);
      };
      fitted.stages.push_back({.schedule = &deployment.program_on(static_cast<int>(index), name),
                               .estimate = estimate.stages[index],
                               .segments = {segments(estimate.stages[index].lean), segments(1)}});
    }
    try {
      const Forecast::Load counted = fit_device(fitted, segment_.phase->training.optimizers, counts);
      load.bytes = counted.bytes;
      load.recomputes = counted.recomputes;
      load.streams_frozen = counted.streams_frozen;
    } catch (const Error& failure) {
      throw failure.within(fmt::format("device '{}'", name)).at(limits.where);
    }
  }
  device.reset();
  check_operators(placement, situation.fleet);
  deployment.change_rooms = room_for_changes(experiment_, deployment, offers);
  for (const auto& [name, room] : deployment.change_rooms)
    deployment.forecast.devices.at(name).bytes += room.device_bytes;
  return deployment;
}

std::optional<Deployment> Placer::fit(const Placement& placement, const Situation& situation,
                                      bool counts) const {
  std::optional<std::string> device;
  return try_fit(placement, situation, counts, device);
}

Error Placer::nothing_fits(const Situation& situation, const Error& last) const {
  if (last.code() != Code::limit) return last;
  const std::vector<Offer> offers = usable(situation);
  const StageSizes sizes(costs_, costs_.micro_batches);
  for (const auto& [begin, stage] : held_stages()) {
    const auto offer = std::ranges::find(offers, stage.device, &Offer::device);
    const double bytes = sizes.least_bytes(costs_.piece_at(begin), costs_.piece_at(stage.end - 1) + 1);
    if (offer == offers.end() || offer->memory_bytes == 0 ||
        bytes + kAgentBytes <= static_cast<double>(offer->memory_bytes))
      continue;
    return error(Code::limit,
                 "no placement fits: the layers {} must stay with the data on '{}' and need about {} beside "
                 "the agent's own {}, but it is limited to {}",
                 describe_stage(experiment_.objective.model, {{"", begin}, stage}, 1), stage.device,
                 format_bytes(bytes), format_bytes(kAgentBytes),
                 format_bytes(static_cast<double>(offer->memory_bytes)))
        .hint("raise its 'memory', or use more micro-batches or a smaller batch");
  }
  const auto pieces = std::views::iota(0, static_cast<int>(costs_.pieces.size()));
  const int largest =
      std::ranges::max(pieces, {}, [&](int piece) { return sizes.least_bytes(piece, piece + 1); });
  const Layer& layer = *std::ranges::lower_bound(experiment_.objective.model.layers,
                                                 costs_.pieces[largest].end, {}, &Layer::end);
  Names limits;
  for (const Offer& offer : offers)
    limits.push_back(offer.memory_bytes == 0
                         ? fmt::format("'{}' has no limit", offer.device)
                         : fmt::format("'{}' is limited to {}", offer.device,
                                       format_bytes(static_cast<double>(offer.memory_bytes))));
  return error(Code::limit,
               "no placement fits: the layer '{}' needs about {} by itself, and all layers {}. Each agent "
               "also takes {}, and {}",
               layer.name, format_bytes(sizes.least_bytes(largest, largest + 1)),
               format_bytes(sizes.least_bytes(0, static_cast<int>(pieces.size()))), format_bytes(kAgentBytes),
               fmt::join(limits, ", "))
      .hint(
          "add a device or raise a 'memory'; use more micro-batches or a smaller batch; or train fewer "
          "weights, with 'frozen', 'lora' or plain sgd");
}

// Where the estimate was too hopeful, the device is taken to have a little less, and the search runs again.
std::optional<Deployment> Placer::plan(const Situation& situation, bool insists) const {
  constexpr int kMostTries = 12;
  constexpr double kLess = 0.9;
  Situation assumed = situation;
  std::optional<Error> failure;
  Placement refused;
  std::optional<std::string> device;
  for (int tries = 0; tries < kMostTries; ++tries) {
    const std::optional<Placement> placement = place(assumed);
    if (!placement) break;
    const bool is_repeated = *placement == refused;
    try {
      if (!is_repeated) return try_fit(*placement, situation, false, device);
    } catch (const Error& reason) {
      if (insists && *placement == experiment_.placement) throw;
      failure = reason;
      refused = *placement;
    }
    // Assuming less memory helps only if one device was to blame.
    if (!device) break;
    const auto is_meant = [&](const Offer& offer) {
      return offer.device == *device || experiment_.device(offer.device).group == *device;
    };
    // What is free on it, as on a GPU, may be far less than it offers.
    const std::vector<Offer> limited = usable(assumed);
    const int64_t room = std::ranges::find(limited, *device, &Offer::device)->memory_bytes - kAgentBytes;
    for (Offer& offer : assumed.offers) {
      if (is_meant(offer))
        offer.memory_bytes = kAgentBytes + static_cast<int64_t>(kLess * static_cast<double>(room));
    }
    // A spare gets the lost stages as they are, so less memory changes nothing.
    if (is_repeated && !experiment_.placement.empty()) std::erase_if(assumed.offers, is_meant);
  }
  if (!failure) return std::nullopt;
  const Error cause = nothing_fits(situation, *failure);
  for (const auto& [name, profile] : situation.fleet.profiles) {
    if (cause.code() == Code::limit && profile.backend.starts_with("cuda"))
      throw cause.within(fmt::format("'{}' has {} free on its GPU, and would take its CPU with 'backend: {}'",
                                     name, format_bytes(static_cast<double>(profile.free_bytes)),
                                     backend_names()[0]));
  }
  throw Error(cause);
}

}  // namespace baton
