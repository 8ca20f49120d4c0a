#include "baton/engine/graph/shared_sums.h"

#include <algorithm>
#include <map>

#include "baton/engine/graph/accumulation_order.h"
#include "baton/engine/graph/cut_name.h"
#include "baton/engine/graph/primitive.h"

namespace baton {

Graph share_sums(Graph graph) {
  std::map<TensorId, TensorId> totals;
  std::vector<Output> partials;
  const auto read_total = [&](TensorId& id) {
    if (const auto total = totals.find(id); total != totals.end()) id = total->second;
  };
  for (Node& node : graph.nodes) {
    std::ranges::for_each(node.inputs, read_total);
    if (node.primitive->name != "Accumulate") continue;
    // Without a count it has no groups of its own, and so no second output.
    node.attributes.erase("count");
    node.outputs.resize(1);
    const TensorId sum = node.outputs[0];
    const std::string name = CutName{CutName::Kind::total, std::to_string(sum)}.text();
    totals[sum] =
        graph.add_tensor({.name = name, .type = graph.type(sum), .role = Role::input, .ready = Pass::finish});
    partials.push_back({.kind = OutputKind::partial, .name = name, .tensor = sum});
  }
  for (Output& output : graph.outputs) read_total(output.tensor);
  graph.outputs.insert(graph.outputs.end(), partials.begin(), partials.end());
  return prune(graph);
}

std::string partial_slice_name(int group) {
  return CutName{CutName::Kind::partial, std::to_string(group)}.text();
}

std::string total_slice_name(int lane, int replica) {
  return CutName{CutName::Kind::total, fmt::format("{}.{}", lane, replica)}.text();
}

SumLayout::SumLayout(const Graph& graph, int lane, int replicas) : replicas_(replicas) {
  for (const Output& output : graph.outputs) {
    if (output.kind != OutputKind::partial) continue;
    const TensorInfo& tensor = graph.tensors[output.tensor];
    const Node& node = graph.nodes.at(tensor.producer);
    BATON_CHECK(node.primitive->name == "Accumulate");
    if (node.lane != lane) continue;
    sums_.push_back({.name = output.name,
                     .shape = tensor.type.shape,
                     .decay = node.attributes.real("decay"),
                     .first = elements(),
                     .end = elements() + tensor.type.elements()});
  }
}

void SumLayout::add_group(int replica, std::span<float> total, std::span<const float> group,
                          int micro_batches) const {
  const int64_t start = slice_start(replica);
  BATON_CHECK(std::ssize(total) == slice_size(replica) && group.size() == total.size());
  for (const Sum& sum : sums_) {
    const float kept = decay_over_group(sum.decay, micro_batches);
    const int64_t end = std::min<int64_t>(sum.end - start, std::ssize(total));
    for (int64_t i = std::max<int64_t>(sum.first - start, 0); i < end; ++i)
      total[i] = (total[i] * kept) + group[i];
  }
}

}  // namespace baton
