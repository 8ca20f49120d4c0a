// Secure aggregation, as Bonawitz and others (2017) give it for parties that follow the protocol. Each client
// adds a mask of its own to its words, and one for each other client, which that one subtracts. It deals out
// shares of both kinds of seed. For a client whose words have come, the others then reveal the first kind,
// and for one that has dropped out the second, but never both.
#pragma once

#include <map>

#include "baton/protocol/privacy/masks.h"

namespace baton {

/// Bytes by the number of a client.
using SumParts = std::map<int, std::string>;

/// What the orchestrator asks of one client.
struct SumStep {
  enum class Kind : std::uint8_t {
    /// The answer is its two public keys, and then any survivors that it is committed to.
    keys,
    /// The answer is its sealed shares for each client of `keys`.
    shares,
    /// The answer is its hidden numbers. Any masked tensors come beside it.
    masked,
    /// The answer is one share for each client of `keys`, or nothing if it refuses.
    reveal,
  };

  Kind kind = Kind::keys;
  /// No two attempts have the same. All of a client's keys follow from it and from the client's secret.
  std::uint64_t attempt = 0;
  /// What is summed: the round that begins with this step, or for 0 the clients' statistics. A round's number
  /// would not do, since the rest of a round that the run's end has cut short is another sum.
  std::int64_t first_step = 0;
  int client = 0;
  int threshold = 0;
  /// Of the clients that have come this far. For `reveal`, those of `masked`.
  SumParts keys;
  /// For `reveal`: the shares that were sealed for this client, and the clients whose words have come.
  SumParts sealed;
  std::vector<int> survivors;
  /// For a round's `masked`: what the client's change is multiplied by, and the greatest norm of that change,
  /// or 0.
  double weight = 0;
  double clip_norm = 0;

  bool operator==(const SumStep&) const = default;
};

inline constexpr size_t kSumKeysBytes = 64;
inline constexpr size_t kSealedSharesBytes = 80;
inline constexpr size_t kRevealedShareBytes = 32;

/// A client's side. It holds nothing between two steps, so a step can be repeated, even by a new process. All
/// throw for a step that breaks the protocol.
class SumParty {
 public:
  /// The step must outlive it.
  SumParty(const Secret& secret, const SumStep& step);

  std::string keys() const;
  std::string shares() const;
  Masks masks() const;
  /// The caller must first have committed to the step's survivors for good.
  std::string reveal() const;

 private:
  const SumStep& step_;
  Secret secret_;
};

/// All that the orchestrator has of a finished sum, apart from any tensors.
struct SumTranscript {
  /// Of the clients whose shares were dealt out.
  SumParts keys;
  /// Of the survivors.
  SumParts hidden;
  /// From as many of those as the threshold.
  SumParts revealed;

  /// What is left to apply to the sum of the survivors' words.
  Masks remaining_masks() const;
  /// Throws if those have not cancelled.
  std::vector<WideNumber> numbers(const Masks& remaining) const;
};

std::vector<int> clients_of(const SumParts& parts);

}  // namespace baton
