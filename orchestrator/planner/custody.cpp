#include "baton/orchestrator/planner/custody.h"

#include <algorithm>
#include "baton/orchestrator/planner/placer.h"
#include "baton/protocol/contracts/tracing.h"

namespace baton {
namespace {

void check_fields(const Experiment& experiment, const Phase& phase, const Deployment& deployment,
                  const OwnedBlock& owned, std::vector<Warning>& warnings) {
  std::vector<StageProgram> own;
  for (const StageProgram& stage : deployment.stages) {
    const std::string& device = deployment.placement[stage.index].device;
    if (device == owned.holder) own.push_back(stage);
    for (const Graph& graph : stage.graphs) {
      for (const TensorInfo& tensor : graph.tensors) {
        if (device == owned.holder || tensor.role != Role::input || !owned.kept_fields.contains(tensor.name))
          continue;
        throw error(Code::placement, "the stage {} on '{}' reads '{}', which stays on '{}'",
                    describe_stage(experiment.objective.model, deployment.placement, stage.index), device,
                    tensor.name, owned.holder)
            .at(owned.where)
            .hint(fmt::format("give '{}' the layers or the loss that read it, or allow it with send: [{}]",
                              owned.holder, tensor.name));
      }
    }
  }
  const std::map<std::string, AnswerCounts> counted = counted_results(phase);
  if (const auto leak = find_leak({own, deployment.replicas, counted}, owned.kept_fields,
                                  experiment.objective.data, Trace::rearranged)) {
    throw error(Code::placement,
                "what '{}' would send to {} is only '{}' rearranged, with no weight in between", owned.holder,
                leak->receiver.in_words(), leak->field)
        .at(owned.where)
        .hint("cut after a layer that has weights");
  }
  const auto leak = find_leak({own, deployment.replicas, counted}, owned.kept_fields,
                              experiment.objective.data, Trace::invertible);
  // A prediction's answers are meant to leave.
  if (!leak || leak->receiver.is_orchestrator()) return;
  warnings.push_back(
      {owned.where, fmt::format("'{}' can be read back from what '{}' sends to {}, {}", leak->field,
                                owned.holder, leak->receiver.in_words(), kReversibleCutAdvice)});
}

/// A language model's labels are its text, shifted by one.
void warn_of_sent_text(const Experiment& experiment, const OwnedBlock& owned,
                       std::vector<Warning>& warnings) {
  const Field* labels = experiment.objective.data.find(kLabelField);
  if (labels == nullptr || labels->owner != owned.holder || owned.kept_fields.contains(kLabelField)) return;
  for (const Field& field : experiment.objective.data.fields) {
    const bool is_like_labels = field.values.type() == labels->values.type() &&
                                field.values.dtype() == DType::i64 && field.values.shape().size() == 2;
    if (!is_like_labels || !owned.kept_fields.contains(field.name)) continue;
    warnings.push_back(
        {owned.where, fmt::format("'send' lets the labels leave '{}'. A language model's labels are its "
                                  "text, so that gives '{}' away. To keep it, give '{}' the last layers too",
                                  owned.holder, field.name, owned.holder)});
    return;
  }
}

void check_weights(const Deployment& deployment, const StageProgram& stage) {
  const std::string& device = deployment.placement[stage.index].device;
  for (const StageProgram& other : deployment.stages) {
    for (const Output& output : other.graphs[0].outputs) {
      if (output.kind != OutputKind::send) continue;
      const bool concerns_stage = other.index == stage.index || output.stage == stage.index;
      // What crosses once a step, and not for each micro-batch, is a weight or its gradient.
      if (!concerns_stage || other.graphs[0].tensors[output.tensor].lane != kOncePerStep) continue;
      Names far = deployment.placement[other.index == stage.index ? output.stage : other.index].devices();
      std::erase(far, device);
      if (!far.empty())
        throw error(Code::placement, "the stage with keep_weights on '{}' shares a weight with a stage on {}",
                    device, quoted_list(far));
    }
  }
}

void warn_of_thin_tail(const Deployment& deployment, const OwnedBlock& owned,
                       std::vector<Warning>& warnings) {
  const size_t last = deployment.stages.size() - 1;
  if (last == 0 || deployment.placement[last].device != owned.holder ||
      deployment.placement[last - 1].device == owned.holder || !owned.kept_fields.contains("label"))
    return;
  const Graph& graph = deployment.stages[last].graphs[0];
  const auto is_matrix = [&](const Output& output) {
    return output.kind == OutputKind::gradient && graph.type(output.tensor).shape.size() > 1;
  };
  if (std::ranges::count_if(graph.outputs, is_matrix) > 1) return;
  warnings.push_back({owned.where, fmt::format("the tail on '{}' has one layer of weights at most, so '{}' "
                                               "can infer the labels from the gradients that it gets",
                                               owned.holder, deployment.placement[last - 1].device)});
}

}  // namespace

void check_custody(const RunSchedule& schedule, const Catalog& catalog, std::vector<Warning>& warnings) {
  const Experiment& experiment = schedule.experiment();
  if (experiment.owned.empty() && std::ranges::none_of(experiment.placement, &PlacedStage::keeps_weights))
    return;
  for (const Segment& segment : schedule.segments()) {
    const Deployment deployment = deploy(segment, Placer(experiment, segment, catalog)
                                                      .place({listed_offers(experiment), {}})
                                                      .value_or(experiment.placement));
    for (const OwnedBlock& owned : experiment.owned) {
      check_fields(experiment, *segment.phase, deployment, owned, warnings);
      if (schedule.purpose() == RunSchedule::Purpose::training) {
        warn_of_thin_tail(deployment, owned, warnings);
        warn_of_sent_text(experiment, owned, warnings);
      }
      // All clients are alike, so the first stands for the group.
      if (experiment.clients) break;
    }
    for (const StageProgram& stage : deployment.stages) {
      if (deployment.placement[stage.index].keeps_weights) check_weights(deployment, stage);
    }
  }
}

}  // namespace baton
