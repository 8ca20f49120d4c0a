// What of a data field can be read back from the tensors that follow from it, and whether a plan sends any
// such tensor away.
#pragma once

#include <optional>
#include <set>
#include "baton/engine/samples/dataset.h"
#include "baton/protocol/messages/messages.h"

namespace baton {

enum class Trace : uint8_t {
  /// The tensors that follow from a field and constants alone, with no weight in between.
  rearranged,
  /// Also those from which whoever has the weights gets the field back: through an embedding, or a linear
  /// layer that has at least as many outputs as inputs.
  reversible,
  /// Also through activations that can be undone, as far as they have not saturated.
  invertible
};

/// For each tensor, the field that it gives away, or nothing. `origins` gives that for inputs by name.
Names trace_fields(const Graph& graph, const std::map<std::string, std::string>& origins, Trace trace);

inline constexpr const char* kReversibleCutAdvice =
    "since all that comes before the cut can be undone. Cut after a relu that follows a linear layer or, for "
    "tokens, after a layer that mixes them, such as attention";

struct Leak {
  std::string field;
  Party receiver;
};

/// One device's part of a placement. The members are as in a Plan.
struct OwnStages {
  const std::vector<StageProgram>& stages;
  const std::vector<Replicas>& replicas;
  const std::map<std::string, AnswerCounts>& counted;
};

/// The first place where a device's stages send away a tensor that gives one of `fields` away. Of the
/// sentences of `data`, it may tell where their padding is, which is only their lengths. A result that
/// leaves only as counts gives no sample away.
std::optional<Leak> find_leak(const OwnStages& own, const std::set<std::string>& fields, const Dataset& data,
                              Trace trace);

}  // namespace baton
