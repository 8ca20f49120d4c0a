#include "baton/orchestrator/planner/traffic.h"

#include <algorithm>
#include "baton/engine/graph/cut_name.h"

namespace baton {
namespace {

/// The part of all samples that an epoch trains on.
double share_of_samples(const Experiment& experiment) {
  return experiment.clients ? experiment.clients->fraction : 1;
}

void add_tensors(const Experiment& experiment, const Phase& phase, const Deployment& deployment,
                 const StageProgram& stage, std::vector<Flow>& flows) {
  const Graph& graph = stage.graphs[0];
  const std::string& device = deployment.placement[stage.index].device;
  const auto add = [&](const std::string& from, const std::string& to, const std::string& name,
                       const TensorInfo& tensor) {
    const int times = graph.repeats(tensor.lane);
    const Packing codec = experiment.codecs.packing_for(name);
    const double bytes = codec.bytes_of(tensor.type) * times;
    const double batches =
        static_cast<double>(experiment.objective.data.samples()) / static_cast<double>(graph.samples());
    const bool is_once = tensor.lane == kOncePerStep && !experiment.clients;
    const double each_epoch =
        is_once ? static_cast<double>(phase.training.batching.steps_per_epoch()) : batches;
    flows.push_back({.from = from,
                     .to = to,
                     .cargo = cargo_of(experiment, name),
                     .tensors = fmt::format("{} x {}{}", times, to_string(tensor.type),
                                            codec.is_lossless() ? "" : " as " + codec.name()),
                     .step_bytes = bytes,
                     .epoch_bytes = bytes * share_of_samples(experiment) * each_epoch});
  };
  std::set<std::pair<int, std::string>> fed;
  for (const TensorInfo& tensor : graph.tensors) {
    const Field* field = tensor.role == Role::input ? experiment.objective.data.find(tensor.name) : nullptr;
    if (field != nullptr && field->owner != device && fed.emplace(tensor.lane, tensor.name).second)
      add(field->owner.empty() ? kOrchestratorLabel : field->owner, device, tensor.name, tensor);
  }
  for (const Output& output : graph.outputs) {
    const std::string& to = deployment.placement[output.stage].device;
    if (output.kind == OutputKind::send && to != device)
      add(device, to, output.name, graph.tensors[output.tensor]);
  }
}

void add_averaging(const RunSchedule& schedule, const Clients& clients, const Phase& phase,
                   const Graph& graph, const std::string& device, std::vector<Flow>& flows) {
  int tensors = 0;
  double weights = 0;
  double slots = 0;
  double changes = 0;
  for (const Output& output : graph.outputs) {
    if (!output.updates_state()) continue;
    const TensorType& type = graph.type(output.tensor);
    const bool is_trained = output.kind == OutputKind::gradient;
    ++tensors;
    weights += static_cast<double>(type.bytes());
    slots += static_cast<double>(
        is_trained ? type.bytes() * phase.training.optimizers.of(output.name).slots().size() : 0);
    changes += (is_trained ? clients.exchange.value_or(Packing{}) : Packing{}).bytes_of(type);
  }
  const auto members = static_cast<double>(clients.chosen());
  const auto steps = static_cast<double>(phase.training.batching.steps_per_epoch());
  const double rounds = steps / static_cast<double>(schedule.round_steps(phase));
  const auto add = [&](bool up, const char* kind, double step_bytes, double round_bytes) {
    if (step_bytes + round_bytes == 0) return;
    flows.push_back({.from = up ? device : kOrchestratorLabel,
                     .to = up ? kOrchestratorLabel : device,
                     .cargo = {kind},
                     .tensors = fmt::format("for {} tensors", tensors),
                     .step_bytes = step_bytes,
                     .epoch_bytes = members * ((step_bytes * steps) + (round_bytes * rounds))});
  };
  const double chunk =
      clients.chunks > 0
          ? weights / static_cast<double>(std::min<int64_t>(clients.chunks, std::max(tensors, 1)))
          : 0;
  for (const bool up : {true, false}) {
    // The mean of sparse gradients has up to as many values as all of them together.
    const bool grows = !up && clients.exchange && clients.exchange->is_sparse();
    if (clients.exchange) add(up, "gradient", grows ? std::min(weights, changes * members) : changes, 0);
    // Clients that exchange gradients in every round already have the newest weights.
    const bool stays = !up && clients.exchange && clients.fraction == 1;
    add(up, "weights", chunk, stays ? 0 : weights);
    add(up, "optimizer state", 0, stays || (!up && clients.diverge()) ? 0 : slots);
  }
}

Cargo cargo_across_cut(const CutName& name) {
  switch (name.kind) {
    case CutName::Kind::activation:
    case CutName::Kind::derived:
      return {"activation"};
    case CutName::Kind::error:
      return {"external error"};
    case CutName::Kind::weights:
      return {"shared weights"};
    case CutName::Kind::gradient:
      return {"shared gradient"};
    case CutName::Kind::value:
      break;
  }
  return {"shared weights", name.subject};
}

}  // namespace

Cargo cargo_of(const Experiment& experiment, const std::string& name) {
  const auto& weights = experiment.objective.model.weights;
  if (experiment.objective.data.find(name) != nullptr) return {"field", name};
  if (weights.contains(name)) return {"weights", name};
  const StateKey key = StateKey::parse(name);
  if (key.kind == StateKey::Kind::kept) return {"checksum"};
  if (const std::optional<CutName> cut = CutName::parse(name)) return cargo_across_cut(*cut);
  const std::string stem = name.substr(0, name.rfind('/'));
  if (weights.contains(stem))
    return {key.kind == StateKey::Kind::change ? "gradient" : "optimizer state", stem};
  if (name.ends_with("/answers")) return {"answers", stem};
  return {name.ends_with("/scale") ? "loss scale" : "cached target", stem};
}

std::vector<Flow> training_flows(const RunSchedule& schedule, const Phase& phase,
                                 const Deployment& deployment) {
  const Experiment& experiment = schedule.experiment();
  std::vector<Flow> flows;
  for (const StageProgram& stage : deployment.stages)
    add_tensors(experiment, phase, deployment, stage, flows);
  for (const StageProgram& stage : deployment.stages) {
    const PlacedStage& placed = deployment.placement[stage.index];
    if (experiment.clients && (placed.on_clients || experiment.clients->average_all()))
      add_averaging(schedule, *experiment.clients, phase, stage.graphs[0], placed.device, flows);
  }
  return flows;
}

}  // namespace baton
