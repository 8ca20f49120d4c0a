#include "baton/orchestrator/coordinator/states/delivering.h"

namespace baton {

Delivering::Delivering(RunState& run, Outcome outcome)
    : run_(run),
      outcome_(std::move(outcome)),
      exporting_(run.outbox.ask(work::Export{outcome_.weights})),
      unserved_(run.experiment().clients->seats.begin(), run.experiment().clients->seats.end()) {}

void Delivering::send_to(const std::string& site) {
  awaited_[site] = run_.outbox.awake_ms();
  for (const auto& [name, content] : files_) {
    run_.membership.send(
        site,
        SiteFile{
            .name = name, .content = content, .files = std::ssize(files_), .lineage = run_.options.lineage});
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
  for (const std::string& site : run_.experiment().clients->seats) {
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
