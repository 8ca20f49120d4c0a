#include "baton/orchestrator/coordinator/states/waiting.h"

#include <algorithm>
#include <cmath>

namespace baton {
namespace {

/// Stands for the secrets of the lots and the noise, and for the data that they meet.
Checksum drawing_secrets(const RunState& run) {
  const Secret fingerprint = run.options.privacy_secret.derive("fingerprint");
  Checksum sum;
  sum.add(std::as_bytes(std::span(fingerprint.bytes)));
  // One client more moves the batches of the others to other steps.
  if (run.experiment().clients) sum.add(std::to_string(run.experiment().clients->members.size()));
  for (const OwnedBlock& block : run.experiment().owned) sum.add(std::to_string(block.checksum));
  if (run.experiment().are_owners_local()) return sum;
  for (const OwnedBlock& block : run.experiment().owned) sum.add(run.membership.bound_key(block.device));
  return sum;
}

}  // namespace

Waiting::Waiting(RunState& run, next::Wait wait)
    : run_(run),
      absences_(run.membership, run.outbox),
      since_ms_(run.outbox.awake_ms()),
      expected_(std::move(wait.expected)),
      grace_ms_(wait.grace_ms) {}

void Waiting::take_change(const Change& change) {
  if (change.kind == Change::Kind::joined) absences_.forget(change.device);
  has_news_ = true;
  // Clients come and go too often to plan again for each, and a deployment does not name them. It only has
  // to fit the smallest.
  if (run_.is_client(change.device)) {
    const bool is_smaller =
        asked_ && run_.membership.has(change.device) && !run_.placing->is_fitted_for(change.device);
    if (!is_smaller) return;
  }
  asked_.reset();
  deployment_.reset();
}

bool Waiting::has_waited_too_long() const {
  return run_.outbox.awake_ms() - since_ms_ > static_cast<double>(run_.experiment().recovery.wait_ms);
}

bool Waiting::has_quorum(const Names& absent) const {
  const std::optional<Clients>& clients = run_.experiment().clients;
  const auto is_client = [&](const std::string& device) { return run_.is_client(device); };
  if (!run_.trains() || !clients || !clients->quorum || clients->has_workers ||
      !std::ranges::all_of(absent, is_client))
    return false;
  return std::ranges::count_if(keys_of(run_.membership.members()), is_client) >= *clients->quorum;
}

bool Waiting::await_expected() {
  const Recovery& recovery = run_.experiment().recovery;
  const double waited_ms = run_.outbox.awake_ms() - since_ms_;
  Names absent = run_.membership.missing(expected_);
  std::erase_if(absent,
                [&](const std::string& device) { return run_.membership.exit_of(device) != nullptr; });
  // A site that is reading its data has come in time.
  const bool is_any_answering =
      std::erase_if(absent, [&](const std::string& device) { return run_.sites.is_answering(device); }) > 0;
  if (!absent.empty() && has_quorum(absent))
    grace_ms_ = std::min(grace_ms_, waited_ms + static_cast<double>(recovery.heartbeat_timeout_ms));
  if (!is_any_answering && (absent.empty() || waited_ms >= grace_ms_)) {
    expected_.clear();
    return false;
  }
  for (const std::string& device : absent) {
    // A local agent is named only once it is overdue.
    const bool is_overdue = waited_ms >= static_cast<double>(recovery.heartbeat_timeout_ms);
    if (is_overdue || !run_.membership.device(device).is_local()) absences_.report(device, "");
  }
  // A new run has no grace period. It waits for all its devices, without end unless the experiment states
  // one.
  if (!absent.empty() && std::isinf(grace_ms_) && recovery.wait_is_stated && has_waited_too_long())
    throw error(Code::lost, "{} did not join within {} ms", quoted_list(absent), recovery.wait_ms);
  return true;
}

Names Waiting::unmeasured_devices() const {
  if (!run_.trains()) return {};
  const Names members = keys_of(run_.membership.members());
  // After the first time, a client's return is no reason to hold everyone up: no placement depends on it.
  const bool is_first_time = !run_.profiler.knows_any();
  const auto is_reason = [&](const std::string& device) {
    return !run_.profiler.knows(device) && (is_first_time || !run_.is_client(device));
  };
  if (std::ranges::none_of(members, is_reason)) return {};
  // The known devices take part too, for their links to the new ones.
  Names devices = members;
  std::erase_if(devices, [&](const std::string& device) { return run_.is_client(device) && !is_first_time; });
  return devices;
}

void Waiting::advance() {
  run_.budget.rewind(run_.state.newest().step);
  if (run_.apply_early_end()) {
    // Its decision has changed the weights and the place in the schedule, which a request may have taken.
    asked_.reset();
    deployment_.reset();
    has_news_ = true;
  }
  if (run_.is_finished()) {
    run_.recoveries.note_finish();
    Outcome outcome{.weights = run_.state.newest().state};
    const bool delivers = run_.trains() && !run_.experiment().model_receivers().empty();
    // A run that is resumed after its last step first gives its sites a moment to come.
    if (delivers && await_expected()) return;
    leave_for(delivers ? Transition(next::Deliver{std::move(outcome)}) : next::Close{std::move(outcome)});
    return;
  }
  if (run_.must_regroup()) {
    leave_for(next::Regroup{});
    return;
  }
  if (asked_ || await_expected()) return;
  if (run_.placing) run_.placing->forget_doubted_links();
  if (Names devices = unmeasured_devices(); !devices.empty()) {
    leave_for(next::Measure{std::move(devices)});
  } else if (run_.options.only_measures) {
    leave_for(next::Close{});
  } else if (has_news_) {
    has_news_ = false;
    if (run_.experiment().protects_samples())
      run_.budget.draw_from(drawing_secrets(run_), run_.state.newest().step);
    run_.rewind();
    asked_ = run_.placing->ask_for_next(!run_.has_run);
  } else {
    await(find_lack());
  }
}

bool Waiting::give_up_gpus(const Names& devices) {
  // A device that is away may come back, and make room without that.
  const auto is_away = [&](const Device& device) {
    return !device.optional && !run_.is_client(device.name) && !run_.membership.has(device.name);
  };
  if (devices.empty() || std::ranges::any_of(run_.experiment().devices, is_away)) return false;
  for (const std::string& device : devices) {
    run_.profiler.give_up_gpu(device);
    run_.outbox.note(
        {.kind = EventKind::rebalancing,
         .device = device,
         .step = run_.progress.step(),
         .detail = fmt::format("'{}' takes its CPU, because its GPU has too little memory", device)});
  }
  has_news_ = true;
  return true;
}

void Waiting::take_deployment(work::Placed placed) {
  if (give_up_gpus(placed.too_small_gpus)) return;
  deployment_ = run_.placing->take(std::move(placed));
  if (deployment_) {
    const OptimizerGroups& optimizers = run_.placing->segment().phase->training.optimizers;
    asked_ = run_.outbox.ask(work::Hash{run_.state.unhashed(start_names(deployment_->stages, optimizers))});
    return;
  }
  // If a written placement does not fit with all its devices there, waiting cannot help.
  const Placement& written = run_.experiment().placement;
  const auto is_there = [&](const PlacedStage& stage) {
    return stage.on_clients || run_.membership.missing(stage.devices()).empty();
  };
  const std::optional<Error>& misfit = run_.placing->misfit();
  if (misfit && !run_.has_run && !written.empty() && std::ranges::all_of(written, is_there))
    throw Error(*misfit);
}

void Waiting::take_answer(work::Answer& answer) {
  if (asked_ != answer.id) return;
  asked_.reset();
  if (!deployment_) {
    take_deployment(std::move(answer.get<work::Placed>()));
    return;
  }
  run_.state.remember_checksums(answer.get<work::Hashed>().checksums);
  leave_for(next::Generate{deployment_});
}

Waiting::Lack Waiting::find_lack() const {
  const Experiment& experiment = run_.experiment();
  const Membership& membership = run_.membership;
  if (const std::optional<Clients>& clients = experiment.clients) {
    Names able = clients->has_workers ? clients->seats : Names{};
    for (const Client& client : clients->members) {
      if (!clients->has_workers && (client.samples[kTraining] > 0 || !client.is_described))
        able.push_back(client.name);
    }
    const Lack lack{.devices = membership.missing(able),
                    .why = clients->has_workers
                               ? "no worker is left"
                               : fmt::format("a round needs {} client(s) ({})", clients->needed(),
                                             clients->needed() == clients->secure_threshold
                                                 ? "the threshold of secure aggregation"
                                                 : "min_clients"),
                    .spare = std::ssize(able) - (clients->has_workers ? 1 : clients->needed())};
    if (std::ssize(lack.devices) > lack.spare) return lack;
  }

  std::set<std::string> pinned;
  for (const PlacedStage& stage : experiment.placement) {
    // Any one replica is enough.
    const bool has_none = membership.missing(stage.devices()).size() == stage.devices().size();
    if (stage.pinned && !stage.on_clients && has_none) pinned.insert(stage.device);
  }
  for (const OwnedBlock& owned : experiment.owned) {
    if (!experiment.clients) pinned.insert(owned.device);
  }
  if (Names absent = membership.missing({pinned.begin(), pinned.end()}); !absent.empty())
    return {.devices = std::move(absent), .why = "a stage is pinned to it"};

  // Any one of the other devices may be enough.
  Lack lack{.devices = membership.missing(names_of(experiment.devices))};
  std::erase_if(lack.devices, [&](const std::string& device) { return run_.is_client(device); });
  lack.spare = std::ssize(lack.devices) - 1;
  const std::optional<Error>& misfit = run_.placing->misfit();
  if (misfit && !membership.members().empty()) {
    lack.why = fmt::format("the model does not fit without it: {}", misfit->what());
  } else {
    lack.why = experiment.clients ? "no device is left but clients" : "no device is left";
  }
  return lack;
}

void Waiting::await(const Lack& lack) {
  if (lack.devices.empty())
    throw run_.placing->misfit().value_or(error(Code::limit, "no placement fits: {}", lack.why));
  int64_t lost_for_good = 0;
  for (const std::string& device : lack.devices) {
    const std::optional<Error> loss = absences_.final_loss(device);
    if (!loss || run_.faults.would_revive(device)) continue;
    if (++lost_for_good > lack.spare) throw loss->within("the run cannot go on, since " + lack.why);
  }
  for (const std::string& device : lack.devices) {
    if (absences_.report(device, lack.why)) run_.faults.revive(device);
  }
  if (has_waited_too_long()) {
    throw error(Code::lost, "{} did not return within {} ms, and {}", quoted_list(lack.devices),
                run_.experiment().recovery.wait_ms, lack.why);
  }
}

void Waiting::check_invariants() const {
  BATON_CHECK(run_.state.expected_count() == 0);
  BATON_CHECK(!asked_ || run_.outbox.is_pending(*asked_));
  BATON_CHECK(!deployment_ || asked_);
}

}  // namespace baton
