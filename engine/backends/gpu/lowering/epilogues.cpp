#include "baton/engine/backends/gpu/lowering/epilogues.h"

#include <algorithm>
#include "baton/engine/backends/gpu/lowering/own_primitives.h"
#include "baton/engine/graph/graph_copy.h"

namespace baton::gpu {
namespace {

struct Affine {
  const Node* product = nullptr;
  TensorId bias = 0;
  bool has_relu = false;
};

class AffineFinder {
 public:
  explicit AffineFinder(const Graph& graph) : graph_(graph), readers_(graph.tensors.size()) {
    for (const Node& node : graph.nodes) {
      if (only_renames(graph, node)) continue;
      for (const TensorId id : node.inputs) readers_[before_renaming(graph, id)].push_back(&node);
    }
    for (const Output& output : graph.outputs) outputs_.insert(before_renaming(graph, output.tensor));
  }

  /// Other element-wise work would take the bias into its own kernel for nothing.
  std::optional<Affine> worth_absorbing(const Node& node) const {
    const auto is_product_or_later = [&](const Node* reader) {
      return reader->pass != node.pass || reader->primitive->cost != nullptr;
    };
    if (!std::ranges::all_of(readers_[node.outputs[0]], is_product_or_later)) return std::nullopt;
    if (node.primitive->name != "Relu") return biased(node);
    const Node* sum = sole_source(node, 0);
    std::optional<Affine> affine = sum == nullptr ? std::nullopt : biased(*sum);
    if (affine) affine->has_relu = true;
    return affine;
  }

 private:
  /// The node that computes this input in the same task, and for no other reader.
  const Node* sole_source(const Node& node, size_t input) const {
    const TensorId id = before_renaming(graph_, node.inputs[input]);
    const int producer = graph_.tensors[id].producer;
    if (producer < 0 || readers_[id].size() != 1 || outputs_.contains(id)) return nullptr;
    const Node& source = graph_.nodes[producer];
    return source.pass == node.pass && source.lane == node.lane ? &source : nullptr;
  }

  std::optional<Affine> biased(const Node& sum) const {
    if (sum.primitive->name != "Add") return std::nullopt;
    const TensorType& result = graph_.type(sum.outputs[0]);
    for (const size_t side : {0, 1}) {
      const Node* product = sole_source(sum, side);
      if (product == nullptr || product->primitive->name != "MatMul") continue;
      const Shape& matrix = graph_.type(product->outputs[0]).shape;
      const TensorId bias = sum.inputs[1 - side];
      if (matrix.size() == 2 && graph_.type(sum.inputs[side]) == result && result.elements() > 0 &&
          graph_.type(bias).shape == Shape{matrix[1]} && result.shape.back() == matrix[1])
        return Affine{.product = product, .bias = bias};
    }
    return std::nullopt;
  }

  const Graph& graph_;
  /// By tensor, through any renaming.
  std::vector<std::vector<const Node*>> readers_;
  std::set<TensorId> outputs_;
};

}  // namespace

Graph absorb_epilogues(const Graph& graph) {
  const AffineFinder finder(graph);
  GraphCopy result(graph);
  for (const Node& node : graph.nodes) {
    const std::optional<Affine> affine = finder.worth_absorbing(node);
    if (!affine) {
      result.copy(node);
      continue;
    }
    Node joined = *affine->product;
    joined.primitive = &kAffine;
    joined.attributes = with_types(joined.attributes, graph.types(joined.outputs));
    joined.attributes.set("relu", int64_t{affine->has_relu});
    joined.inputs = {result[joined.inputs[0]], result[joined.inputs[1]], result[affine->bias]};
    Node reshaped = node;
    reshaped.primitive = &find_primitive("Reshape");
    reshaped.attributes = {{"shape", graph.type(node.outputs[0]).shape}};
    reshaped.inputs = result.add(std::move(joined)).outputs;
    result.add_in_place_of(node, std::move(reshaped));
  }
  return result.finish();
}

}  // namespace baton::gpu
