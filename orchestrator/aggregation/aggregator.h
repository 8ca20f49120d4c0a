// The parts of a rule. Each sees the contributions of one round in a fixed order, and then has its say on the
// outcome. To add a rule, write one such type, and name it in aggregation.cpp.
#pragma once

#include <memory>
#include <set>

#include "baton/engine/formats/spool.h"
#include "baton/orchestrator/aggregation/rule.h"
#include "baton/protocol/privacy/secret.h"

namespace baton {

/// All that is fixed while a round's contributions come in.
struct RoundStart {
  TensorMap weights;
  /// The weights that have gradients. The others are running statistics.
  std::set<std::string> parameters;
  /// The rule's own, from the last round.
  TensorMap state;
  /// For the noise of this round alone.
  Secret secret;
};

struct RoundOutcome {
  TensorMap weights;
  /// What has changed of the rule's state, and by client, of the state that it has for each. It goes into the
  /// checkpoint under these names.
  TensorMap state;
  std::map<std::string, TensorMap> client_states;
};

class Aggregator {
 public:
  struct Context {
    const RoundStart& start;
    /// For the outcome's tensors, and for sums, which are gone after the round. Tensors that last would
    /// otherwise fill the memory of the spool, and push the sums to the disk.
    Spool results;
    Spool scratch;
  };

  virtual ~Aggregator() = default;
  virtual void add(const Contribution& /*contribution*/) {}
  /// `outcome` is as the aggregators before this one have left it.
  virtual void finish(RoundOutcome& outcome) = 0;
};

// Each of these sets the weights. The context must outlive any aggregator.

/// Weighted by the clients' samples. It holds no contribution.
std::unique_ptr<Aggregator> make_mean(const Aggregator::Context& context);
/// For each value, the plain mean of what is left without that share of the lowest and of the highest. A
/// share of one half gives the median.
std::unique_ptr<Aggregator> make_trimmed_mean(const Aggregator::Context& context, double trim);
/// It needs no contribution.
std::unique_ptr<Aggregator> make_private_mean(const Aggregator::Context& context, const PrivateMean& privacy);
std::unique_ptr<Aggregator> make_user_rule(const Aggregator::Context& context, UserRule rule);

// These follow one of those.

std::unique_ptr<Aggregator> make_server_step(const Aggregator::Context& context,
                                             const ServerOptimizer& optimizer);
/// Updates SCAFFOLD's variates, and leaves the weights alone.
std::unique_ptr<Aggregator> make_control_variates(const Aggregator::Context& context);

}  // namespace baton
