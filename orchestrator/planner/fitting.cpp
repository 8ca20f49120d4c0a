#include "baton/orchestrator/planner/fitting.h"

#include <algorithm>
#include "baton/engine/graph/bit_masks.h"
#include "baton/engine/graph/primitive.h"
#include "baton/engine/graph/reschedule.h"
#include "baton/engine/runtime/stage.h"

namespace baton {
namespace {

/// One way to trade speed for memory.
struct Tuning {
  Thrift thrift = Thrift::none;
  bool defers = false;
  bool streams_frozen = false;
  /// It keeps each activation as it is. On a CPU, doing without some costs nothing, since that fits the
  /// caches better. On a GPU it costs kernels.
  bool keeps_all = false;
};

StageProgram tuned(const FittedStage& stage, const Tuning& tuning) {
  StageProgram schedule = *stage.schedule;
  schedule.in_flight = stage.estimate.in_flight(tuning.thrift);
  schedule.streams_frozen = tuning.streams_frozen;
  for (Graph& graph : schedule.graphs) {
    if (tuning.thrift >= Thrift::recomputes) {
      graph = recompute_activations(graph, stage.segments.at(tuning.thrift == Thrift::one_in_flight ? 1 : 0));
    } else if (!tuning.keeps_all) {
      graph = recompute_cheap_activations(graph);
    }
    if (!tuning.keeps_all) graph = keep_activations_as_bf16(keep_masks_as_bits(graph));
    const bool trains = std::ranges::count(graph.outputs, OutputKind::gradient, &Output::kind) > 0;
    // Whoever asks for updates per layer is short of memory, which deferring costs.
    if (tuning.defers && trains && !schedule.updates_per_layer)
      graph = defer_weight_gradients(std::move(graph));
  }
  return schedule;
}

/// What a GPU's own form of the stage may take beyond a CPU's: for kernels side by side, for factors in bf16,
/// and for a loss's logits with their gradient. The libraries' workspaces are set aside when it is measured.
int64_t lowering_bytes(const Stage& stage, const StageProgram& program) {
  int64_t logits = 0;
  for (const Graph& graph : program.graphs) {
    for (const Node& node : graph.nodes) {
      if (node.primitive->name.starts_with("Head"))
        logits = std::max(logits, graph.type(node.inputs[0]).shape[0] * graph.type(node.inputs[1]).shape[0]);
    }
  }
  return static_cast<int64_t>((stage.arena_bytes() / 4) +
                              (2 * sizeof(float) * std::min(logits, kMostGpuLogits)));
}

/// In the order in which they are tried. Streaming comes last, because its cost depends on a disk that was
/// never measured. Once it has made room, all else is tried afresh.
std::vector<Tuning> tunings_for(const FittedDevice& device, bool is_on_cpu) {
  const bool has_frozen = std::ranges::any_of(
      device.stages, [](const FittedStage& stage) { return !stage.schedule->stored_frozen_types().empty(); });
  std::vector<Tuning> tunings;
  if (!is_on_cpu) tunings.push_back({.defers = true, .keeps_all = true});
  for (const bool streams : {false, true}) {
    if (streams && !(has_frozen && is_on_cpu)) break;
    for (const Thrift thrift : {Thrift::none, Thrift::postpones_nothing})
      tunings.push_back({.thrift = thrift, .defers = true, .streams_frozen = streams});
    for (const Thrift thrift :
         {Thrift::postpones_nothing, Thrift::fewer_in_flight, Thrift::recomputes, Thrift::one_in_flight})
      tunings.push_back({.thrift = thrift, .streams_frozen = streams});
  }
  return tunings;
}

}  // namespace

Forecast::Load fit_device(const FittedDevice& device, const OptimizerGroups& optimizers, bool counts) {
  // Deferring can double what a stage keeps.
  constexpr int64_t kMargin = 3;
  // So can keeping all, and then the room for kernels side by side.
  constexpr int64_t kGpuMargin = 8;
  const bool is_on_cpu = runs_on_cpu(device.backend);
  const bool is_roomy =
      device.limit_bytes == 0 || (is_on_cpu ? kMargin : kGpuMargin) * (device.estimated_bytes - kAgentBytes) <
                                     device.limit_bytes - kAgentBytes;
  if (is_roomy && !counts && !device.is_estimated_to_stream) {
    for (const FittedStage& stage : device.stages)
      *stage.schedule = tuned(stage, tunings_for(device, is_on_cpu)[0]);
    return {.bytes = device.estimated_bytes};
  }
  const auto backend = make_backend(is_on_cpu ? device.backend : "auto", device.threads);
  std::optional<Footprint> least;
  for (const Tuning& tuning : tunings_for(device, is_on_cpu)) {
    std::vector<StageProgram> programs;
    Footprint footprint;
    for (const FittedStage& stage : device.stages) {
      const StageProgram& schedule = programs.emplace_back(tuned(stage, tuning));
      const StageOptions options = stage_options(schedule, device.copies, optimizers);
      Stage compiled(*backend, is_on_cpu ? options : on_gpu(options, schedule.narrow_weights));
      for (const Graph& graph : schedule.graphs) compiled.add_graph(graph);
      footprint.add(compiled, schedule, device.copies);
      if (!is_on_cpu) footprint.passing_bytes += lowering_bytes(compiled, schedule);
      if (!device.lacks_disk) continue;
      for (const auto& entry : schedule.stored_frozen_types())
        footprint.passing_bytes += static_cast<int64_t>(entry.second.bytes());
    }
    if (!least || footprint.total_bytes() < least->total_bytes()) least = footprint;
    if (device.limit_bytes > 0 && footprint.total_bytes() > device.limit_bytes) continue;
    for (size_t index = 0; index < programs.size(); ++index)
      *device.stages[index].schedule = std::move(programs[index]);
    return {.bytes = footprint.total_bytes(),
            .recomputes = tuning.thrift >= Thrift::recomputes,
            .streams_frozen = tuning.streams_frozen};
  }
  least.value_or(Footprint{}).check(device.limit_bytes);
  return {};
}

}  // namespace baton
