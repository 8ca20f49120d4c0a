// Products in bf16 and in integers. Tensors stay float32 in the graph, and nodes say where their values are
// rounded.
#pragma once

#include "baton/engine/graph/graph.h"

namespace baton {

enum class Precision : uint8_t { float32, bf16 };

/// The attribute of a node whose products round their factors to bf16. Its sums and results are float32.
inline constexpr const char* kBf16 = "bf16";

/// The attribute of a product whose second factor is a quantised weight. The back end `cpu` rounds the first
/// factor to bytes, and multiplies in integers. Others multiply the weight's floats.
inline constexpr const char* kInteger = "integer";
/// The attribute of a product of one row with a weight, which is not worth packing.
inline constexpr const char* kRowByRow = "row";

inline Precision precision_of(const Attributes& attributes) {
  return attributes.flag(kBf16) ? Precision::bf16 : Precision::float32;
}

/// Sets that attribute if the precision is bf16 and the node has products.
void set_precision(Node& node, Precision precision);

/// Gives kInteger to the products with these frozen weights, forward and backward.
Graph multiply_in_integers(Graph graph, const std::set<std::string>& quantized);
/// Gives kRowByRow to the products that can have it.
Graph multiply_row_by_row(Graph graph);

/// For the whole graph of a step, before it is cut, since it changes the results. Normalisations and
/// activation functions that come before a product in bf16 round their inputs, which the backward pass reads
/// again.
Graph round_saved_activations(Graph graph);

/// For a stage. Stores an activation for the backward pass in half the memory, if it has been rounded, or if
/// all that read it there will round it. That changes no bit.
Graph keep_activations_as_bf16(const Graph& graph);

}  // namespace baton
