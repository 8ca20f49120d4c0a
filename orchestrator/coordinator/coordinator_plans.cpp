// How a generation begins: the coordinator waits for devices, has them measured, and plans. Also when to plan
// again.
#include <algorithm>
#include <cmath>
#include "baton/engine/base/units.h"
#include "baton/orchestrator/coordinator/coordinator.h"

namespace baton {
namespace {

/// How long the state of the pieces that change devices takes to reach them.
double transfer_s(const Experiment& experiment, const Costs& costs, const Fleet& fleet, const Placement& from,
                  const Placement& to) {
  std::map<std::string, double> seconds = {{"", 0}};
  for (const Piece& piece : costs.pieces) {
    const auto device_in = [&](const Placement& placement) {
      return std::ranges::lower_bound(placement, piece.end, {}, &PlacedStage::end)->device;
    };
    if (device_in(from) == device_in(to)) continue;
    seconds[device_in(to)] +=
        (piece.frozen_bytes + piece.updated_bytes + piece.optimizer_bytes) /
        fleet.link(experiment, Party::orchestrator(), Party::device(device_in(to))).bytes_per_s;
  }
  return std::ranges::max_element(seconds, {}, [](const auto& entry) { return entry.second; })->second;
}

}  // namespace

// The planner's own choice waits for a device to be measured. A written placement and a client need no
// figures.
Situation Coordinator::situation() const {
  const bool needs_figures =
      experiment_.placement.empty() && program_.purpose() == Program::Purpose::training;
  std::vector<Offer> offers = roster_.offers();
  std::erase_if(offers, [&](const Offer& offer) {
    return unfit_.contains(offer.device) ||
           (needs_figures && !surveyor_.knows(offer.device) && experiment_.client(offer.device) == nullptr);
  });
  return {std::move(offers), surveyor_.fleet()};
}

std::optional<Deployment> Coordinator::choose_deployment() {
  if (!placer_) return std::nullopt;
  if (unfit_.empty()) misfit_.reset();
  for (const bool goes_on : {true, false}) {
    try {
      if (!goes_on) return placer_->plan(situation(), !has_run_);
      if (auto same = wish_.empty() ? std::nullopt : placer_->fit(wish_, situation())) return same;
    } catch (const Error& failure) {
      misfit_ = failure;
    }
  }
  return std::nullopt;
}

Names Coordinator::present_clients() const {
  Names clients;
  for (const Offer& offer : roster_.offers()) {
    if (experiment_.client(offer.device) != nullptr) clients.push_back(offer.device);
  }
  return clients;
}

bool Coordinator::must_move() {
  if (deployment_.devices(present_clients()) != working_) return true;
  if (experiment_.placement.empty())
    return !placer_ || std::isinf(placer_->forecast(deployment_.placement, situation()).step_s);
  const std::optional<Deployment> chosen = choose_deployment();
  return !chosen || chosen->placement != deployment_.placement;
}

void Coordinator::consider_moving() {
  if (!experiment_.placement.empty() || draining_ || !placer_) return;
  const Situation now = situation();
  std::map<std::string, double> paces;
  for (const Offer& offer : now.offers)
    paces[offer.device] = now.fleet.pace(experiment_.device(offer.device));
  if (paces.size() < 2 || !balancer_.is_worth_a_look(now_ms_, paces)) return;
  const Placement& current = deployment_.placement;
  Placement better = placer_->place(now).value_or(current);
  Balancer::Proposal proposal{placer_->forecast(current, now).step_s, placer_->forecast(better, now).step_s,
                              segment_->phase->last_step() - ledger_.step(),
                              transfer_s(experiment_, placer_->costs(), now.fleet, current, better)};
  if (!balancer_.approves(now_ms_, proposal)) return;
  report({.event = "rebalancing",
          .step = ledger_.step(),
          .detail = fmt::format("a step should take {} instead of {}", format_seconds(proposal.proposed_s),
                                format_seconds(proposal.current_s))});
  wish_ = std::move(better);
  draining_ = true;
}

void Coordinator::choose_segment() {
  ledger_.rewind(vault_.newest().step);
  const Segment* next = &program_.segment_at(ledger_.done());
  const Phase& phase = *next->phase;
  if (ledger_.done() == next->first) vault_.forget_optimizer_state();
  const Segment* filling =
      vault_.newest().step < phase.last_step() && !judge_.is_over() ? program_.filling(phase) : nullptr;
  if (cache_ && &cache_->filling() != filling) cache_.reset();
  if (!cache_ && filling != nullptr) cache_.emplace(*filling, folder_);
  if (cache_ && !cache_->is_full()) next = filling;
  if (std::exchange(segment_, next) == next) return;
  ledger_.pause();
  placer_.emplace(experiment_, *segment_, catalog_);
  feeder_.emplace(program_, phase);
  wish_.clear();
  unfit_.clear();
}

void Coordinator::try_to_start() {
  if (interrupted_) return close({Outcome::Status::interrupted});
  consult_judge();
  if (has_trained(program_.segments().back()) && ledger_.reported() == program_.size())
    return close({.weights = vault_.newest().state});
  if (const Names absent = roster_.missing(expected_); !absent.empty() && now_ms_ < grace_ms_)
    return wait_for(absent, "");
  expected_.clear();
  const auto is_known = [&](const auto& entry) { return surveyor_.knows(entry.first); };
  if (program_.purpose() == Program::Purpose::training && !std::ranges::all_of(roster_.members(), is_known)) {
    begin_generation(State::surveying, keys_of(roster_.members()));
    report({"measuring"});
    return send(surveyor_.begin(relayed_pairs()));
  }
  if (only_measures_) return close({});
  if (std::exchange(members_changed_, false)) {
    choose_segment();
    if (auto deployment = choose_deployment()) return start_generation(*std::move(deployment));
    const auto is_there = [&](const PlacedStage& stage) {
      return stage.on_clients || roster_.find(stage.device) != nullptr;
    };
    if (misfit_ && !has_run_ && !experiment_.placement.empty() &&
        std::ranges::all_of(experiment_.placement, is_there))
      return close({Outcome::Status::failed, misfit_});
  }
  wait_for_missing();
}

void Coordinator::wait_for_missing() {
  if (const std::optional<Clients>& clients = experiment_.clients) {
    const auto able = std::ranges::count_if(
        present_clients(), [&](const std::string& name) { return clients->find(name)->samples[0] > 0; });
    if (able < clients->needed())
      return wait_for(roster_.missing(names_of(clients->members)),
                      fmt::format("a round needs {} client(s) (min_clients)", clients->needed()));
  }
  Names pinned;
  for (const PlacedStage& stage : experiment_.placement) {
    if (stage.pinned && !stage.on_clients && std::ranges::count(pinned, stage.device) == 0)
      pinned.push_back(stage.device);
  }
  for (const OwnedBlock& owned : experiment_.owned) {
    if (!experiment_.clients && std::ranges::count(pinned, owned.device) == 0) pinned.push_back(owned.device);
  }
  if (const Names absent = roster_.missing(pinned); !absent.empty())
    return wait_for(absent, "a stage is pinned to it");
  Names absent = roster_.missing(names_of(experiment_.devices));
  std::erase_if(absent, [&](const std::string& device) { return experiment_.client(device) != nullptr; });
  wait_for(absent, roster_.members().empty() || !misfit_
                       ? fmt::format("no device is left{}", experiment_.clients ? " but clients" : "")
                       : fmt::format("the model does not fit without it: {}", misfit_->what()));
}

void Coordinator::wait_for(const Names& devices, const std::string& why) {
  const Recovery& recovery = experiment_.recovery;
  // A local agent is named only once it is overdue.
  Names shown = devices;
  if (why.empty() && now_ms_ < static_cast<double>(recovery.heartbeat_timeout_ms))
    std::erase_if(shown, [&](const std::string& device) { return experiment_.device(device).is_local(); });
  if (std::exchange(reported_missing_, shown) != shown) {
    for (const std::string& device : shown) report({.event = "waiting", .device = device, .detail = why});
    // No step can come that would bring these.
    for (const Fault& fault : std::span(experiment_.faults).subspan(next_fault_)) {
      const bool revives = fault.action == Fault::Action::start || fault.action == Fault::Action::thaw;
      if (revives && !why.empty() && std::ranges::count(devices, fault.device) > 0)
        effects_.emplace_back(fault);
    }
  }
  const bool has_deadline = std::isinf(grace_ms_) && why.empty() ? recovery.wait_is_stated : !why.empty();
  if (!devices.empty() &&
      (!has_deadline || now_ms_ - waiting_since_ms_ <= static_cast<double>(recovery.wait_ms)))
    return;
  if (devices.empty())
    return close(
        {Outcome::Status::failed, misfit_.value_or(error(Code::limit, "no placement fits: {}", why))});
  close({Outcome::Status::failed,
         error(Code::lost, "{} did not {} within {} ms{}", quoted_list(devices),
               why.empty() ? "join" : "return", recovery.wait_ms, why.empty() ? "" : ", and " + why)});
}

void Coordinator::begin_generation(State state, Names devices) {
  state_ = state;
  ++generation_;
  working_ = std::move(devices);
  reported_missing_.clear();
  grace_ms_ = 0;
  moved_ms_ = uploaded_ms_ = planned_ms_ = now_ms_;
}

DevicePairs Coordinator::relayed_pairs() const {
  constexpr int kLossesBeforeRelay = 2;
  DevicePairs relayed;
  for (const auto& [pair, losses] : link_losses_) {
    if (losses >= kLossesBeforeRelay) relayed.insert(pair);
  }
  return relayed;
}

void Coordinator::start_generation(Deployment deployment) {
  deployment_ = std::move(deployment);
  if (experiment_.placement.empty()) wish_ = deployment_.placement;
  begin_generation(State::loading, deployment_.devices(present_clients()));
  loading_ = {working_.begin(), working_.end()};
  next_ = segment_->fills_cache && cache_ ? cache_->filled() : ledger_.done();
  dispatcher_ = std::make_unique<Dispatcher>(experiment_, deployment_);
  dispatcher_->watch(profiles_, traces_);
  if (experiment_.clients && feeder_)
    rounds_ = std::make_unique<Rounds>(program_, *experiment_.clients, *segment_->phase, deployment_,
                                       *dispatcher_, *feeder_, vault_);
  if (setback_) {
    setback_->planned_ms = now_ms_;
    setback_->replayed_steps = ledger_.step() - vault_.newest().step;
  }
  effects_.emplace_back(Planned{deployment_.placement, segment_->phase->name, segment_->fills_cache,
                                present_clients(), deployment_.forecast});
  for (auto& [device, plan] :
       make_plans(experiment_, *segment_, deployment_, working_, roster_, vault_, relayed_pairs())) {
    plan.start.lineage = lineage_;
    send(device, std::move(plan));
  }
}

}  // namespace baton
