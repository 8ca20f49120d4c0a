#include "baton/orchestrator/coordinator/states/regrouping.h"

namespace baton {

void Regrouping::advance() {
  if (preparing_) return;
  // A replay from an earlier checkpoint would take the new data for rounds that did not have it.
  run_.checkpoints.require(run_.state.newest().step);
  if (!run_.checkpoints.insist(run_.state.newest()) || run_.checkpoints.is_writing()) return;
  if (run_.apply_early_end() || !run_.must_regroup()) {
    leave_for(next::Wait{});
    return;
  }
  // The site's new size counts from the number of draws that the disk has.
  if (!run_.budget.store_drawn()) return;
  site_ = run_.sites.next_news()->first;
  preparing_ =
      run_.outbox.ask(work::Prepare{.descriptions = {*run_.sites.next_news()}, .from = run_.state.newest()});
}

void Regrouping::take_answer(work::Answer& answer) {
  if (preparing_ != answer.id) return;
  if (const auto* failure = std::get_if<Error>(&answer.result)) {
    run_.membership.lose(site_, failure->what(), Failure{failure->code(), failure->what()});
    leave_for(next::Wait{});
    return;
  }
  leave_for(next::Begin{.prepared = std::move(answer.get<work::Prepared>()),
                        .described = keys_of(run_.membership.members()),
                        .earlier = Continuation{.reported_step = run_.progress.step(),
                                                .has_evaluated = run_.progress.has_evaluated(),
                                                .has_run = run_.has_run,
                                                .draws = run_.budget.drawn()}});
}

}  // namespace baton
