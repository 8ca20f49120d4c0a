#include "baton/orchestrator/coordinator/run_state.h"

#include <algorithm>

namespace baton {

RunState::RunState(const work::Prepared& prepared, const std::optional<Continuation>& earlier,
                   const CoordinatorOptions& chosen, Membership& agents, Outbox& effects)
    : schedule(*prepared.schedule),
      options(chosen),
      membership(agents),
      outbox(effects),
      progress(schedule, prepared.start.step),
      state(experiment(), prepared.start),
      checkpoints(experiment().recovery, prepared.start.step, outbox),
      early_stopping(schedule, state),
      budget(schedule, earlier ? earlier->draws : options.draws, prepared.start.step, outbox),
      profiler(schedule, *prepared.kernels, membership),
      faults(experiment(), earlier ? earlier->reported_step : prepared.start.step, membership, outbox),
      recoveries(experiment().recovery, progress, outbox),
      sites(experiment(), membership, outbox),
      completion(experiment().completion),
      has_run(earlier && earlier->has_run) {
  if (earlier) progress.take_as_reported(earlier->reported_step, earlier->has_evaluated);
  membership.set_step(progress.step());
  if (trains()) membership.shown().steps = experiment().steps();
}

Names RunState::first_devices() const {
  const Placement& written = experiment().placement;
  Names devices;
  for (const Offer& offer : listed_offers(experiment())) {
    const bool works = written.empty() || has_stage(written, offer.device);
    const bool is_awaited = is_client(offer.device) ? !membership.device(offer.device).optional : works;
    if (is_awaited) devices.push_back(offer.device);
  }
  // A new run has already done without the sites that are late. One that is resumed gives those that were
  // added a moment to come.
  for (const OwnedBlock& owned : experiment().owned) {
    if (!owned.is_described && (progress.step() == 0 || !trains())) std::erase(devices, owned.device);
  }
  return devices;
}

void RunState::dismiss_if_unknown(const std::string& device) {
  if (trains() || !is_client(device) || experiment().clients->has_workers) return;
  const Clients& clients = *experiment().clients;
  if (!clients.members[clients.seat_of(device).value()].is_described)
    membership.dismiss(device, Stop{"it had no part in the run, so this command does without it"});
}

bool RunState::must_regroup() const {
  return sites.next_news() != nullptr && state.newest().step < experiment().steps() && !has_ended_early();
}

Error RunState::failure_of(const std::string& device, const Failure& failure) const {
  return error(failure.code, "device '{}': {}", device, failure.message).at(membership.device(device).where);
}

void RunState::take_failure_of_idle(const std::string& device, const Failure& failure) {
  // With a quorum, a site's no or its bad file is its own matter. It may mend that, and come again.
  const bool is_optional_site =
      is_client(device) && experiment().clients->quorum && membership.device(device).joins();
  if (!has_run && !is_optional_site && std::ranges::count(first_devices(), device) > 0)
    throw failure_of(device, failure);
  membership.lose(device, failure.message, failure);
}

void RunState::close_items(int64_t end) {
  for (Report& report : progress.close(outbox.now_ms(), end)) {
    if (const auto* evaluation = std::get_if<EvaluationReport>(&report)) early_stopping.note(*evaluation);
    if (auto* step = std::get_if<StepReport>(&report)) {
      step->epsilon = budget.epsilon_after(step->step);
      if (!step->epsilon && step->samples > 0) membership.shown().loss = step->loss;
    }
    outbox.report(std::move(report));
  }
  membership.set_step(progress.step());
  recoveries.note_progress();
  if (std::optional<Error> divergence = progress.divergence()) throw *std::move(divergence);
  state.settle(progress.done());
}

bool RunState::apply_early_end() {
  checkpoints.offer(state.newest());
  // A decision changes the newest checkpoint, and the disk must get that as training left it.
  if (checkpoints.offered_step() < state.newest().step) return false;
  if (const std::optional<Verdict> verdict = early_stopping.decide()) {
    outbox.report(*verdict);
    progress.skip_to(schedule.closing_test());
  } else if (!has_ended_early() && budget.ends_with(state.newest().step)) {
    end_at_budget();
  } else {
    return false;
  }
  faults.cancel();
  return true;
}

void RunState::end_at_budget() {
  const int64_t step = state.newest().step;
  if (step == 0)
    throw error(Code::limit,
                "the privacy budget is spent, and all steps were lost before their first checkpoint")
        .hint("a new run spends a further budget; give it a low recovery.checkpoint_every");
  is_budget_spent_ = true;
  outbox.note({.kind = EventKind::spent,
               .step = step,
               .detail = fmt::format("the privacy budget is spent, so the run ends with step {} of {}", step,
                                     experiment().steps())});
  const std::optional<Verdict> verdict = early_stopping.give_up();
  if (verdict) outbox.report(*verdict);
  progress.end_training(step);
  // Weights that early stopping has not chosen have yet to be evaluated.
  progress.skip_to(verdict ? schedule.closing_test() : schedule.sequence_after(experiment().steps()));
}

bool RunState::has_trained(const Segment& segment) const {
  if (has_ended_early()) return true;
  return !early_stopping.is_watching(segment) && schedule.is_trained(segment, state.newest().step);
}

bool RunState::is_segment_done() const {
  return progress.done() == placing->segment().end && has_trained(placing->segment());
}

bool RunState::is_finished() const {
  return has_trained(schedule.segments().back()) && progress.reported() == schedule.size();
}

void RunState::rewind() {
  progress.rewind(state.newest().step);
  const Segment& segment = schedule.segment_at(progress.done());
  if (progress.done() == segment.first) state.forget_optimizer_state();

  // Evaluations do not use the cache, so it is not filled for those alone.
  const bool has_steps_left = state.newest().step < segment.phase->last_step() && !has_ended_early();
  const Segment* filling = has_steps_left ? schedule.filling(*segment.phase) : nullptr;
  if (cache.filling != filling) cache = {.filling = filling};

  const Segment& next = cache.needs_filling() ? *cache.filling : segment;
  if (placing && &placing->segment() == &next) return;
  progress.pause();
  placing.emplace(schedule, next, membership, profiler, outbox);
}

Commitments& RunState::commitments_at(int64_t item) {
  const int64_t step = schedule.at(item).order.step;
  commitments_.erase(commitments_.begin(), commitments_.lower_bound(step));
  return commitments_.try_emplace(step, experiment().clients->secure_threshold).first->second;
}

void RunState::check_invariants() const {
  progress.check_invariants();
  state.check_invariants();
  checkpoints.check_invariants();
  budget.check_invariants();
  // Otherwise a resumed run would leave steps out of its log.
  BATON_CHECK(state.newest().step <= progress.step());
  BATON_CHECK(checkpoints.offered_step() <= state.newest().step);
}

}  // namespace baton
