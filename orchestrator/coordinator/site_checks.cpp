#include "baton/orchestrator/coordinator/site_checks.h"

#include <algorithm>

#include "baton/protocol/contracts/ownership.h"

namespace baton {

Names SiteChecks::sites() const {
  const std::optional<Clients>& clients = experiment_.clients;
  if (!clients || experiment_.owned.empty() || experiment_.device(clients->seats[0]).is_local()) return {};
  return clients->seats;
}

const OwnedBlock& SiteChecks::block_of(const std::string& site) const {
  return experiment_.owned.at(experiment_.clients->seat_of(site).value());
}

void SiteChecks::ask(const std::string& site) {
  news_.erase(site);
  unanswered_[site] = outbox_.awake_ms();
  membership_.send(site, block_of(site).request);
}

void SiteChecks::take(const std::string& site, Description description) {
  unanswered_.erase(site);
  const OwnedBlock& known = block_of(site);
  if (known.is_described && known.checksum == checksum_of(description)) {
    membership_.let_in(site);
  } else if (!known.is_described || experiment_.clients->are_sites) {
    news_[site] = std::move(description);
  } else {
    const Failure failure{Code::data,
                          "its data files have changed since the run began, and are dealt out to others too"};
    membership_.lose(site, failure.message, failure);
  }
}

void SiteChecks::hear(const std::string& site, Message& message) {
  auto* description = std::get_if<Description>(&message);
  // A survey answers a question from before the run began.
  if (description != nullptr && !description->is_survey() && unanswered_.contains(site))
    take(site, std::move(*description));
  if (const auto* failure = std::get_if<Failure>(&message))
    membership_.lose(site, failure->message, *failure);
}

void SiteChecks::note_work(const std::string& site) {
  if (const auto found = unanswered_.find(site); found != unanswered_.end())
    found->second = outbox_.awake_ms();
}

void SiteChecks::tick() {
  const double patience_ms = 2 * static_cast<double>(experiment_.recovery.heartbeat_timeout_ms);
  for (const auto& [site, since_ms] : unanswered_) {
    // It is idle and has not answered, so the question or the answer got lost on a connection that seems
    // sound.
    if (membership_.applicants().contains(site) && outbox_.awake_ms() - since_ms > patience_ms)
      membership_.lose(site, "it did not describe its data, and is not reading any");
  }
}

bool SiteChecks::is_answering(const std::string& site) const {
  const auto applicant = membership_.applicants().find(site);
  return applicant != membership_.applicants().end() && unanswered_.contains(site) &&
         !applicant->second.heartbeat.awaits_owner;
}

const Descriptions::value_type* SiteChecks::next_news() const {
  const auto is_here = [&](const auto& entry) { return membership_.applicants().contains(entry.first); };
  const auto found = std::ranges::find_if(news_, is_here);
  return found == news_.end() ? nullptr : &*found;
}

}  // namespace baton
