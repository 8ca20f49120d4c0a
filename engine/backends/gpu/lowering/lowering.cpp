#include "baton/engine/backends/gpu/lowering/lowering.h"

#include "baton/engine/backends/gpu/fusion/fusion.h"
#include "baton/engine/backends/gpu/lowering/epilogues.h"
#include "baton/engine/backends/gpu/lowering/own_primitives.h"
#include "baton/engine/backends/gpu/lowering/rewriter.h"

namespace baton::gpu {
namespace {

/// The last products of the forward pass may give logits.
Graph with_wide_logits(Graph graph) {
  std::vector<bool> feeds_product(graph.tensors.size());
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (node->pass != Pass::forward) continue;
    const bool is_product = node->primitive->cost != nullptr;
    const bool is_hidden = feeds_product[node->outputs[0]];
    if (!is_hidden && (node->primitive->name == "MatMul" || node->primitive->name == "Conv"))
      node->attributes.set(kWideResult, int64_t{1});
    if (!is_product && !is_hidden) continue;
    for (const TensorId id : node->inputs) feeds_product[id] = true;
  }
  return graph;
}

}  // namespace

Graph lower(const Graph& graph, const Target& target) {
  const Graph marked = with_wide_logits(graph);
  Graph rewritten = rewrite(target.library_products ? absorb_epilogues(marked) : marked, target);
  if (!target.fuses) return rewritten;
  Graph fused = fuse(rewritten, target.takes_all_as_large);
  std::vector<Source> sources;
  for (const Node& node : fused.nodes) {
    if (node.primitive == &kGenerated) sources.push_back(launch_of(node.attributes).source);
  }
  target.device.compile(std::move(sources), target.still_working);
  return fused;
}

}  // namespace baton::gpu
