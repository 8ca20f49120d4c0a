// How the checks compare results.
#pragma once

#include "baton/engine/runtime/backend.h"

namespace baton {

inline constexpr double kTolerance = 1e-4;
/// For products of fewer bits.
inline constexpr double kCoarseTolerance = 3e-2;

/// Any moment at which all of its parts matter.
inline constexpr Moment kCheckedMoment{.seed = 3, .step = 5, .micro_batch = {0, 0, 12, 6}, .secret = 7};

/// Throws unless they agree, relative to the value or else to the tensor's root mean square.
void require_close(const Tensor& actual, const Tensor& expected, double tolerance);

/// Whether the back end does the node's products, if it has any, with fewer bits than a CPU.
bool is_coarse(const Backend& backend, const Node& node);

}  // namespace baton
