// Reverse-mode differentiation that appends ordinary nodes. It runs on the whole graph, before any cut, so
// the graph alone fixes the order of every sum.
#pragma once

#include <vector>

#include "baton/engine/graph/builder.h"

namespace baton {

struct SampleClipping;

/// The gradient of a tensor that comes from outside the graph: a loss's scale, or an external error.
struct Seed {
  Value tensor;
  Value gradient;
};

/// Adds a `gradient` output for each parameter that the seeds reach, summed over the step's micro-batches.
/// Returns the gradients of `inputs`, which may be any tensors, each empty if the seeds do not reach it.
Values differentiate(Builder& builder, const std::vector<Seed>& seeds, const Values& inputs = {});
/// The same with each sample's gradient clipped. Each seed is a sum over the samples of one lane.
void differentiate(Builder& builder, const std::vector<Seed>& seeds, const SampleClipping& clipping);

enum class Dependence : uint8_t {
  none,
  /// Only through what is flat almost everywhere, such as a comparison or a rounding.
  flat,
  differentiable
};

/// How a tensor depends on the parameters.
Dependence dependence_of(const Value& tensor);

}  // namespace baton
