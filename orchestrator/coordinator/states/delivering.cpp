#include "baton/orchestrator/coordinator/states/delivering.h"

namespace baton {
namespace {

KeptWeights kept_weights_of(const Experiment& experiment, int64_t step, const TensorMap& state) {
  const Part& part = *experiment.objective.find_part(experiment.phases.back().students[0]);
  KeptWeights kept{.step = step, .prefix = part.prefix};
  for (const std::string& name : keys_of(part.model.weights)) {
    if (const auto found = state.find(StateKey{part.prefix + name, StateKey::Kind::kept}.text());
        found != state.end())
      kept.checksums[name] = std::bit_cast<uint64_t>(found->second.values<int64_t>()[0]);
  }
  return kept;
}

}  // namespace

Delivering::Delivering(RunState& run, Outcome outcome)
    : run_(run),
      outcome_(std::move(outcome)),
      exporting_(run.outbox.ask(work::Export{outcome_.weights})),
      kept_(kept_weights_of(run.experiment(), run.state.newest().step, outcome_.weights)) {
  for (const std::string& site : run.experiment().model_receivers()) unserved_.insert(site);
}

void Delivering::send_to(const std::string& site) {
  awaited_[site] = run_.outbox.awake_ms();
  SiteFile file{.files = std::ssize(files_), .lineage = run_.options.lineage, .kept = kept_};
  // A site has described its data on joining.
  if (const Experiment& experiment = run_.experiment(); !experiment.clients)
    file.data = {experiment.owned[0].request, experiment.owned[0].checksum};
  for (const auto& [name, content] : files_) {
    file.name = name;
    file.content = content;
    run_.membership.send(site, file);
  }
}

void Delivering::give_up(const std::string& site, const std::string& why) {
  run_.outbox.note({.kind = EventKind::undelivered, .device = site, .detail = why});
  unserved_.erase(site);
  awaited_.erase(site);
}

void Delivering::take_change(const Change& change) {
  const std::string& site = change.device;
  if (change.kind == Change::Kind::gone) awaited_.erase(site);
  if (change.kind == Change::Kind::joined && !exporting_ && unserved_.contains(site) &&
      run_.membership.has(site))
    send_to(site);
}

void Delivering::take_answer(work::Answer& answer) {
  if (exporting_ != answer.id) return;
  exporting_.reset();
  const auto* failure = std::get_if<Error>(&answer.result);
  if (failure == nullptr) files_ = std::move(answer.get<work::Exported>().files);
  for (const std::string& site : run_.experiment().model_receivers()) {
    if (failure != nullptr) {
      give_up(site, failure->what());
    } else if (run_.membership.has(site)) {
      send_to(site);
    }
  }
}

void Delivering::hear(Member& member, Message& message) {
  const std::string& site = member.name();
  if (!awaited_.contains(site)) return;
  if (const auto* failure = std::get_if<Failure>(&message)) give_up(site, failure->message);
  if (!std::holds_alternative<ModelKept>(message)) return;
  run_.outbox.note({.kind = EventKind::delivered, .device = site});
  unserved_.erase(site);
  awaited_.erase(site);
}

void Delivering::note_work(const Member& member) {
  const auto site = awaited_.find(member.name());
  if (site != awaited_.end() && !member.heartbeat.awaits_owner) site->second = run_.outbox.awake_ms();
}

void Delivering::advance() {
  // A site that came, or refreshed its data, too late to train still gets the model.
  while (const auto* news = run_.sites.next_news()) run_.membership.let_in(news->first);
  if (exporting_) return;
  for (const std::string& site : keys_of(awaited_)) {
    if (run_.outbox.awake_ms() - awaited_.at(site) > run_.recoveries.stall_ms())
      give_up(site, "it made no progress in receiving it");
  }
  if (!awaited_.empty()) return;
  if (run_.membership.has_changes()) return;
  for (const std::string& site : Names(unserved_.begin(), unserved_.end())) {
    give_up(site, run_.membership.applicants().contains(site) ? "it had yet to describe its data"
                                                              : "it was not there");
  }
  leave_for(next::Close{std::move(outcome_)});
}

}  // namespace baton
