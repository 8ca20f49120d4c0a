// Deals one data set out among clients, for experiments.
#pragma once

#include "baton/engine/samples/dataset.h"

namespace baton {

struct Partition {
  int clients = 1;
  /// Of the Dirichlet distribution that divides each class among the clients; 0 for another kind.
  double alpha = 0;
  /// Whether the samples are shuffled before they are dealt.
  bool shuffle = false;
  uint64_t seed = 0;
  /// Each client gets this many equal pieces of the samples, which are sorted by their labels; 0 for another
  /// kind.
  int shards = 0;
  /// Each client gets about the same share of each class in the test and validation data as in the training
  /// data. Otherwise those are dealt evenly.
  bool deals_tests_alike = false;
  /// For the pooled control: the tests are dealt as usual, but the first client trains on all samples.
  bool pools_training = false;

  bool is_even() const { return alpha == 0 && shards == 0; }
  bool operator==(const Partition&) const = default;
};

/// Each client's rows of the training data. Even shares are dealt in turn, so they differ by one sample at
/// most. Throws if another partition finds no class labels.
std::vector<Ints> deal_rows(const Dataset& data, const Partition& partition);

/// Each client's rows of all three data sets.
std::vector<BySource<Ints>> deal_sources(const BySource<Dataset>& data, const Partition& partition);

}  // namespace baton
