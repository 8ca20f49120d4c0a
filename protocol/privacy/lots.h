// Poisson sampling, by whoever holds the data. Each sample is in each step's lot with the same chance, and
// all follows from a secret and the number of the draw, so a replay can draw the same.
#pragma once

#include "baton/engine/base/tensor.h"
#include "baton/protocol/privacy/secret.h"

namespace baton {

/// Each of 0 to `count` - 1, with that chance.
Ints poisson_sample(int64_t count, double chance, const Secret& secret);

/// The size of a graph that holds a lot but for a chance of e^-50, which no delta notices.
int64_t most_in_lot(int64_t samples, int64_t expected);

/// Clients that one program runs must not draw alike.
Secret secret_of_client(const Secret& secret, int client);

class Lot {
 public:
  Lot(int64_t samples, int64_t expected, const Secret& secret, uint64_t draw);

  int64_t size() const { return std::ssize(members_); }
  /// The rows of a batch with so many places. The members get theirs at random, since dropout follows the
  /// place and the seed: otherwise one sample more would change the masks of others.
  Ints fill(int64_t places);
  /// The kLotInput for some of those places.
  Tensor input(std::span<const double> term_weights, int64_t first, int64_t count) const;

 private:
  Secret secret_;
  Ints members_;
  std::vector<float> is_member_;
};

/// The key of the step's noise, from a kLotInput.
Secret noise_key_in(const Tensor& lot);

}  // namespace baton
