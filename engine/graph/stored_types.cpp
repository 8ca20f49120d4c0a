#include "baton/engine/graph/stored_types.h"

#include "baton/engine/graph/graph_copy.h"
#include "baton/engine/graph/primitive.h"

namespace baton {

Graph read_stored_types(const Graph& graph, const std::map<std::string, DType>& stored) {
  Graph narrow = graph;
  for (TensorInfo& tensor : narrow.tensors) {
    const auto found = stored.find(tensor.name);
    if (tensor.role == Role::frozen && found != stored.end()) tensor.type.dtype = found->second;
  }
  GraphCopy result(narrow);
  const auto as_floats = [&](TensorId id, Node site) {
    const DType dtype = narrow.type(id).dtype;
    if (dtype == graph.type(id).dtype) return result[id];
    site.primitive = &find_primitive(dtype == DType::bf16 ? "FromBf16" : "Widen");
    site.attributes = {};
    site.inputs = {result[id]};
    return result.add(std::move(site)).outputs[0];
  };
  for (const Node& original : graph.nodes) {
    Node node = original;
    for (TensorId& input : node.inputs) input = as_floats(input, original);
    result.add_in_place_of(original, std::move(node));
  }
  std::vector<Output> outputs = graph.outputs;
  for (Output& output : outputs) output.tensor = as_floats(output.tensor, {});
  return result.finish(std::move(outputs));
}

}  // namespace baton
