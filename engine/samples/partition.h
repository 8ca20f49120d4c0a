// Deals one data set out among clients, for experiments.
#pragma once

#include "baton/engine/samples/dataset.h"

namespace baton {

struct Partition {
  int clients = 1;
  /// Of the Dirichlet distribution that divides each class among the clients; 0 for even shares.
  double alpha = 0;
  /// Whether the samples are shuffled before they are dealt.
  bool shuffle = false;
  uint64_t seed = 0;

  bool operator==(const Partition&) const = default;
};

/// Each client's rows. Even shares are dealt in turn, so they differ by one sample at most. Throws if a
/// Dirichlet partition finds no class labels.
std::vector<Ints> deal_rows(const Dataset& data, const Partition& partition);

}  // namespace baton
