#include "baton/agent/core/plan_outline.h"

#include <algorithm>

#include "baton/engine/graph/shared_sums.h"
#include "baton/engine/model/lot.h"
#include "baton/engine/runtime/stage.h"
#include "baton/protocol/contracts/footprint.h"

namespace baton {
namespace {

/// The totals come as one slice from each replica, and not as the inputs that the graph has for them.
void await_slices(const SumLayout& layout, int bucket, Names& inputs) {
  std::set<std::string> totals;
  for (const SumLayout::Sum& sum : layout.sums()) totals.insert(sum.name);
  std::erase_if(inputs, [&](const std::string& name) { return totals.contains(name); });
  for (int replica = 0; replica < layout.slicing().slices; ++replica) {
    if (layout.slicing().size(replica) > 0) inputs.push_back(total_slice_name(bucket, replica));
  }
}

GraphOutline outline_of(const Graph& graph, const Replicas& replicas, int replica) {
  GraphOutline outline{.lanes = graph.lanes, .deal = Deal(graph.lanes, replicas.speeds)};
  outline.micro_batches = outline.deal.micro_batches_of(replica);
  const Tasks tasks(graph);
  for (const Pass pass : {Pass::prepare, Pass::forward, Pass::backward, Pass::deferred, Pass::finish}) {
    for (int lane = 0; lane < std::ssize(graph.lanes); ++lane) {
      TaskOutline& task = outline.tasks[{pass, lane}];
      task.is_empty = tasks.at(pass, lane).empty();
      task.parts = tasks.at(pass, lane).parts();
      for (const TensorId id : tasks.at(pass, lane).inputs) task.inputs.push_back(graph.tensors[id].name);
    }
  }
  const std::vector<SumLayout> layouts = SumLayout::all_of(graph, static_cast<int>(replicas.devices.size()));
  for (int bucket = 0; bucket < std::ssize(layouts); ++bucket) {
    await_slices(layouts[bucket], bucket, outline.tasks.at({Pass::finish, 0}).inputs);
    if (layouts[bucket].slicing().size(replica) > 0) outline.summed_buckets[bucket] = layouts[bucket].lane();
  }
  // Whoever has the first micro-batch of a lot tells all replicas the key of its noise.
  if (replicas.are_several() && std::ranges::count(graph.tensors, kLotInput, &TensorInfo::name) > 0) {
    TaskOutline& last = outline.tasks.at({Pass::finish, 0});
    last.inputs.emplace_back(kLotInput);
    last.is_empty = false;
  }
  return outline;
}

}  // namespace

PlanOutline::PlanOutline(const Plan& plan, std::string own_device)
    : device(std::move(own_device)),
      replicas(plan.replicas),
      updating_stages(plan.updating_stages.begin(), plan.updating_stages.end()),
      optimizers(plan.optimizers),
      clip_norm(plan.clip_norm),
      copies(copies_of(plan).count),
      owns_data(plan.feeding.has_value()),
      averages_changes(plan.exchange().has_value()),
      has_versions(plan.versions() > 1) {
  if (const auto* server = std::get_if<ServerRole>(&plan.role))
    client_stages.insert(server->client_stages.begin(), server->client_stages.end());
  if (plan.shares_means()) means = mean_layouts(plan.stages, plan.exchange().value());
  for (const StageProgram& program : plan.stages) {
    const Replicas& own = replicas.at(program.index);
    StageOutline& stage = stages.emplace_back(StageOutline{
        .index = program.index, .in_flight = program.in_flight, .is_replicated = own.are_several()});
    for (const Graph& graph : program.graphs) stage.graphs.push_back(outline_of(graph, own, program.replica));
  }
}

bool PlanOutline::can_run(const Order& order) const {
  if (order.copy < 0 || order.copy >= copies) return false;
  const Update* update = order.update();
  if (update != nullptr && update->rates.size() != optimizers.groups.size()) return false;
  if (const auto* share = std::get_if<ShareMean>(&order.work))
    return means && std::ranges::count(order.clients, device) == 1 &&
           share->counts.size() == order.clients.size() && share->samples.size() == order.clients.size();
  const auto* batch = std::get_if<RunBatch>(&order.work);
  if (batch == nullptr) return true;
  return std::ranges::all_of(stages, [&](const StageOutline& stage) {
    return batch->graph >= 0 && batch->graph < std::ssize(stage.graphs) &&
           !stage.graphs[batch->graph].lanes.empty();
  });
}

Names PlanOutline::devices_of(int stage, const Order& order, int micro_batch) const {
  if (client_stages.contains(stage)) return order.clients;
  const auto* batch = std::get_if<RunBatch>(&order.work);
  if (batch == nullptr) return replicas.at(stage).devices;
  return replicas.at(stage).takers_of(stages.at(0).graphs.at(batch->graph).lanes, micro_batch);
}

bool PlanOutline::updates_in(const Order& order) const {
  if (order.update() == nullptr) return false;
  const bool is_updating_kind = averages_changes ? std::holds_alternative<ApplyMean>(order.work)
                                                 : std::holds_alternative<RunBatch>(order.work);
  return is_updating_kind && std::ranges::any_of(stages, [&](const StageOutline& stage) {
           return updating_stages.contains(stage.index);
         });
}

std::set<std::string> PlanOutline::norm_receivers(int stage, const Order& order) const {
  const Names& own = replicas.at(stage).devices;
  if (own.at(0) != device) return {};
  std::set<std::string> receivers;
  for (const int other : updating_stages)
    std::ranges::copy(devices_of(other, order), std::inserter(receivers, receivers.end()));
  // Each replica has the same gradients, and takes their norms itself.
  for (const std::string& replica : own) receivers.erase(replica);
  return receivers;
}

}  // namespace baton
