// The columns' statistics in a secure sum. Their names and categories are no sum, and go as they are.
#pragma once

#include <vector>

#include "baton/engine/samples/encoding.h"
#include "baton/protocol/privacy/wide_number.h"

namespace baton {

/// It then tells only which columns hold numbers.
Preparation without_statistics(Preparation survey);
/// Each column's count, sum and sum of squares, in an order that all clients have alike.
std::vector<WideNumber> moments_of(Preparation survey);
/// Gives the pooled columns the mean and the deviation of those moments' sums.
void take_moments(Preparation& pooled, std::span<const WideNumber> sums);

}  // namespace baton
