#include "baton/agent/core/plan_outline.h"

#include <algorithm>

#include "baton/engine/runtime/stage.h"
#include "baton/protocol/contracts/footprint.h"

namespace baton {
namespace {

GraphOutline outline_of(const Graph& graph) {
  GraphOutline outline{.lanes = graph.lanes, .micro_batches = graph.micro_batches()};
  const Tasks tasks(graph);
  for (const Pass pass : {Pass::prepare, Pass::forward, Pass::backward, Pass::deferred, Pass::finish}) {
    for (int lane = 0; lane < std::ssize(graph.lanes); ++lane) {
      TaskOutline& task = outline.tasks[{pass, lane}];
      task.is_empty = tasks.at(pass, lane).empty();
      for (const TensorId id : tasks.at(pass, lane).inputs) task.inputs.push_back(graph.tensors[id].name);
    }
  }
  return outline;
}

}  // namespace

PlanOutline::PlanOutline(const Plan& plan, std::string own_device)
    : device(std::move(own_device)),
      stage_devices(plan.stage_devices),
      updating_stages(plan.updating_stages.begin(), plan.updating_stages.end()),
      optimizers(plan.optimizers),
      clip_norm(plan.clip_norm),
      copies(copies_of(plan).count),
      owns_data(plan.feeding.has_value()),
      averages_changes(plan.exchange().has_value()),
      has_versions(plan.versions() > 1) {
  if (const auto* server = std::get_if<ServerRole>(&plan.role))
    client_stages.insert(server->client_stages.begin(), server->client_stages.end());
  for (const StageProgram& program : plan.stages) {
    StageOutline& stage =
        stages.emplace_back(StageOutline{.index = program.index, .in_flight = program.in_flight});
    for (const Graph& graph : program.graphs) stage.graphs.push_back(outline_of(graph));
  }
}

bool PlanOutline::can_run(const Order& order) const {
  if (order.copy < 0 || order.copy >= copies) return false;
  const Update* update = order.update();
  if (update != nullptr && update->rates.size() != optimizers.groups.size()) return false;
  const auto* batch = std::get_if<RunBatch>(&order.work);
  if (batch == nullptr) return true;
  return std::ranges::all_of(stages, [&](const StageOutline& stage) {
    return batch->graph >= 0 && batch->graph < std::ssize(stage.graphs) &&
           !stage.graphs[batch->graph].lanes.empty();
  });
}

Names PlanOutline::devices_of(int stage, const Order& order) const {
  return client_stages.contains(stage) ? order.clients : Names{stage_devices.at(stage)};
}

bool PlanOutline::updates_in(const Order& order) const {
  if (order.update() == nullptr) return false;
  const bool is_updating_kind = averages_changes ? std::holds_alternative<ApplyMean>(order.work)
                                                 : std::holds_alternative<RunBatch>(order.work);
  return is_updating_kind && std::ranges::any_of(stages, [&](const StageOutline& stage) {
           return updating_stages.contains(stage.index);
         });
}

std::set<std::string> PlanOutline::norm_receivers(const Order& order) const {
  std::set<std::string> receivers;
  for (const int stage : updating_stages)
    std::ranges::copy(devices_of(stage, order), std::inserter(receivers, receivers.end()));
  receivers.erase(device);
  return receivers;
}

}  // namespace baton
