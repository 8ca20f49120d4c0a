// Decides where the stages go, given the devices that are there. The first plan, a recovery and a rebalancing
// all ask it.
#pragma once

#include <optional>
#include "baton/orchestrator/planner/deployment.h"
#include "baton/orchestrator/planner/search.h"

namespace baton {

/// The devices that there are, and what is known of them. It must outlive the call that it is given to.
struct Situation {
  std::vector<Offer> offers;
  const Fleet& fleet;
};

class Placer {
 public:
  /// The arguments must outlive the placer.
  Placer(const Experiment& experiment, const Segment& segment, const Catalog& catalog);

  const Costs& costs() const { return costs_; }

  /// The fastest deployment that fits. A written placement holds where its devices are there; a lost device's
  /// stages go to a spare if there is one, and else the unpinned stages around them are planned anew. With
  /// `insists`, a written placement that does not fit is not worked around.
  ///
  /// Nothing if a device that cannot be done without is missing. Throws if nothing fits.
  std::optional<Deployment> plan(const Situation& situation, bool insists) const;

  /// Nothing if one of its devices is missing. Throws, naming the device, if it does not fit. With `counts`,
  /// the forecast has the memory that the agents will count.
  std::optional<Deployment> fit(const Placement& placement, const Situation& situation,
                                bool counts = false) const;
  /// By the estimate alone, with this many micro-batches or, for 0, the experiment's.
  Forecast forecast(const Placement& placement, const Situation& situation, int micro_batches = 0) const;
  /// For a placement that is running, whose replicas keep the micro-batches that they have been dealt.
  double running_step_s(const Placement& placement, const std::vector<Replicas>& dealt,
                        const Situation& situation) const;
  /// The shortest step that the planner would find by itself. A device
  /// may be offered twice, for another like it.
  double shortest_step_s(const Situation& situation) const;
  /// The placement that plan() would try first. Nothing if a needed device is missing.
  std::optional<Placement> place(const Situation& situation, int micro_batches = 0) const;

  /// For comparison, and for `split: even`: equal numbers of operations on all devices in their order, or all
  /// on one. Pins still hold.
  Placement equal_split(const Situation& situation) const;
  Placement all_on(const std::string& device, const Situation& situation) const;

 private:
  /// One stage that the search must leave as it is.
  struct Fixed {
    int begin = 0;
    PlacedStage stage;
  };

  /// The offers as the estimator takes them: one for the group in place of its clients, and none above the
  /// memory that is free.
  std::vector<Offer> usable(const Situation& situation) const;
  std::vector<Fixed> held_stages() const;
  /// The written placement, with spares in the place of lost devices. Lost replicas without one are left out.
  /// Nothing if a pinned stage has no device.
  std::optional<Placement> with_spares(const std::vector<Offer>& offers) const;
  std::vector<Slice> search_freely(const std::vector<Offer>& offers, Estimator& estimator) const;
  std::optional<Placement> mend_written(const std::vector<Offer>& offers, Estimator& estimator) const;
  std::vector<Pin> pins_of(const std::vector<Fixed>& fixed, const std::vector<Offer>& offers) const;
  Placement to_placement(const std::vector<Slice>& slices, const std::vector<Fixed>& fixed,
                         const std::vector<Offer>& offers) const;
  Placement with_holders(const std::vector<Slice>& free, const std::vector<Offer>& offers) const;
  std::vector<Slice> to_slices(const Placement& placement, const std::vector<Offer>& offers) const;
  void check_operators(const Placement& placement, const Fleet& fleet) const;
  /// As fit(). If it throws because one device has too little memory, `device` names that one.
  std::optional<Deployment> try_fit(const Placement& placement, const Situation& situation, bool counts,
                                    std::optional<std::string>& device) const;
  Error nothing_fits(const Situation& situation, const Error& last) const;

  const Experiment& experiment_;
  const Segment& segment_;
  const Catalog& catalog_;
  Costs costs_;
};

}  // namespace baton
