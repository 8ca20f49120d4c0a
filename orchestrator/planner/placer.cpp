#include "baton/orchestrator/planner/placer.h"

#include <algorithm>

namespace baton {
namespace {

const Offer* find_offer(const std::vector<Offer>& offers, const std::string& device) {
  const auto found = std::ranges::find(offers, device, &Offer::device);
  return found == offers.end() ? nullptr : &*found;
}

std::vector<Offer> spares_of(const Placement& placement, std::vector<Offer> present) {
  std::erase_if(present, [&](const Offer& offer) {
    return std::ranges::count(placement, offer.device, &PlacedStage::device) > 0;
  });
  return present;
}

}  // namespace

Placer::Placer(const Experiment& experiment, const Segment& segment)
    : experiment_(experiment),
      costs_(layer_costs(experiment.objective.model, segment.graphs[0], segment.phase->training.optimizers)) {
  // A cached teacher does no work in training, but its weights are there for evaluation.
  if (std::ranges::none_of(segment.phase->objective.losses, &Loss::is_cached)) return;
  const std::vector<LayerCost> last =
      layer_costs(experiment.objective.model, segment.graphs.back(), segment.phase->training.optimizers);
  for (size_t i = 0; i < costs_.size(); ++i)
    costs_[i].state_bytes = std::max(costs_[i].state_bytes, last[i].state_bytes);
}

Placement Placer::initial() const {
  if (!experiment_.placement.empty()) return experiment_.placement;
  const bool all_optional = std::ranges::all_of(experiment_.devices, &Device::optional);
  std::vector<Offer> offers;
  for (const Device& device : experiment_.devices) {
    if (all_optional || !device.optional) offers.push_back({device.name, device.memory_bytes});
  }
  return *place(offers);
}

std::optional<Placement> Placer::place(std::vector<Offer> present) const {
  const Model& model = experiment_.objective.model;
  if (present.empty()) return std::nullopt;
  // Clients take no stages but their own, since that would change the scheme.
  if (const std::optional<Clients>& clients = experiment_.clients) {
    const auto able = std::ranges::count_if(clients->members, [&](const Client& client) {
      return client.samples[0] > 0 && find_offer(present, client.name) != nullptr;
    });
    if (able < clients->needed()) return std::nullopt;
    std::erase_if(present, [&](const Offer& offer) { return clients->find(offer.device) != nullptr; });
  }
  if (experiment_.placement.empty())
    return balance(model, costs_, 0, static_cast<int>(model.operations.size()), present);

  Placement written = experiment_.placement;
  std::vector<Offer> spares = spares_of(written, present);
  for (const PlacedStage& stage : written) {
    if (stage.on_clients || find_offer(present, stage.device) != nullptr) continue;
    if (stage.pinned || present.empty()) return std::nullopt;
    if (spares.empty()) continue;
    const std::string lost = stage.device;
    for (PlacedStage& other : written)
      other.device = other.device == lost && !other.pinned ? spares[0].device : other.device;
    spares.erase(spares.begin());
  }

  Placement placement;
  for (auto first = written.begin(); first != written.end();) {
    const auto last =
        first->pinned ? first + 1 : std::ranges::find(first, written.end(), true, &PlacedStage::pinned);
    std::vector<Offer> survivors;
    for (const PlacedStage& stage : std::span(first, last)) {
      if (const Offer* offer = find_offer(present, stage.device)) survivors.push_back(*offer);
    }
    if (first->on_clients || std::ssize(survivors) == last - first) {
      placement.insert(placement.end(), first, last);
    } else {
      survivors.erase(std::ranges::unique(survivors, {}, &Offer::device).begin(), survivors.end());
      // Beside pinned stages and with no survivor, it joins the device with the most memory.
      if (survivors.empty())
        survivors.push_back(*std::ranges::max_element(present, {}, [](const Offer& offer) {
          return offer.memory_bytes == 0 ? INT64_MAX : offer.memory_bytes;
        }));
      std::ranges::copy(
          balance(model, costs_, placement.empty() ? 0 : placement.back().end, (last - 1)->end, survivors),
          std::back_inserter(placement));
    }
    first = last;
  }
  return placement;
}

}  // namespace baton
