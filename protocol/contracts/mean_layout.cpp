#include "baton/protocol/contracts/mean_layout.h"

namespace baton {

MeanLayouts mean_layouts(std::span<const StageProgram> stages, const Packing& exchange) {
  MeanLayouts layouts;
  layouts[kMeanOfGradients].packing = packing_of_mean(exchange);
  for (const StageProgram& stage : stages) {
    const Graph& graph = stage.graphs.at(0);
    for (const Output& output : graph.outputs) {
      if (!output.updates_state()) continue;
      MeanLayout& layout = layouts.at(output.is_gradient() ? kMeanOfGradients : kMeanOfStatistics);
      const TensorType& type = graph.type(output.tensor);
      layout.changes.push_back(
          {.stage = stage.index, .name = output.name, .type = type, .first = layout.elements});
      layout.elements += type.elements();
    }
  }
  return layouts;
}

Packing packing_of_mean(const Packing& exchange) {
  return exchange.is_sparse() ? Packing{Packing::Kind::threshold, 0} : exchange;
}

std::string not_finite_metric(int place) { return fmt::format("mean#not finite {}", place); }
std::string malformed_metric(int place) { return fmt::format("mean#malformed {}", place); }

}  // namespace baton
