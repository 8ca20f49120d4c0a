#include "baton/orchestrator/coordinator/states/closing.h"

namespace baton {

void Closing::advance() {
  if (concluding_) return;
  if (run_ != nullptr) {
    run_->checkpoints.offer(run_->state.newest());
    if (!run_->budget.settle() || run_->checkpoints.is_writing()) return;
    outcome_.surcharge = run_->budget.surcharge();
    outcome_.saved_step = run_->checkpoints.saved_step();
    outcome_.offers = present_offers(run_->experiment(), membership_);
    outcome_.fleet = run_->profiler.fleet();
  }
  outbox_.report_crossings();
  concluding_ = outbox_.ask(work::Conclude{outcome_});
}

Message Closing::last_words(const std::string& device) const {
  if (outcome_.failure) return Failure{outcome_.failure->code(), outcome_.failure->what()};
  if (outcome_.status == Outcome::Status::interrupted) {
    // An agent that was started by hand goes on dialling, for --resume.
    if (membership_.device(device).joins()) return Reconnect{};
    return Stop{"the run was interrupted"};
  }
  return Stop{run_->options.only_measures ? "it has been measured" : "the run has finished"};
}

void Closing::take_answer(work::Answer& answer) {
  if (concluding_ != answer.id) return;
  // An earlier failure is the cause, and this one most likely only follows from it.
  if (const auto* failure = std::get_if<Error>(&answer.result); failure != nullptr && !outcome_.failure) {
    outcome_.status = Outcome::Status::failed;
    outcome_.failure = *failure;
  }
  for (const auto* agents : {&membership_.members(), &membership_.applicants()}) {
    for (const auto& [device, member] : *agents) membership_.send(device, last_words(device));
  }
  outbox_.add(std::move(outcome_));
  has_ended_ = true;
}

}  // namespace baton
