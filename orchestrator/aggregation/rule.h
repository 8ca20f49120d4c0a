// How the weights that clients upload in a round become the next round's, as an experiment states it.
#pragma once

#include <functional>
#include <optional>

#include "baton/engine/optim/optimizer.h"

namespace baton {

/// One client's result of its turn. Its tensors may be references, and are never written to.
struct Contribution {
  std::string client;
  /// How many it has trained on in the turn.
  int64_t samples = 0;
  TensorMap weights;
  /// The rounds that have ended since it got its weights, and if there are any, those weights.
  int64_t staleness = 0;
  TensorMap stale_start;

  /// For control variates: its share of all clients' samples, each parameter's sum of the turn's learning
  /// rates, and the state that the rule has left for this client.
  double share = 0;
  std::map<std::string, double> rate_sums;
  TensorMap state;
  /// Above 1 for the mean that a secure sum has given.
  int64_t clients = 1;
};

/// A user's own rule. It gets the round's first weights and the contributions, all in memory, and returns the
/// new weights. Whatever it leaves in `state` is in the checkpoint, and comes back in the next round.
using UserRule = std::function<TensorMap(const TensorMap& weights,
                                         std::span<const Contribution> contributions, TensorMap& state)>;

struct ServerOptimizer {
  /// Flower's FedAdam and FedYogi have other corrections of their bias than PyTorch's optimizers.
  enum class Kind : uint8_t { as_pytorch, fed_adam, fed_yogi };

  Kind kind = Kind::as_pytorch;
  OptimizerGroups optimizers;
};

/// Differential privacy for whole clients.
struct PrivateMean {
  /// The greatest norm of a client's change.
  double clip = 1;
  double expected_clients = 1;
  /// Of the noise on the mean.
  double deviation = 0;
};

struct AggregationRule {
  enum class Kind : uint8_t { mean, median, trimmed_mean, supplied };

  Kind kind = Kind::mean;
  /// For the trimmed mean: the share of the clients that is left out at each end.
  double trim = 0;
  /// For a supplied rule. Empty unless the program that has started the run gives one.
  UserRule user_rule;
  /// It takes the round's first weights less the combined ones as its gradient.
  std::optional<ServerOptimizer> server_optimizer;
  bool has_variates = false;
  /// It takes the place of the mean.
  std::optional<PrivateMean> privacy;
};

/// The names of SCAFFOLD's state, the server's and each client's alike.
inline std::string variate_name(const std::string& parameter) { return parameter + "/variate"; }
/// The server's variate is the sum of the clients', each times its share of the samples. A share changes when
/// a site is added or refreshed, so the one with which a client's variate was last added is kept beside it.
inline constexpr const char* kVariateShare = "variate_share";
/// Before the names of a user's rule, so that they cannot be those of another aggregator.
inline constexpr std::string_view kUserStatePrefix = "rule/";

}  // namespace baton
