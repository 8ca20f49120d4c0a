#include "baton/orchestrator/coordinator/privacy_budget.h"

#include <algorithm>
#include <cmath>

#include "baton/engine/backends/cpu/cpu_backend.h"

namespace baton {

PrivacyBudget::PrivacyBudget(const RunSchedule& schedule, const DrawRecord& stored, int64_t start_step,
                             Outbox& outbox)
    : experiment_(schedule.experiment()),
      outbox_(outbox),
      draws_lots_(experiment_.protects_samples() && schedule.purpose() == RunSchedule::Purpose::training),
      record_(stored),
      drawn_(stored.reserved),
      dp_(experiment_.dp),
      stored_(stored) {
  if (!draws_lots_) return;
  drawn_ = std::max(drawn_, number_of(start_step));
  if (!dp_->why_replays_differ.empty()) record_.repeatable_after.reset();
  rewind(start_step);
}

int64_t PrivacyBudget::done_after(int64_t step) const {
  return step < experiment_.steps() ? dp_->releases_until(step + 1) - 1 : dp_->releases_until(step);
}

void PrivacyBudget::rewind(int64_t step) {
  if (!draws_lots_) return;
  const int64_t done = done_after(step);
  if (record_.repeatable_after && *record_.repeatable_after <= done) return;
  const bool are_replays_exact = dp_->why_replays_differ.empty();
  if (are_replays_exact) record_.repeatable_after = done;
  const int64_t newly_lost = drawn_ - (done + record_.lost);
  if (newly_lost == 0) return;
  record_.lost += newly_lost;
  granted_ = 0;
  is_storing_outdated_ = storing_.has_value();
  outbox_.note({.kind = EventKind::charged,
                .step = step,
                .detail = fmt::format("{} {}(s) draw afresh and are charged again, since {}", newly_lost,
                                      experiment_.clients ? "round" : "step",
                                      are_replays_exact
                                          ? "the earlier ones had another key, arithmetic, setting or data"
                                          : dp_->why_replays_differ)});
}

void PrivacyBudget::draw_from(const Checksum& secret, int64_t step) {
  static_assert(cpu::kArithmeticVersion == 4,
                "raise the protocol's version too, since this takes the agents to have the same arithmetic");
  const uint64_t whole = Checksum(secret).add(std::to_string(cpu::kArithmeticVersion)).value();
  // JSON's readers keep 53 bits.
  const auto source = static_cast<int64_t>((whole >> 12U) + 1);
  const int64_t earlier = std::exchange(record_.source, source);
  if (!draws_lots_ || earlier == source) return;
  granted_ = 0;
  is_storing_outdated_ = storing_.has_value();
  if (earlier == 0) return;
  record_.repeatable_after.reset();
  rewind(step);
}

void PrivacyBudget::store(int64_t reserved) {
  stored_ = record_;
  stored_.reserved = reserved;
  storing_ = outbox_.ask(work::ReserveDraws{.record = stored_, .drawn = drawn_});
  is_storing_outdated_ = false;
}

bool PrivacyBudget::admits(int64_t step) {
  if (!draws_lots_) return true;
  const int64_t draw = number_of(step);
  const int64_t last = limit_.value_or(number_of(experiment_.steps()));
  if (experiment_.clients) {
    // The round before might be replayed with other clients, and this one would then begin elsewhere.
    if (record_.repeatable_after) record_.repeatable_after = dp_->releases_until(step) - 1;
    if (!storing_ && granted_ < std::min(draw, last)) store(std::max(drawn_, draw));
    return draw <= granted_;
  }
  // So many that steps seldom wait for the disk, and so few that a crash wastes little.
  const int64_t ahead = std::max<int64_t>(4, experiment_.steps() / 400);
  if (!storing_ && granted_ < std::min(draw + ahead, last))
    store(std::max(drawn_, std::min(draw + (2 * ahead), last)));
  // The last step needs a checkpoint, so it must be known as the last when it is ordered.
  return draw < granted_ || (draw == granted_ && draw == last);
}

void PrivacyBudget::note_ordered(int64_t step) {
  if (draws_lots_) drawn_ = std::max(drawn_, number_of(step));
}

uint64_t PrivacyBudget::draw_of(int64_t step, int64_t part) const {
  constexpr unsigned kStepBits = 36;
  // Its multiples lie far apart, in all 64 bits.
  constexpr uint64_t kPartStride = 0x9e3779b97f4a7c15;
  // With the orchestrator's own number, not even a copy of the run folder repeats a draw that may differ.
  return static_cast<uint64_t>(step) + (static_cast<uint64_t>(record_.lost) << kStepBits) +
         (static_cast<uint64_t>(part) * kPartStride) + (record_.repeatable_after ? 0 : outbox_.run());
}

bool PrivacyBudget::ends_with(int64_t step) const {
  return limit_ && done_after(step) + record_.lost >= *limit_ && step < experiment_.steps();
}

std::optional<double> PrivacyBudget::epsilon_after(int64_t step) const {
  if (!dp_) return std::nullopt;
  return dp_->epsilon_of(number_of(step));
}

std::optional<Surcharge> PrivacyBudget::surcharge() const {
  if (!draws_lots_) return std::nullopt;
  const bool is_known = drawn_ <= dp_->epsilons.rbegin()->first;
  return Surcharge{.steps = record_.lost, .epsilon = is_known ? dp_->epsilon_of(drawn_) : INFINITY};
}

DrawRecord PrivacyBudget::drawn() const {
  DrawRecord record = record_;
  record.reserved = drawn_;
  return record;
}

bool PrivacyBudget::store_drawn() {
  if (draws_lots_ && !storing_ && stored_ != drawn()) store(drawn_);
  return !storing_;
}

bool PrivacyBudget::settle() {
  if (draws_lots_ && !storing_ && !is_settling_) {
    is_settling_ = true;
    store(drawn_);
  }
  return !storing_;
}

bool PrivacyBudget::take(work::Answer& answer) {
  if (storing_ != answer.id) return false;
  storing_.reset();
  // The disk then still has the higher number, which is safe.
  if (is_settling_ && std::holds_alternative<Error>(answer.result)) return true;
  const auto& reserved = answer.get<work::Reserved>();
  if (reserved.epsilon) dp_->epsilons[reserved.draws] = *reserved.epsilon;
  if (reserved.is_limit) limit_ = reserved.draws;
  if (!is_storing_outdated_) granted_ = reserved.draws;
  return true;
}

void PrivacyBudget::check_invariants() const {
  BATON_CHECK(!storing_ || outbox_.is_pending(*storing_));
  BATON_CHECK(!limit_ || drawn_ <= *limit_);
}

}  // namespace baton
