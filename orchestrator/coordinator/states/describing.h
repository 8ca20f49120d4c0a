// The first state. Owners on other machines join and say what their data is like, and then the rest of the
// experiment is read. Without such owners only the second part is left.
//
// Owners that must agree on a preparation are asked twice: for a survey, and then, with what has been pooled
// from all surveys, for their description. Clients that have not come when a quorum has are left for later.
// With secure aggregation, the survey takes the four questions of a secure sum.
// The parties of a vertical split are asked once more, in turn, to blind each other's ids.
#pragma once

#include "baton/orchestrator/coordinator/absences.h"
#include "baton/orchestrator/coordinator/states/state.h"

namespace baton {

class Describing final : public StateBase {
 public:
  /// The references must outlive it.
  Describing(const Outline& outline, Membership& membership, Outbox& outbox);

  void take_change(const Change& change) override;
  void take_answer(work::Answer& answer) override;
  void hear(Member& member, Message& message) override;
  void note_work(const Member& member) override;
  void note_upload(const Member& member) override { note_work(member); }
  void advance() override;
  void check_invariants() const override;

 private:
  void ask(const std::string& owner);
  void pass_over_late_sites();
  void take_back_outdated_pool();
  void ask_all();
  /// Returns whether it has asked the sum's next question.
  bool go_on_summing();
  /// Returns whether some party has yet to do its part.
  bool go_on_blinding();
  void await(const std::string& owner, double since_ms);

  const Outline& outline_;
  Membership& membership_;
  Outbox& outbox_;
  Absences absences_;
  /// The owners that have not answered, each with the time on the awake clock at which it was last asked,
  /// seen working, or lost.
  std::map<std::string, double> unanswered_;
  /// The latest question to each owner.
  std::map<std::string, Describe> questions_;
  Descriptions descriptions_;
  /// The owners whose present agents have given those.
  Names described_;
  /// When a quorum had answered the latest questions, on the awake clock.
  std::optional<double> quorum_ms_;
  /// How many owners there were when the surveys were last pooled.
  size_t pooled_count_ = 0;
  /// Whether the parties on this machine have been asked to blind.
  bool has_blinded_here_ = false;
  Commitments commitments_;
  /// Until the statistics are pooled.
  std::optional<SumAttempt> sum_;
  /// The Pool or the Blind that is under way.
  std::optional<work::Id> asked_;
  std::optional<work::Id> preparing_;
};

}  // namespace baton
