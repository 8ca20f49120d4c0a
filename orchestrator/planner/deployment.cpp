#include "baton/orchestrator/planner/deployment.h"

#include <algorithm>
#include <cmath>

#include "baton/engine/formats/narrow_weights.h"
#include "baton/engine/graph/cut.h"
#include "baton/engine/graph/cut_name.h"
#include "baton/engine/graph/deal.h"
#include "baton/engine/graph/shared_sums.h"
#include "baton/engine/model/class_scores.h"

namespace baton {

Names Deployment::devices(const Names& clients) const {
  Names names;
  for (const PlacedStage& stage : placement) {
    for (const std::string& device : stage.on_clients ? clients : stage.devices()) {
      if (std::ranges::count(names, device) == 0) names.push_back(device);
    }
  }
  return names;
}

const StageProgram& Deployment::program_on(int stage, const std::string& device) const {
  const auto found = further_programs.find({stage, device});
  return found == further_programs.end() ? stages.at(stage) : found->second;
}

StageProgram& Deployment::program_on(int stage, const std::string& device) {
  const auto found = further_programs.find({stage, device});
  return found == further_programs.end() ? stages.at(stage) : found->second;
}

Copies Deployment::copies_on(const Experiment& experiment, const std::string& device) const {
  if (const auto found = versions.find(device); found != versions.end())
    return {.count = found->second, .own_weights = true, .own_optimizers = false};
  const std::optional<Clients>& clients = experiment.clients;
  if (!clients) return {};
  if (device == clients->group || experiment.is_in_group(device))
    return {.exchange = clients->exchange,
            .correction = clients->correction,
            .shares_means = clients->share_means};
  // What clients train in turn on one copy is not averaged, so it cannot drift.
  if (clients->take_turns()) return {};
  // If gradients are exchanged, a server's copies share their state.
  return {.count = clients->server_copies(),
          .own_weights = !clients->exchange,
          .own_optimizers = !clients->exchange,
          .exchange = clients->exchange,
          .correction = clients->correction};
}

Ints Deployment::bytes_across_clients(const LinkCodecs& codecs) const {
  Ints bytes(stages.at(0).graphs.size());
  for (const StageProgram& stage : stages) {
    for (size_t index = 0; index < bytes.size(); ++index) {
      const Graph& graph = stage.graphs[index];
      for (const Output& output : graph.outputs) {
        if (output.kind != OutputKind::send ||
            placement[output.stage].on_clients == placement[stage.index].on_clients)
          continue;
        const TensorInfo& tensor = graph.tensors[output.tensor];
        bytes[index] +=
            std::llround(codecs.packing_for(output.name).bytes_of(tensor.type)) * graph.repeats(tensor.lane);
      }
    }
  }
  return bytes;
}

std::map<std::string, AnswerCounts> counted_results(const Phase& phase) {
  std::map<std::string, AnswerCounts> counted;
  for (const Loss& loss : phase.objective.losses) {
    if (loss.counts_answers) counted[score_name(loss, "answers")] = counts_of(loss);
  }
  return counted;
}

std::vector<TensorValue> Deployment::address(int graph, const TensorMap& inputs) const {
  std::vector<TensorValue> tensors;
  for (const StageProgram& stage : stages) {
    for (const auto& [name, value] : inputs) {
      if (std::ranges::count(stage.graphs[graph].tensors, name, &TensorInfo::name) > 0)
        tensors.push_back({.stage = stage.index, .micro_batch = 0, .name = name, .value = value});
    }
  }
  return tensors;
}

Deployment deploy(const Segment& segment, Placement placement) {
  Deployment deployment{std::move(placement)};
  const auto count = static_cast<int>(deployment.placement.size());
  std::vector<int> ends;
  for (int index = 0; index < count; ++index) {
    ends.push_back(deployment.placement[index].end);
    Replicas& replicas = deployment.replicas.emplace_back(Replicas{deployment.placement[index].devices()});
    if (replicas.are_several()) replicas.speeds.assign(replicas.devices.size(), Deal::kTopSpeed);
    // Enough micro-batches to keep every later stage busy, and no more, since each holds its activations.
    deployment.stages.push_back({.index = index,
                                 .in_flight = count - index,
                                 .updates_per_layer = segment.phase->training.updates_per_layer});
  }
  Owners owners;
  for (const Graph& graph : segment.graphs) {
    std::vector<Graph> parts = cut_graph(graph, ends, owners);
    for (int index = 0; index < count; ++index) {
      if (deployment.replicas[index].are_several()) parts[index] = share_sums(std::move(parts[index]));
      deployment.stages[index].graphs.push_back(std::move(parts[index]));
    }
  }
  return deployment;
}

void deal_stage(Deployment& deployment, int stage, const Ints& speeds) {
  Replicas& replicas = deployment.replicas.at(stage);
  replicas.speeds = speeds;
  const Graph& graph = deployment.stages[stage].graphs[0];
  const auto count = static_cast<int>(replicas.devices.size());
  const Deal deal(graph.lanes, speeds);
  int64_t sum_bytes = 0;
  for (const SumLayout& layout : SumLayout::all_of(graph, count))
    sum_bytes += layout.lane() == 0 ? layout.slicing().elements * int64_t{sizeof(float)} : 0;
  for (int replica = 0; replica < count; ++replica) {
    const std::string& device = replicas.devices[replica];
    if (replica > 0) deployment.further_programs[{stage, device}] = deployment.stages[stage];
    StageProgram& program = deployment.program_on(stage, device);
    program.replica = replica;
    const auto own_portions =
        static_cast<double>(std::ranges::count(deal.portions(), replica, &Deal::Portion::replica));
    program.waiting_bytes =
        std::llround(static_cast<double>(sum_bytes) *
                     waiting_sums(own_portions, static_cast<double>(deal.portions().size()), count,
                                  static_cast<double>(graph.lanes.size())));
  }
}

void let_inputs_wait(Deployment& deployment, int stage, int micro_batches) {
  int64_t bytes = 0;
  for (const TensorInfo& tensor : deployment.stages[stage].graphs[0].tensors) {
    const bool is_activation = tensor.role == Role::input && tensor.lane == 0 &&
                               tensor.ready == Pass::forward && CutName::parse(tensor.name);
    if (is_activation) bytes += static_cast<int64_t>(tensor.type.bytes());
  }
  for (const std::string& device : deployment.replicas[stage].devices)
    deployment.program_on(stage, device).waiting_bytes += bytes * micro_batches;
}

TensorType stored_type_of(const Experiment& experiment, const TensorInfo& weight) {
  const auto found = experiment.objective.model.weights.find(weight.name);
  if (found == experiment.objective.model.weights.end() || found->second.role != Role::frozen)
    return weight.type;
  return stored_form(found->second.value).type();
}

void mark_narrow_weights(const Experiment& experiment, Deployment& deployment) {
  for (StageProgram& stage : deployment.stages) {
    for (const Graph& graph : stage.graphs) {
      for (const TensorInfo& tensor : graph.tensors) {
        if (tensor.role != Role::frozen) continue;
        const DType dtype = stored_type_of(experiment, tensor).dtype;
        if (is_narrow(dtype)) stage.narrow_weights[tensor.name] = dtype;
      }
    }
  }
}

std::string describe_stage(const Model& model, const Placement& placement, size_t stage) {
  const auto layer_at = [&](int position) {
    return std::ranges::upper_bound(model.layers, position, {}, &Layer::end)->name;
  };
  const std::string first = layer_at(stage == 0 ? 0 : placement[stage - 1].end);
  const std::string last = layer_at(placement[stage].end - 1);
  return first == last ? first : fmt::format("{} .. {}", first, last);
}

}  // namespace baton
