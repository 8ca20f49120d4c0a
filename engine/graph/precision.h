// Training in bf16. Tensors stay float32 in the graph, and nodes say where their values are rounded.
#pragma once

#include "baton/engine/graph/graph.h"

namespace baton {

enum class Precision : uint8_t { float32, bf16 };

/// The attribute of a node whose products round their factors to bf16. Its sums and results are float32.
inline constexpr const char* kBf16 = "bf16";

inline Precision precision_of(const Attributes& attributes) {
  return attributes.flag(kBf16) ? Precision::bf16 : Precision::float32;
}

/// Sets that attribute if the precision is bf16 and the node has products.
void set_precision(Node& node, Precision precision);

/// For the whole graph of a step, before it is cut, since it changes the results. Normalisations and
/// activation functions that come before a product in bf16 round their inputs, which the backward pass reads
/// again.
Graph round_saved_activations(Graph graph);

/// For a stage. Stores an activation for the backward pass in half the memory, if it has been rounded, or if
/// all that read it there will round it. That changes no bit.
Graph keep_activations_as_bf16(const Graph& graph);

}  // namespace baton
