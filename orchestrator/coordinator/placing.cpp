#include "baton/orchestrator/coordinator/placing.h"

#include "baton/engine/base/units.h"

namespace baton {

std::vector<Offer> present_offers(const Experiment& experiment, const Membership& membership) {
  std::vector<Offer> offers;
  for (const Device& device : experiment.devices) {
    const auto member = membership.members().find(device.name);
    if (member != membership.members().end() && !member->second.is_leaving())
      offers.push_back({device.name, member->second.memory_bytes, member->second.disk_bytes});
  }
  return offers;
}

std::vector<Offer> Placing::offers() const {
  const Experiment& experiment = schedule_.experiment();
  // The planner's own choice waits for a device to be measured. A written placement and a client need no
  // figures.
  const bool needs_figures = !is_written() && schedule_.purpose() == RunSchedule::Purpose::training;
  std::vector<Offer> usable = present_offers(experiment, membership_);
  std::erase_if(usable, [&](const Offer& offer) {
    const bool lacks_figures =
        needs_figures && !profiler_.knows(offer.device) && !experiment.is_in_group(offer.device);
    return lacks_figures || excluded_.contains(offer.device);
  });
  return usable;
}

work::Id Placing::ask(bool insists) {
  return outbox_.ask(work::Place{.segment = &segment_,
                                 .offers = offers(),
                                 .fleet = profiler_.fleet(),
                                 .wish = wish_,
                                 .insists = insists});
}

work::Id Placing::ask_for_next(bool insists) {
  client_bytes_ = 0;
  for (const Offer& offer : offers()) {
    if (schedule_.experiment().is_in_group(offer.device))
      client_bytes_ = lower_limit(client_bytes_, offer.memory_bytes);
  }
  return ask(insists);
}

bool Placing::is_fitted_for(const std::string& client) const {
  return lower_limit(client_bytes_, membership_.members().at(client).memory_bytes) == client_bytes_;
}

std::shared_ptr<const Deployment> Placing::take(work::Placed placed) {
  // While a device is excluded, its reason is the better one if the planner has none.
  if (placed.misfit || excluded_.empty()) misfit_ = std::move(placed.misfit);
  if (placed.deployment && !is_written()) wish_ = placed.deployment->placement;
  review_.reset();
  return placed.deployment;
}

void Placing::exclude(const std::string& device, Error reason) {
  excluded_.insert(device);
  misfit_ = std::move(reason);
}

void Placing::begin_running(const Deployment& deployment, double loading_ms) {
  running_ = deployment.placement;
  dealt_ = deployment.replicas;
  balancer_.begin(outbox_.now_ms(), loading_ms, deployment.forecast, profiler_.fleet());
}

void Placing::review_members() {
  // The planner's own placement changes only for speed, which observe() follows.
  if (is_written()) review_ = ask(false);
}

void Placing::observe(const WorkReport& step) {
  const std::optional<Balancer::Observation> observation = balancer_.observe(outbox_.now_ms(), step);
  if (!observation) return;
  if (observation->calibration) profiler_.calibrate(*observation->calibration);
  for (const auto& [device, pace] : observation->paces) profiler_.set_pace(device, pace);

  // A written placement stays, but its replicas can be dealt other shares.
  const bool is_settled =
      is_written() ? std::ranges::none_of(dealt_, &Replicas::are_several) : wish_ != running_;
  if (is_settled || review_ || doubts_links_) return;
  const std::vector<Offer> usable = offers();
  if (observation->has_other_waits && !is_written() && usable.size() > 1 &&
      balancer_.approves_timing(outbox_.now_ms(), segment_.phase->last_step() - step.step)) {
    doubts_links_ = true;
    outbox_.note({.kind = EventKind::rebalancing,
                  .step = step.step,
                  .detail = "the devices wait otherwise than they did, so their links are timed again"});
    return;
  }
  std::map<std::string, double> paces;
  for (const Offer& offer : usable) {
    if (profiler_.knows(offer.device)) paces[offer.device] = profiler_.fleet().profiles.at(offer.device).pace;
  }
  if (paces.size() < 2 || !balancer_.is_worth_a_look(outbox_.now_ms(), paces)) return;
  review_ = outbox_.ask(work::Compare{.segment = &segment_,
                                      .offers = usable,
                                      .fleet = profiler_.fleet(),
                                      .current = running_,
                                      .dealt = dealt_});
}

void Placing::forget_doubted_links() {
  if (!doubts_links_) return;
  doubts_links_ = false;
  wish_.clear();
  profiler_.forget_all();
}

bool Placing::approves(const work::Compared& compared, int64_t step) {
  const Balancer::Proposal proposal{.current_s = compared.current_s,
                                    .proposed_s = compared.best_s,
                                    .steps_left = segment_.phase->last_step() - step,
                                    .transfer_s = compared.transfer_s};
  if (!balancer_.approves(outbox_.now_ms(), proposal)) return false;
  outbox_.note({.kind = EventKind::rebalancing,
                .step = step,
                .detail = fmt::format("a step should take {} instead of {}", format_seconds(compared.best_s),
                                      format_seconds(compared.current_s))});
  if (!is_written()) wish_ = compared.best;
  return true;
}

bool Placing::calls_for_move(work::Answer& answer, int64_t step) {
  if (review_ != answer.id) return false;
  review_.reset();
  if (const auto* compared = std::get_if<work::Compared>(&answer.result)) return approves(*compared, step);
  const std::shared_ptr<const Deployment>& chosen = answer.get<work::Placed>().deployment;
  return !chosen || chosen->placement != running_;
}

}  // namespace baton
