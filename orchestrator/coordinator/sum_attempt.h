// The orchestrator's side of one attempt at a secure sum: what to ask at each step, and what has been
// answered. It only passes bytes on. privacy/secure_sum.h has the protocol.
#pragma once

#include <optional>

#include "baton/protocol/privacy/secure_sum.h"

namespace baton {

/// The survivors for which clients have already helped to unmask one sum. They will help for no others.
class Commitments {
 public:
  explicit Commitments(int threshold = 0) : threshold_(threshold) {}

  /// With no survivors for a client that is still free.
  void note(int client, std::vector<int> survivors);
  bool are_none() const { return survivors_.empty(); }
  /// Whether enough of the `helpers` would unmask for these survivors.
  bool allow(const std::vector<int>& survivors, const std::vector<int>& helpers) const;
  /// Those that can be summed: all that are `present`, or else the survivors of an earlier attempt. Nothing
  /// if the sum must wait for others.
  std::optional<std::vector<int>> choose(const std::vector<int>& present) const;
  /// The earlier attempts' survivors that are not present.
  std::vector<int> lacking(const std::vector<int>& present) const;

 private:
  int threshold_;
  std::map<int, std::vector<int>> survivors_;
};

class SumAttempt {
 public:
  /// `first` has the attempt, the first step and the threshold. The commitments must outlive it, and it adds
  /// to them.
  SumAttempt(SumStep first, Commitments& commitments) : step_(std::move(first)), commitments_(commitments) {}

  SumStep::Kind kind() const { return step_.kind; }
  SumStep step_for(int client) const;
  /// Returns false if it is malformed.
  bool take(int client, std::string answer);
  /// Those that have answered this step. A refusal is no answer.
  std::vector<int> answered() const { return clients_of(answers_); }
  /// Before the masked words have come, a client can be left out.
  void forget(int client) { answers_.erase(client); }
  /// Goes on with those that have answered.
  void next_step();
  /// Nothing unless enough have revealed their shares.
  std::optional<SumTranscript> transcript() const;

 private:
  /// What all clients are told alike.
  SumStep step_;
  Commitments& commitments_;
  SumParts answers_;
  /// Each client's sealed shares, in the order of those who were to hold them.
  SumParts sealed_;
  std::vector<int> holders_;
  SumParts hidden_;
};

}  // namespace baton
