#include "baton/orchestrator/coordinator/states/describing.h"

#include <algorithm>

#include "baton/orchestrator/coordinator/states/id_lists.h"
#include "baton/protocol/contracts/ownership.h"

namespace baton {

Describing::Describing(const Outline& outline, Membership& membership, Outbox& outbox)
    : outline_(outline),
      membership_(membership),
      outbox_(outbox),
      absences_(membership, outbox),
      questions_(outline.questions),
      commitments_(outline.statistics_threshold) {
  if (outline.statistics_threshold > 0)
    sum_.emplace(SumStep{.attempt = outbox.new_attempt(), .threshold = outline.statistics_threshold},
                 commitments_);
  for (auto& [owner, question] : questions_) {
    if (sum_) question.sum = sum_->step_for(question.client.value());
  }
  for (const auto& [owner, question] : outline.questions) {
    unanswered_[owner] = outbox.awake_ms();
    if (!membership.device(owner).joins()) outbox.add(effect::Launch{owner});
  }
}

void Describing::ask(const std::string& owner) {
  unanswered_.at(owner) = outbox_.awake_ms();
  membership_.send(owner, questions_.at(owner));
}

void Describing::ask_all() {
  quorum_ms_.reset();
  for (const std::string& owner : keys_of(questions_)) {
    unanswered_[owner] = outbox_.awake_ms();
    if (membership_.has(owner)) ask(owner);
  }
}

void Describing::take_change(const Change& change) {
  if (change.kind == Change::Kind::gone) std::erase(described_, change.device);
  if (!unanswered_.contains(change.device)) return;
  if (change.kind == Change::Kind::joined) {
    absences_.forget(change.device);
    ask(change.device);
  }
  if (change.kind == Change::Kind::gone) unanswered_.at(change.device) = outbox_.awake_ms();
}

void Describing::hear(Member& member, Message& message) {
  const std::string& owner = member.name();
  if (!unanswered_.contains(owner)) return;
  if (const auto* failure = std::get_if<Failure>(&message)) {
    if (!outline_.quorum)
      throw error(failure->code, "device '{}': {}", owner, failure->message).at(outline_.places.at(owner));
    membership_.lose(std::string(owner), failure->message, *failure);
    return;
  }
  auto* description = std::get_if<Description>(&message);
  // An owner that was asked again on its return may answer the first question twice.
  if (description == nullptr || description->is_survey() != questions_.at(owner).surveys) return;
  if (const std::optional<SumStep>& step = questions_.at(owner).sum) {
    const std::string& answer = description->sources[kTraining].sum_answer;
    if (!answer.starts_with(static_cast<char>(step->kind))) return;
    if (!sum_->take(step->client, answer.substr(1)))
      throw error(Code::protocol, "device '{}': its part in a secure sum is malformed", owner);
    unanswered_.erase(owner);
    if (step->kind == SumStep::Kind::keys) descriptions_[owner] = std::move(*description);
    return;
  }
  const std::string& points = description->sources[kTraining].points;
  const size_t asked_bytes = questions_.at(owner).points.size();
  if ((description->is_blinding() ? points.size() : 0) != asked_bytes) return;
  unanswered_.erase(owner);
  if (description->is_blinding()) return replace_points_of_others(descriptions_, owner, points);
  if (!description->is_survey()) {
    // Reading the experiment pools the surveys anew.
    description->sources[kTraining].survey = std::move(descriptions_[owner].sources[kTraining].survey);
    outbox_.note({.kind = EventKind::described, .device = owner});
    described_.push_back(owner);
  }
  descriptions_[owner] = std::move(*description);
}

void Describing::note_work(const Member& member) {
  if (const auto owner = unanswered_.find(member.name()); owner != unanswered_.end())
    owner->second = outbox_.awake_ms();
}

void Describing::await(const std::string& owner, double since_ms) {
  if (std::optional<Error> loss = absences_.final_loss(owner); loss && !outline_.quorum)
    throw *std::move(loss);
  absences_.report(owner, "it owns data");
  if (quorum_ms_) return;
  // As for any device, the first join has a deadline only if the experiment states one.
  const Recovery& recovery = outline_.recovery;
  const bool has_joined = membership_.has_ever_joined(owner);
  const bool has_deadline = has_joined || recovery.wait_is_stated;
  if (has_deadline && outbox_.awake_ms() - since_ms > static_cast<double>(recovery.wait_ms)) {
    throw error(Code::lost, "'{}' did not {} within {} ms, and it has yet to describe its data", owner,
                has_joined ? "return" : "join", recovery.wait_ms)
        .at(outline_.places.at(owner));
  }
}

void Describing::pass_over_late_sites() {
  if (!outline_.quorum || std::ssize(questions_) - std::ssize(unanswered_) < *outline_.quorum) return;
  // Sites that are started together should not be told apart by a moment.
  quorum_ms_ = quorum_ms_.value_or(outbox_.awake_ms());
  if (outbox_.awake_ms() - *quorum_ms_ < static_cast<double>(outline_.recovery.heartbeat_timeout_ms)) return;
  for (const std::string& owner : keys_of(unanswered_)) {
    if (membership_.has(owner) && !membership_.members().at(owner).heartbeat.awaits_owner) continue;
    unanswered_.erase(owner);
    questions_.erase(owner);
    descriptions_.erase(owner);
  }
}

bool Describing::go_on_summing() {
  if (!sum_ || sum_->transcript()) return false;
  const std::vector<int> answered = sum_->answered();
  // Until the masked statistics have come, sites that an earlier attempt went without can be left for later.
  std::optional<std::vector<int>> chosen = commitments_.choose(answered);
  if (!chosen || sum_->kind() == SumStep::Kind::reveal ||
      (sum_->kind() == SumStep::Kind::masked && chosen != answered))
    throw error(Code::lost,
                "too few sites will unmask their statistics, since they have summed them before with a site "
                "that is missing now")
        .hint("start all of them and resume, or begin a new run with a new token");
  for (const std::string& owner : keys_of(questions_)) {
    const int client = questions_.at(owner).client.value();
    if (std::ranges::binary_search(*chosen, client)) continue;
    if (!outline_.quorum)
      throw error(Code::data,
                  "the other sites have summed their statistics without '{}' in a run with this token, and a "
                  "second sum would show its own",
                  owner)
          .hint("begin with a new token, or set clients.quorum to let it take their statistics");
    sum_->forget(client);
    questions_.erase(owner);
    descriptions_.erase(owner);
  }
  refuse_thin_columns(descriptions_, outline_.statistics_threshold);
  sum_->next_step();
  for (auto& [owner, question] : questions_) question.sum = sum_->step_for(question.client.value());
  ask_all();
  return true;
}

// The preparation must follow from the surveys of just those sites with which the run begins. But after a
// secure sum, a second one would tell the statistics of the site that has gone.
void Describing::take_back_outdated_pool() {
  if (pooled_count_ <= questions_.size() || outline_.statistics_threshold > 0) return;
  for (auto& [owner, question] : questions_) question = outline_.questions.at(owner);
  described_.clear();
}

bool Describing::go_on_blinding() {
  if (outline_.has_clients || descriptions_.empty()) return false;
  if (!std::exchange(has_blinded_here_, true) && !outline_.local_parties.empty()) {
    asked_ = outbox_.ask(work::Blind{outline_.local_parties, std::move(descriptions_)});
    return true;
  }
  for (auto& [owner, question] : questions_) {
    if (!question.points.empty()) continue;
    question.points = points_of_others(descriptions_, owner);
    if (question.points.empty()) continue;
    unanswered_[owner] = outbox_.awake_ms();
    if (membership_.has(owner)) ask(owner);
    return true;
  }
  turn_points_into_ids(descriptions_);
  return false;
}

void Describing::advance() {
  pass_over_late_sites();
  const double patience_ms = 2 * static_cast<double>(outline_.recovery.heartbeat_timeout_ms);
  for (const auto& [owner, since_ms] : unanswered_) {
    if (!membership_.has(owner)) {
      await(owner, since_ms);
    } else if (outbox_.awake_ms() - since_ms > patience_ms) {
      // It is idle and has not answered, so the question or the answer got lost on a connection that seems
      // sound.
      membership_.lose(owner, "it did not describe its data, and is not reading any");
    }
  }
  if (!unanswered_.empty() || asked_ || preparing_ || go_on_summing()) return;
  take_back_outdated_pool();
  if (std::ranges::any_of(questions_, [](const auto& entry) { return entry.second.surveys; })) {
    pooled_count_ = questions_.size();
    asked_ = outbox_.ask(work::Pool{questions_, descriptions_, sum_ ? sum_->transcript() : std::nullopt});
    sum_.reset();
  } else if (!go_on_blinding()) {
    preparing_ = outbox_.ask(work::Prepare{std::move(descriptions_)});
  }
}

void Describing::take_answer(work::Answer& answer) {
  if (preparing_ == answer.id)
    leave_for(next::Begin{.prepared = std::move(answer.get<work::Prepared>()), .described = described_});
  if (asked_ != answer.id) return;
  asked_.reset();
  if (auto* blinded = std::get_if<work::Blinded>(&answer.result)) {
    descriptions_ = std::move(blinded->descriptions);
    return;
  }
  quorum_ms_.reset();
  auto& pooled = answer.get<work::Pooled>();
  descriptions_ = std::move(pooled.answers);
  for (auto& [owner, question] : pooled.questions) {
    questions_.at(owner) = std::move(question);
    unanswered_[owner] = outbox_.awake_ms();
    if (membership_.has(owner)) ask(owner);
  }
}

void Describing::check_invariants() const {
  BATON_CHECK(unanswered_.empty() == (asked_ || preparing_));
  BATON_CHECK(outbox_.generation() == 0);
}

}  // namespace baton
