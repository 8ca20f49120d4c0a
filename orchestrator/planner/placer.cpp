// Which placement to try. placer_fit.cpp sees whether it fits.
#include "baton/orchestrator/planner/placer.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include "baton/protocol/contracts/footprint.h"

namespace baton {
namespace {

/// The index of the device's offer, or -1 if it has none.
int index_of(const std::vector<Offer>& offers, const std::string& device) {
  const auto found = std::ranges::find(offers, device, &Offer::device);
  return found == offers.end() ? -1 : static_cast<int>(found - offers.begin());
}

Slice slice_of(const PlacedStage& stage, const Costs& costs, const std::vector<Offer>& offers) {
  Slice slice{.device = index_of(offers, stage.device), .end = costs.piece_at(stage.end - 1) + 1};
  for (const std::string& device : stage.others) slice.others.push_back(index_of(offers, device));
  return slice;
}

/// How many local agents compute on this device's GPU. Each has reported all that is free on it.
int64_t sharing_gpu(const Experiment& experiment, const Fleet& fleet, const std::string& name) {
  const auto gpu_of = [&](const std::string& device) -> std::optional<Names> {
    if (!fleet.profiles.at(device).backend.starts_with("cuda") || !experiment.device(device).is_local())
      return std::nullopt;
    const Names& flags = experiment.device(device).remote.flags;
    return flags.empty() ? Names{"--gpu", "0"} : flags;
  };
  const auto own = gpu_of(name);
  if (!own) return 1;
  return std::ranges::count_if(fleet.profiles, [&](const auto& other) { return gpu_of(other.first) == own; });
}

}  // namespace

Placer::Placer(const Experiment& experiment, const Segment& segment, const Catalog& catalog)
    : experiment_(experiment), segment_(segment), catalog_(catalog), costs_(experiment, segment, catalog) {}

std::vector<Offer> Placer::usable(const Situation& situation) const {
  std::vector<Offer> offers;
  Offer group;
  Names seats;
  for (Offer offer : situation.offers) {
    if (const auto profile = situation.fleet.profiles.find(offer.device);
        profile != situation.fleet.profiles.end() && profile->second.free_bytes > 0)
      offer.memory_bytes =
          lower_limit(offer.memory_bytes,
                      (profile->second.free_bytes / sharing_gpu(experiment_, situation.fleet, offer.device)) +
                          kAgentBytes);
    if (!experiment_.is_in_group(offer.device)) {
      offers.push_back(offer);
      continue;
    }
    // The group has as much memory as its smallest client.
    group = {experiment_.clients->group, lower_limit(group.memory_bytes, offer.memory_bytes)};
    seats.push_back(offer.device);
  }
  if (experiment_.clients && experiment_.clients->count_able(seats) >= experiment_.clients->needed())
    offers.insert(offers.begin(), group);
  return offers;
}

std::vector<Placer::Fixed> Placer::held_stages() const {
  std::vector<Fixed> fixed;
  int begin = 0;
  for (const Piece& piece : costs_.pieces) {
    if (!fixed.empty() && fixed.back().stage.end == begin && fixed.back().stage.device == piece.holder) {
      fixed.back().stage.end = piece.end;
    } else if (!piece.holder.empty()) {
      fixed.push_back({begin, {piece.holder, piece.end}});
    }
    begin = piece.end;
  }
  return fixed;
}

std::vector<Pin> Placer::pins_of(const std::vector<Fixed>& fixed, const std::vector<Offer>& offers) const {
  std::vector<Pin> pins;
  for (const auto& [begin, stage] : fixed)
    pins.push_back({costs_.piece_at(begin), slice_of(stage, costs_, offers)});
  return pins;
}

// The search joins neighbours on one device. Written stages are parted again, since each has its own rules.
Placement Placer::to_placement(const std::vector<Slice>& slices, const std::vector<Fixed>& fixed,
                               const std::vector<Offer>& offers) const {
  std::map<int, PlacedStage> by_end;
  const auto add = [&](int end) {
    const Slice& slice = *std::ranges::upper_bound(slices, costs_.piece_at(end - 1), {}, &Slice::end);
    // In the experiment's order, so that one set of replicas always makes the same placement.
    std::set<int> indices(slice.others.begin(), slice.others.end());
    indices.insert(slice.device);
    Names devices;
    for (const int index : indices) devices.push_back(offers[index].device);
    by_end[end] = {.end = end, .on_clients = experiment_.clients && devices[0] == experiment_.clients->group};
    by_end[end].set_devices(devices);
  };
  for (const Slice& slice : slices) add(costs_.pieces[slice.end - 1].end);
  for (const auto& [begin, stage] : fixed) {
    if (begin > 0 && !by_end.contains(begin)) add(begin);
    by_end[stage.end] = stage;
  }
  Placement placement;
  for (const auto& entry : by_end) placement.push_back(entry.second);
  return placement;
}

std::vector<Slice> Placer::to_slices(const Placement& placement, const std::vector<Offer>& offers) const {
  std::vector<Slice> slices;
  for (const PlacedStage& stage : placement) {
    slices.push_back(slice_of(stage, costs_, offers));
    if (slices.back().has(-1)) return {};
  }
  return slices;
}

std::optional<Placement> Placer::with_spares(const std::vector<Offer>& offers) const {
  Placement written = experiment_.placement;
  const auto is_lost = [&](const std::string& device) { return index_of(offers, device) < 0; };
  // Those that had a stage to themselves are the first to get a spare.
  Names lost;
  for (const bool is_replicated : {false, true}) {
    for (const PlacedStage& stage : written) {
      if (!stage.pinned && stage.others.empty() != is_replicated)
        std::ranges::copy_if(stage.devices(), std::back_inserter(lost), is_lost);
    }
  }
  for (const std::string& device : lost) {
    const auto spare =
        std::ranges::find_if(offers, [&](const Offer& offer) { return !has_stage(written, offer.device); });
    for (PlacedStage& stage : written) {
      if (spare == offers.end() || stage.pinned) continue;
      Names devices = stage.devices();
      std::ranges::replace(devices, device, spare->device);
      stage.set_devices(devices);
    }
  }
  for (PlacedStage& stage : written) {
    Names left = stage.devices();
    std::erase_if(left, is_lost);
    if (left.empty() && stage.pinned) return std::nullopt;
    stage.set_devices(left.empty() ? Names{stage.device} : left);
  }
  return written;
}

std::optional<Placement> Placer::mend_written(const std::vector<Offer>& offers, Estimator& estimator) const {
  const std::optional<Placement> spared = with_spares(offers);
  if (!spared) return std::nullopt;
  Placement written = *spared;
  const auto is_there = [&](const PlacedStage& stage) { return index_of(offers, stage.device) >= 0; };
  if (std::ranges::all_of(written, is_there)) return written;
  // A replica might otherwise get a second stage, and with it other versions than its fellows have.
  for (PlacedStage& stage : written) {
    if (costs_.is_async) stage.others.clear();
  }

  std::vector<Fixed> fixed;
  std::set<int> survivors;
  // Each pinned stage, and each run of unpinned ones that has all its devices, stays as it is. The other runs
  // are planned anew on their surviving devices.
  for (auto first = written.begin(); first != written.end();) {
    const auto last =
        first->pinned ? first + 1 : std::ranges::find(first, written.end(), true, &PlacedStage::pinned);
    const bool is_whole = std::all_of(first, last, is_there);
    for (; first != last; ++first) {
      if (is_whole) fixed.push_back({first == written.begin() ? 0 : (first - 1)->end, *first});
      if (is_whole || !is_there(*first)) continue;
      for (const std::string& device : first->devices()) survivors.insert(index_of(offers, device));
    }
  }
  // With no survivor among them, any device may take them. Clients take none, since that would change the
  // scheme.
  if (survivors.empty()) {
    const int first_server = experiment_.clients ? 1 : 0;
    for (int index = first_server; index < std::ssize(offers); ++index) survivors.insert(index);
  }
  if (survivors.empty()) return std::nullopt;
  // Whoever has written no replicas gets none.
  const bool has_replicas = std::ranges::any_of(
      experiment_.placement, [](const PlacedStage& stage) { return !stage.others.empty(); });
  return to_placement(
      search(estimator, static_cast<int>(costs_.pieces.size()), {survivors.begin(), survivors.end()},
             pins_of(fixed, offers), {.most_replicas = has_replicas ? estimator.most_replicas() : 1}),
      fixed, offers);
}

std::optional<Placement> Placer::place(const Situation& situation, int micro_batches) const {
  const std::vector<Offer> offers = usable(situation);
  if (offers.empty()) return std::nullopt;
  Estimator estimator(experiment_, costs_, catalog_, situation.fleet, offers,
                      micro_batches > 0 ? micro_batches : costs_.micro_batches);
  if (!experiment_.placement.empty()) return mend_written(offers, estimator);
  const std::vector<Pin> pins = pins_of(held_stages(), offers);
  if (std::ranges::any_of(pins, [](const Pin& pin) { return pin.slice.device < 0; })) return std::nullopt;
  if (experiment_.splits_evenly) {
    Placement even = equal_split(situation);
    const Estimate& estimate = estimator.estimate(to_slices(even, offers));
    if (estimate.excess == 0 && estimate.lacking == 0) return even;
  }
  return to_placement(search_freely(offers, estimator), {}, offers);
}

std::vector<Slice> Placer::search_freely(const std::vector<Offer>& offers, Estimator& estimator) const {
  std::vector<int> candidates(offers.size());
  std::iota(candidates.begin(), candidates.end(), 0);
  return search(estimator, static_cast<int>(costs_.pieces.size()), candidates, pins_of(held_stages(), offers),
                {.most_replicas = estimator.most_replicas(),
                 .frozen_pieces = costs_.is_async ? 0 : costs_.frozen_pieces()});
}

double Placer::shortest_step_s(const Situation& situation) const {
  const std::vector<Offer> offers = usable(situation);
  Estimator estimator(experiment_, costs_, catalog_, situation.fleet, offers, costs_.micro_batches);
  return estimator.estimate(search_freely(offers, estimator)).step_s;
}

Placement Placer::with_holders(const std::vector<Slice>& free, const std::vector<Offer>& offers) const {
  std::vector<Slice> slices;
  overlay(free, pins_of(held_stages(), offers), slices);
  return to_placement(slices, {}, offers);
}

Placement Placer::equal_split(const Situation& situation) const {
  const std::vector<Offer> offers = usable(situation);
  std::vector<double> before = {0};
  for (const Piece& piece : costs_.pieces) before.push_back(before.back() + piece.operations);
  std::vector<Slice> slices;
  for (int device = 0; device < std::ssize(offers); ++device) {
    const double share = before.back() * (device + 1) / static_cast<double>(offers.size());
    const auto nearest =
        std::ranges::min_element(before, {}, [&](double sum) { return std::abs(sum - share); });
    slices.push_back({device, static_cast<int>(nearest - before.begin())});
  }
  slices.back().end = static_cast<int>(costs_.pieces.size());
  return with_holders(slices, offers);
}

Placement Placer::all_on(const std::string& device, const Situation& situation) const {
  const std::vector<Offer> offers = usable(situation);
  return with_holders({{std::max(0, index_of(offers, device)), static_cast<int>(costs_.pieces.size())}},
                      offers);
}

}  // namespace baton
