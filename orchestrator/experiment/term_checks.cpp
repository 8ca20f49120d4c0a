#include "baton/orchestrator/experiment/term_checks.h"

#include <algorithm>

#include "baton/engine/base/units.h"
#include "baton/engine/data/text_file.h"
#include "baton/engine/losses/head.h"
#include "baton/orchestrator/experiment/resume.h"
#include "baton/orchestrator/experiment/sections.h"

namespace baton {
namespace {

void warn_of_micro_batches(Experiment& experiment, const Phase& phase, const Loss& loss, bool mixes_samples,
                           const SourceLocation& where) {
  if (phase.training.micro_batches == 1 || !(loss.couples_samples() || mixes_samples || loss.has_one_value))
    return;
  experiment.warnings.push_back(
      {where, fmt::format("the loss '{}' {} the samples of one micro-batch with each other, and not those "
                          "of the whole batch. With 'micro_batches: 1' it sees all",
                          loss.name, loss.has_one_value ? "can compare only" : "compares")});
}

}  // namespace

std::string describe_tensor(const Objective& objective, const TensorName& name) {
  return name.is_field ? fmt::format("'{}'", name.name) : objective.model.operations.at(name.position).label;
}

void check_same_classes(const Objective& objective, const Loss& loss, const SourceLocation& where) {
  if (loss.traits().compares != LossTraits::Compares::logits) return;
  const auto classes_of = [&](const TensorName& name) {
    const Part* part = objective.find_part(name.model);
    const bool is_output =
        part != nullptr && part->pretrained && name.name == part->prefix + part->model.outputs[0];
    return is_output ? part->pretrained->classes : Names{};
  };
  Names ours = classes_of(loss.prediction);
  if (const Field* labels = objective.data.find(kLabelField); ours.empty() && labels != nullptr)
    ours = labels->encoding.names;
  for (const Loss::Target& target : loss.targets) {
    const Part* teacher = objective.find_part(target.tensor.model);
    if (teacher != nullptr && teacher->pretrained && teacher->pretrained->has_several_labels)
      throw error(Code::value,
                  "each output of '{}' says yes or no by itself, but the loss '{}' takes a softmax of them",
                  teacher->name, loss.name)
          .at(where)
          .hint(fmt::format("write {{type: binary_cross_entropy, target: {}}}", teacher->name));
    const Names theirs = classes_of(target.tensor);
    if (ours.empty() || theirs.empty() || std::ranges::equal(ours, theirs, {}, folded, folded)) continue;
    throw error(Code::data, "'{}' has the classes {}, but '{}' has {}", target.tensor.model,
                quoted_list(theirs, 12), loss.prediction.model, quoted_list(ours, 12))
        .at(where)
        .hint("name the data's classes as the teacher does, or number them in its order");
  }
}

void warn_of_term(Experiment& experiment, const Phase& phase, const Loss& loss, bool mixes_samples,
                  const SourceLocation& where) {
  const Objective& objective = phase.objective;
  warn_of_micro_batches(experiment, phase, loss, mixes_samples, where);
  if (const auto* kd = std::get_if<KdOptions>(&loss.options);
      kd != nullptr && kd->top_k == 0 && kd->tokens > 0 && loss.classes >= kManyClasses)
    experiment.warnings.push_back(
        {where,
         fmt::format(
             "without 'top_k', each token takes {} of the teacher's logits, in memory and on the link. "
             "'top_k: 32' sends under 200 bytes",
             format_bytes(static_cast<double>(loss.classes * sizeof(float))))});
  if (loss.kind == Loss::Kind::dkd && loss.classes == 2)
    experiment.warnings.push_back(
        {where, "with two classes there is only one other, so dkd's 'beta' half is always 0; use kd"});
  if (labels_repeat_input(loss, objective.data)) experiment.warnings.push_back({where, kUnshiftedLabels});
  if (loss.is_binary) return;
  std::vector<TensorName> scores = {loss.prediction};
  if (loss.is_distillation()) scores.push_back(loss.targets[0].tensor);
  for (const TensorName& name : scores) {
    if (name.meaning != Meaning::separate_probabilities) continue;
    experiment.warnings.push_back(
        {where,
         fmt::format(
             "{} gives values from 0 to 1, as a sigmoid does, and the loss '{}' takes them as logits for "
             "its softmax. Give it the scores before that, or use binary_cross_entropy",
             describe_tensor(objective, name), loss.name)});
  }
}

void warn_of_correction(Experiment& experiment, const Loss& loss) {
  if (is_corrected_midway(experiment, loss))
    experiment.warnings.push_back(
        {.message = fmt::format("release 0.1, which began this run, computed the loss '{}' wrongly. "
                                "It is right from here on, so its values will differ from the earlier ones",
                                loss.name)});
}

void check_terms_train(Experiment& experiment, const Phase& phase) {
  const std::vector<Loss>& losses = phase.objective.losses;
  const std::vector<Dependence> dependences = phase.objective.dependences(example_samples(experiment));
  for (size_t index = 0; index < losses.size(); ++index) {
    const Loss& loss = losses[index];
    if (loss.is_probe || loss.weight == 0 || dependences[index] == Dependence::differentiable) continue;
    const std::string fault =
        fmt::format("the loss '{}' {}{}", loss.name,
                    dependences[index] == Dependence::flat
                        ? "is not differentiable: it follows from the weights only through steps without a "
                          "gradient, such as a comparison, a rounding or an arg max"
                        : "reaches no weight that is trained",
                    phase.name.empty() ? "" : fmt::format(", in the phase '{}'", phase.name));
    // Release 0.1 took such terms of the kinds that it had.
    if (loss.kind > Loss::Kind::nopeek)
      throw error(Code::value, "{}", fault).hint("to have it only reported, give it 'weight: 0'");
    experiment.warnings.push_back({.message = fault + ", so it is only reported"});
  }
}

}  // namespace baton
