// With differential privacy, a step trains on a lot: samples that are drawn at random, and so differ in
// number. A graph has a fixed size, so the lot is filled up. One input tells a stage all that it must know of
// that, and so all of it comes from whoever holds the data.
#pragma once

#include <cstdint>

namespace baton {

/// Floats: the key of the step's noise, then a weight for each loss term, and then for each sample of the
/// micro-batch 1 if it is in the lot and 0 if not.
inline constexpr const char* kLotInput = "privacy/lot";

struct LotLayout {
  /// Of 16 bits each.
  static constexpr int64_t kKeyWords = 16;

  int64_t terms = 0;

  int64_t first_member() const { return terms + kKeyWords; }
};

struct PrivateGradients {
  /// The greatest norm of one sample's gradient.
  double clip = 1;
  /// The mean size of a lot.
  int64_t expected_samples = 1;
};

}  // namespace baton
