#include "baton/orchestrator/coordinator/sum_attempt.h"

#include <algorithm>
#include <cstring>
#include <set>
#include <utility>

#include "baton/engine/base/error.h"

namespace baton {

void Commitments::note(int client, std::vector<int> survivors) {
  survivors_.erase(client);
  if (!survivors.empty()) survivors_[client] = std::move(survivors);
}

bool Commitments::allow(const std::vector<int>& survivors, const std::vector<int>& helpers) const {
  const auto would_help = [&](int client) {
    return !survivors_.contains(client) || survivors_.at(client) == survivors;
  };
  return std::ranges::count_if(helpers, would_help) >= threshold_;
}

// The threshold is over half the clients. So if enough are still free, no earlier attempt has been unmasked.
std::optional<std::vector<int>> Commitments::choose(const std::vector<int>& present) const {
  if (allow(present, present)) return present;
  for (const auto& [client, survivors] : survivors_) {
    if (std::ranges::includes(present, survivors) && allow(survivors, survivors)) return survivors;
  }
  return std::nullopt;
}

std::vector<int> Commitments::lacking(const std::vector<int>& present) const {
  std::set<int> absent;
  for (const auto& entry : survivors_)
    std::ranges::set_difference(entry.second, present, std::inserter(absent, absent.end()));
  return {absent.begin(), absent.end()};
}

SumStep SumAttempt::step_for(int client) const {
  SumStep step = step_;
  step.client = client;
  if (step.kind != SumStep::Kind::reveal) return step;
  const auto place = static_cast<size_t>(std::ranges::find(holders_, client) - holders_.begin());
  for (const auto& [dealer, sealed] : sealed_)
    step.sealed[dealer] = sealed.substr(place * kSealedSharesBytes, kSealedSharesBytes);
  return step;
}

bool SumAttempt::take(int client, std::string answer) {
  const size_t clients = step_.keys.size();
  if (kind() == SumStep::Kind::keys) {
    if (answer.size() < kSumKeysBytes || answer.size() % sizeof(int) != 0) return false;
    std::vector<int> survivors((answer.size() - kSumKeysBytes) / sizeof(int));
    if (!survivors.empty())
      std::memcpy(survivors.data(), &answer[kSumKeysBytes], answer.size() - kSumKeysBytes);
    if (!std::ranges::is_sorted(survivors)) return false;
    commitments_.note(client, std::move(survivors));
    answer.resize(kSumKeysBytes);
  }
  if (kind() == SumStep::Kind::shares && answer.size() != clients * kSealedSharesBytes) return false;
  if (kind() == SumStep::Kind::reveal && answer.empty()) return true;
  if (kind() == SumStep::Kind::reveal && answer.size() != clients * kRevealedShareBytes) return false;
  answers_[client] = std::move(answer);
  return true;
}

void SumAttempt::next_step() {
  BATON_CHECK(kind() != SumStep::Kind::reveal && std::ssize(answers_) >= step_.threshold);
  SumParts answers = std::exchange(answers_, {});
  if (kind() == SumStep::Kind::keys) {
    holders_ = clients_of(answers);
    step_.keys = std::move(answers);
  } else if (kind() == SumStep::Kind::shares) {
    std::erase_if(step_.keys, [&](const auto& entry) { return !answers.contains(entry.first); });
    sealed_ = std::move(answers);
  } else {
    step_.survivors = clients_of(answers);
    hidden_ = std::move(answers);
  }
  step_.kind = static_cast<SumStep::Kind>(static_cast<int>(kind()) + 1);
}

std::optional<SumTranscript> SumAttempt::transcript() const {
  if (kind() != SumStep::Kind::reveal || std::ssize(answers_) < step_.threshold) return std::nullopt;
  return SumTranscript{.keys = step_.keys,
                       .hidden = hidden_,
                       .revealed = {answers_.begin(), std::next(answers_.begin(), step_.threshold)}};
}

}  // namespace baton
