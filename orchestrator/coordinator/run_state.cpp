#include "baton/orchestrator/coordinator/run_state.h"

#include <algorithm>

namespace baton {

RunState::RunState(const work::Prepared& prepared, const CoordinatorOptions& chosen, Membership& agents,
                   Outbox& effects)
    : schedule(*prepared.schedule),
      options(chosen),
      membership(agents),
      outbox(effects),
      progress(schedule, prepared.start.step),
      state(experiment(), prepared.start),
      checkpoints(experiment().recovery, prepared.start.step, outbox),
      early_stopping(schedule, state),
      profiler(schedule, *prepared.kernels, membership),
      faults(experiment(), prepared.start.step, membership, outbox),
      recoveries(experiment().recovery, progress, outbox),
      completion(experiment().completion) {
  membership.set_step(progress.step());
}

Names RunState::first_devices() const {
  const Placement& written = experiment().placement;
  Names devices;
  for (const Offer& offer : listed_offers(experiment())) {
    const bool has_stage =
        written.empty() || std::ranges::count(written, offer.device, &PlacedStage::device) > 0;
    const bool is_awaited = is_client(offer.device) ? !membership.device(offer.device).optional : has_stage;
    if (is_awaited) devices.push_back(offer.device);
  }
  return devices;
}

Error RunState::failure_of(const std::string& device, const Failure& failure) const {
  return error(failure.code, "device '{}': {}", device, failure.message).at(membership.device(device).where);
}

void RunState::take_failure_of_idle(const std::string& device, const Failure& failure) {
  if (!has_run && std::ranges::count(first_devices(), device) > 0) throw failure_of(device, failure);
  membership.lose(device, failure.message, failure);
}

void RunState::close_items(int64_t end) {
  for (Report& report : progress.close(outbox.now_ms(), end)) {
    if (const auto* evaluation = std::get_if<EvaluationReport>(&report)) early_stopping.note(*evaluation);
    outbox.report(std::move(report));
  }
  membership.set_step(progress.step());
  recoveries.note_progress();
  if (std::optional<Error> divergence = progress.divergence()) throw *std::move(divergence);
  state.settle(progress.done());
}

bool RunState::apply_early_stopping() {
  checkpoints.offer(state.newest());
  // A decision changes the newest checkpoint, and the disk must get that as training left it.
  if (checkpoints.offered_step() < state.newest().step) return false;
  const std::optional<Verdict> verdict = early_stopping.decide();
  if (!verdict) return false;
  outbox.report(*verdict);
  faults.cancel();
  progress.skip_to(schedule.closing_test());
  return true;
}

bool RunState::has_trained(const Segment& segment) const {
  if (early_stopping.has_decided()) return true;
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
  const bool has_steps_left =
      state.newest().step < segment.phase->last_step() && !early_stopping.has_decided();
  const Segment* filling = has_steps_left ? schedule.filling(*segment.phase) : nullptr;
  if (cache.filling != filling) cache = {.filling = filling};

  const Segment& next = cache.needs_filling() ? *cache.filling : segment;
  if (placing && &placing->segment() == &next) return;
  progress.pause();
  placing.emplace(schedule, next, membership, profiler, outbox);
}

void RunState::check_invariants() const {
  progress.check_invariants();
  state.check_invariants();
  checkpoints.check_invariants();
  // Otherwise a resumed run would leave steps out of its log.
  BATON_CHECK(state.newest().step <= progress.step());
  BATON_CHECK(checkpoints.offered_step() <= state.newest().step);
}

}  // namespace baton
