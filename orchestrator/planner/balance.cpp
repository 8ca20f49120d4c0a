#include "baton/orchestrator/planner/balance.h"

#include <algorithm>
#include <limits>

#include "baton/engine/graph/cut.h"

namespace baton {
namespace {

// Encrypting and copying a byte takes about as long as this many arithmetic operations in a product.
constexpr double kOperationsPerByte = 150;

}  // namespace

std::vector<LayerCost> layer_costs(const Model& model, const Graph& step) {
  std::vector<LayerCost> costs(model.layers.size());
  for (const Node& node : step.nodes) {
    const auto layer =
        std::ranges::upper_bound(model.layers, node.position, {}, &Layer::end) - model.layers.begin();
    costs[std::min<size_t>(layer, costs.size() - 1)].operations += operation_count(step, node);
  }
  const std::vector<double> bytes = crossing_bytes(step, static_cast<int>(model.operations.size()));
  for (size_t i = 0; i + 1 < costs.size(); ++i) costs[i].crossing_bytes = bytes[model.layers[i].end - 1];
  return costs;
}

Placement balance(const Model& model, const Graph& step, const Names& devices) {
  const std::vector<LayerCost> costs = layer_costs(model, step);
  const size_t layers = costs.size();
  const size_t stages = std::min(devices.size(), layers);
  std::vector<double> before(layers + 1);
  for (size_t i = 0; i < layers; ++i) before[i + 1] = before[i] + costs[i].operations;
  const auto stage_cost = [&](size_t begin, size_t end) {
    const double bytes = (begin > 0 ? costs[begin - 1].crossing_bytes : 0) + costs[end - 1].crossing_bytes;
    return before[end] - before[begin] + (kOperationsPerByte * bytes);
  };

  // best[s][n] splits the first n layers into s stages. The sum of the costs breaks ties, which favours
  // narrow cuts.
  struct Split {
    std::pair<double, double> dearest_and_sum{std::numeric_limits<double>::infinity(), 0};
    size_t last_begin = 0;
  };
  std::vector<std::vector<Split>> best(stages + 1, std::vector<Split>(layers + 1));
  best[0][0].dearest_and_sum = {0, 0};
  for (size_t s = 1; s <= stages; ++s) {
    for (size_t end = s; end <= layers; ++end) {
      for (size_t begin = s - 1; begin < (s == 1 ? 1 : end); ++begin) {
        const auto [dearest, sum] = best[s - 1][begin].dearest_and_sum;
        const std::pair score{std::max(dearest, stage_cost(begin, end)), sum + stage_cost(begin, end)};
        if (score < best[s][end].dearest_and_sum) best[s][end] = {score, begin};
      }
    }
  }
  Placement placement(stages);
  for (size_t s = stages, end = layers; s > 0; end = best[s--][end].last_begin) {
    placement[s - 1] = {devices[s - 1], model.layers[end - 1].end};
  }
  return placement;
}

}  // namespace baton
