#include "baton/orchestrator/experiment/term_tensors.h"

#include "baton/orchestrator/experiment/sections.h"
#include "baton/orchestrator/experiment/term_keys.h"

namespace baton {
namespace {

/// A frozen model may still train a new head.
bool is_student(Experiment& experiment, const TensorName& name) {
  const Part* part = experiment.objective.find_part(name.model);
  if (part == nullptr || !part->average_of.empty()) return false;
  return !is_teacher(experiment, *part) || part->imported.size() < part->model.state().size();
}

/// A gradient can only flow to earlier positions, so a term runs at the last of the tensors that it trains.
bool takes_over(Experiment& experiment, const TensorName& name, const TensorName& prediction) {
  return is_student(experiment, name) &&
         (!is_student(experiment, prediction) || name.position > prediction.position);
}

/// The default for a key: the only model that is a teacher, or the only one that is not.
std::string only_model(Experiment& experiment, Setting& term, const char* key, bool teacher) {
  if (const Setting* stated = term.find(key)) return stated->text();
  Names found;
  for (const Part& part : experiment.objective.parts) {
    if (part.control_of.empty() && is_teacher(experiment, part) == teacher) found.push_back(part.name);
  }
  if (found.size() == 1) return found[0];
  throw term.fault(Code::key, "this term needs a value for '{}'", key)
      .hint("the models are " + quoted_list(names_of(experiment.objective.parts)));
}

void read_usual_targets(Experiment& experiment, const Objective& objective, Setting& setting, Loss& loss) {
  const Setting* blocks = setting.find("blocks");
  const char* field = blocks != nullptr && blocks->boolean() ? nullptr : loss.traits().usual_target;
  if (setting.find("target") == nullptr)
    setting.set("target", field != nullptr ? field : only_model(experiment, setting, "target", true));
  loss.targets = read_targets(objective, setting.at("target"));
}

}  // namespace

bool is_teacher(Experiment& experiment, const Part& part) {
  if (experiment.objective.parts.size() == 1 || !part.control_of.empty()) return false;
  return !part.average_of.empty() || is_stated_frozen(experiment.document.at("models").at(part.name));
}

bool read_term_tensors(Experiment& experiment, const Objective& objective, Setting& setting, Loss& loss,
                       const std::filesystem::path& folder,
                       const std::function<TensorType(const TensorName&)>& type_of) {
  if (setting.find("inputs") == nullptr || setting.find("prediction") != nullptr)
    loss.prediction = resolve_tensor(
        objective, setting.get("prediction", only_model(experiment, setting, "prediction", false)),
        "prediction");
  if (loss.kind == Loss::Kind::onnx) {
    const bool mixes_samples = read_loss_file(objective, setting, loss, folder, type_of);
    loss.prediction = {};
    for (const TensorName& operand : loss.operands) {
      if (takes_over(experiment, operand, loss.prediction)) loss.prediction = operand;
    }
    if (loss.prediction.name.empty())
      throw setting.fault(Code::value,
                          "this loss reaches no weight: none of its inputs comes from a model that learns");
    return mixes_samples;
  }
  const Setting* other_side = setting.find("with");
  if (other_side == nullptr && loss.kind != Loss::Kind::output) {
    read_usual_targets(experiment, objective, setting, loss);
  } else if (const Setting* target = setting.find("target")) {
    throw target->fault(Code::key, "this term has no 'target'");
  } else if (other_side != nullptr) {
    loss.operands = {resolve_tensor(objective, *other_side, "other side")};
    // The term is symmetric.
    if (takes_over(experiment, loss.operands[0], loss.prediction))
      std::swap(loss.operands[0], loss.prediction);
  }
  return false;
}

}  // namespace baton
