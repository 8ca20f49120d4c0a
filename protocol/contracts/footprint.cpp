#include "baton/protocol/contracts/footprint.h"

#include <algorithm>
#include "baton/engine/base/units.h"
#include "baton/engine/graph/cut_name.h"
#include "baton/engine/runtime/stage.h"

namespace baton {

Copies copies_of(const Plan& plan) {
  if (plan.versions() > 1) return {.count = plan.versions(), .own_weights = true, .own_optimizers = false};
  const auto* server = std::get_if<ServerRole>(&plan.role);
  const int count = server == nullptr ? 1 : std::max(1, static_cast<int>(server->copies.size()));
  // Copies whose gradients are averaged before each update never differ, so they share their state.
  const bool may_differ = !plan.exchange();
  return {.count = count, .own_weights = may_differ, .own_optimizers = may_differ};
}

void Footprint::add(const Stage& stage, const StageProgram& program, const Copies& copies) {
  constexpr size_t kOrdersAhead = 4;
  const size_t state = stage.updated_bytes() + stage.optimizer_bytes();
  // What each further copy adds to the first.
  const size_t each = stage.arena_bytes() + (copies.own_weights ? stage.updated_bytes() : 0) +
                      (copies.own_optimizers ? stage.optimizer_bytes() : 0);
  planned_bytes += static_cast<int64_t>(stage.planned_bytes() + ((copies.count - 1) * each));

  const Graph& graph = program.graphs.at(0);
  size_t travelling = 0;
  for (const TensorInfo& tensor : graph.tensors) {
    if (tensor.role != Role::input) continue;
    // Data comes for whole orders ahead. The stage before can be only a little ahead.
    const bool is_from_stage = CutName::parse(tensor.name).has_value();
    const int times = graph.repeats(tensor.lane);
    travelling +=
        tensor.type.bytes() * (is_from_stage ? std::min(times, program.in_flight + 1) : kOrdersAhead * times);
  }
  for (const Output& output : graph.outputs) {
    const TensorInfo& tensor = graph.tensors[output.tensor];
    if (output.kind == OutputKind::send)
      travelling += tensor.type.bytes() * std::min(graph.repeats(tensor.lane), program.in_flight);
  }
  passing_bytes += static_cast<int64_t>((state * (copies.own_optimizers ? copies.count : 1)) +
                                        (travelling * copies.count));
}

void Footprint::check(int64_t limit_bytes) const {
  if (limit_bytes <= 0 || total_bytes() <= limit_bytes) return;
  throw error(Code::limit, "its stages need {} beside the agent's own {}, but its memory is limited to {}",
              format_bytes(static_cast<double>(planned_bytes + passing_bytes)), format_bytes(kAgentBytes),
              format_bytes(static_cast<double>(limit_bytes)))
      .hint("use more micro-batches, a smaller batch or another cut");
}

}  // namespace baton
