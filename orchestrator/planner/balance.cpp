#include "baton/orchestrator/planner/balance.h"

#include <algorithm>
#include <limits>

#include <array>
#include "baton/engine/graph/cut.h"

namespace baton {
namespace {

// Encrypting and copying a byte takes about as long as this many arithmetic operations in a product.
constexpr double kOperationsPerByte = 150;
// Beside what it keeps, a stage needs memory for what it is computing.
constexpr double kWorkingRoom = 1.2;

}  // namespace

std::vector<LayerCost> layer_costs(const Model& model, const Graph& step, const OptimizerGroups& optimizers) {
  std::vector<LayerCost> costs(model.layers.size());
  std::vector<bool> counted(step.tensors.size());
  for (const Node& node : step.nodes) {
    const auto layer =
        std::ranges::upper_bound(model.layers, node.position, {}, &Layer::end) - model.layers.begin();
    LayerCost& cost = costs[std::min<size_t>(layer, costs.size() - 1)];
    cost.operations += operation_count(step, node);
    for (const TensorId id : node.inputs) {
      const TensorInfo& tensor = step.tensors[id];
      const bool kept = node.pass == Pass::backward && tensor.ready == Pass::forward && tensor.lane == 0;
      if (counted[id] || (!kept && !is_state(tensor.role))) continue;
      counted[id] = true;
      const size_t copies =
          tensor.role == Role::parameter ? 2 + optimizers.of(tensor.name).slots().size() : 1;
      (kept ? cost.kept_bytes : cost.state_bytes) += static_cast<double>(tensor.type.bytes() * copies);
    }
  }
  const std::vector<double> bytes = crossing_bytes(step, static_cast<int>(model.operations.size()));
  for (size_t i = 0; i + 1 < costs.size(); ++i) costs[i].crossing_bytes = bytes[model.layers[i].end - 1];
  return costs;
}

Placement balance(const Model& model, const std::vector<LayerCost>& costs, int begin, int end,
                  const std::vector<Offer>& offers) {
  const size_t first = std::ranges::upper_bound(model.layers, begin, {}, &Layer::end) - model.layers.begin();
  const size_t layers =
      std::ranges::lower_bound(model.layers, end, {}, &Layer::end) - model.layers.begin() + 1 - first;
  const size_t stages = std::min(offers.size(), layers);
  std::vector<LayerCost> before(layers + 1);
  for (size_t i = 0; i < layers; ++i) {
    const LayerCost& cost = costs[first + i];
    before[i + 1] = {before[i].operations + cost.operations, cost.crossing_bytes,
                     before[i].state_bytes + cost.state_bytes, before[i].kept_bytes + cost.kept_bytes};
  }

  // best[s][n] splits the first n layers into s stages. The sum of the costs breaks ties, which favours
  // narrow cuts.
  struct Split {
    std::array<double, 3> excess_dearest_and_sum{std::numeric_limits<double>::infinity(), 0, 0};
    size_t last_begin = 0;
  };
  std::vector<std::vector<Split>> best(stages + 1, std::vector<Split>(layers + 1));
  best[0][0].excess_dearest_and_sum = {0, 0, 0};
  for (size_t s = 1; s <= stages; ++s) {
    const auto limit = static_cast<double>(offers[s - 1].memory_bytes);
    for (size_t to = s; to <= layers; ++to) {
      for (size_t from = s - 1; from < (s == 1 ? 1 : to); ++from) {
        const LayerCost& a = before[from];
        const LayerCost& b = before[to];
        const double cost =
            b.operations - a.operations + (kOperationsPerByte * (a.crossing_bytes + b.crossing_bytes));
        const double bytes = b.state_bytes - a.state_bytes +
                             ((b.kept_bytes - a.kept_bytes) * static_cast<double>(stages + 1 - s));
        const auto [excess, dearest, sum] = best[s - 1][from].excess_dearest_and_sum;
        const std::array score = {excess + (limit > 0 ? std::max(0.0, (kWorkingRoom * bytes) - limit) : 0),
                                  std::max(dearest, cost), sum + cost};
        if (score < best[s][to].excess_dearest_and_sum) best[s][to] = {score, from};
      }
    }
  }
  Placement placement(stages);
  for (size_t s = stages, to = layers; s > 0; to = best[s--][to].last_begin)
    placement[s - 1] = {offers[s - 1].device, std::min(end, model.layers[first + to - 1].end)};
  return placement;
}

}  // namespace baton
