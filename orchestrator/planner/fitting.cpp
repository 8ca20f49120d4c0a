#include "baton/orchestrator/planner/fitting.h"

#include <algorithm>
#include "baton/engine/graph/reschedule.h"
#include "baton/engine/runtime/stage.h"

namespace baton {
namespace {

StageProgram tuned(const FittedStage& stage, Thrift thrift, bool defers) {
  StageProgram schedule = *stage.schedule;
  schedule.in_flight = stage.estimate.in_flight(thrift);
  for (Graph& graph : schedule.graphs) {
    const bool trains = std::ranges::any_of(
        graph.outputs, [&](const Output& output) { return output.kind == OutputKind::gradient; });
    if (defers && trains) graph = defer_weight_gradients(std::move(graph));
    if (thrift >= Thrift::recomputes)
      graph = recompute_activations(graph, stage.segments.at(thrift == Thrift::one_in_flight ? 1 : 0));
  }
  return schedule;
}

}  // namespace

Forecast::Load fit_device(const FittedDevice& device, const OptimizerGroups& optimizers, bool counts) {
  // Deferring can double what a stage keeps.
  constexpr int64_t kMargin = 3;
  const bool is_roomy = device.limit_bytes == 0 ||
                        kMargin * (device.estimated_bytes - kAgentBytes) < device.limit_bytes - kAgentBytes;
  if (is_roomy && !counts) {
    for (const FittedStage& stage : device.stages) *stage.schedule = tuned(stage, Thrift::none, true);
    return {.bytes = device.estimated_bytes};
  }
  const auto backend = make_backend(
      std::ranges::count(backend_names(), device.backend) > 0 ? device.backend : "auto", device.threads);
  // The ways to save memory are tried in the order of what they cost in speed.
  std::optional<Footprint> least;
  for (const auto& [thrift, defers] : {std::pair{Thrift::none, true},
                                       {Thrift::none, false},
                                       {Thrift::fewer_in_flight, false},
                                       {Thrift::recomputes, false},
                                       {Thrift::one_in_flight, false}}) {
    std::vector<StageProgram> programs;
    Footprint footprint;
    for (const FittedStage& stage : device.stages) {
      const StageProgram& schedule = programs.emplace_back(tuned(stage, thrift, defers));
      Stage compiled(*backend, {0, optimizers, schedule.in_flight});
      for (const Graph& graph : schedule.graphs) compiled.add_graph(graph);
      footprint.add(compiled, schedule, device.copies);
    }
    if (!least || footprint.total_bytes() < least->total_bytes()) least = footprint;
    if (device.limit_bytes > 0 && footprint.total_bytes() > device.limit_bytes) continue;
    for (size_t index = 0; index < programs.size(); ++index)
      *device.stages[index].schedule = std::move(programs[index]);
    return {.bytes = footprint.total_bytes(), .recomputes = thrift >= Thrift::recomputes};
  }
  least.value_or(Footprint{}).check(device.limit_bytes);
  return {};
}

}  // namespace baton
