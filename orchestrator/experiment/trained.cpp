#include "baton/orchestrator/experiment/trained.h"

#include <algorithm>

#include "baton/engine/formats/safetensors.h"
#include "baton/orchestrator/checkpoints/store.h"
#include "baton/orchestrator/experiment/sections.h"
#include "baton/orchestrator/experiment/sources.h"
#include "baton/orchestrator/experiment/yaml.h"

namespace baton {
namespace {

std::filesystem::path weights_file(const TrainedRun& run, const std::string& model) {
  return run.folder / (model + ".safetensors");
}

bool is_stored(const TrainedRun& run, const std::string& model) {
  std::error_code ignored;
  return std::filesystem::exists(weights_file(run, model), ignored);
}

Setting read_document(const TrainedRun& run) {
  if (std::error_code ignored; !std::filesystem::exists(run.folder / "experiment.yaml", ignored)) {
    throw error(Code::usage, "{} is no run folder: it has no experiment.yaml", run.folder.string())
        .hint("name the --out folder of a finished run");
  }
  for (const std::string& student : read_sources(run.folder).students) {
    if (!is_stored(run, student))
      throw error(Code::usage, "the run in {} has not finished: there is no {}.safetensors",
                  run.folder.string(), student);
  }
  Setting document = load_yaml(run.folder / "experiment.yaml");
  for (Setting& stage : document.get("placement", Setting::list()).items()) {
    if (stage.find("keep_weights") == nullptr || !stage.at("keep_weights").boolean()) continue;
    throw error(
        Code::unsupported,
        "a part of the model in {} stayed on '{}', and using a model across its owners is not built yet",
        run.folder.string(), stage.at("device").text())
        .hint("that part is the newest file under 'shares' in its agent's --state folder");
  }
  for (Setting& model : document.at("models").entries()) {
    // The run's own weights replace all of the initial ones, unless it stored only adapters.
    if (is_stored(run, model.key()) && model.find("lora") == nullptr && model.find("weights") != nullptr)
      model.set("weights", {});
  }
  return document;
}

void check_sources(const TrainedRun& run, const Experiment& experiment) {
  const Sources recorded = read_sources(run.folder);
  for (const auto& [name, sum] : sources_of(experiment).checksums) {
    const auto found = recorded.checksums.find(name);
    if (!name.starts_with("models.") || found == recorded.checksums.end() || found->second == sum) continue;
    const Part& part = *experiment.objective.find_part(
        name.substr(name.find('.') + 1, name.rfind('.') - name.find('.') - 1));
    if (name.ends_with(".frozen") && is_stored(run, part.name)) continue;
    throw error(Code::data, "{} changed since the run in {}",
                name.ends_with(".onnx") ? part.onnx_file.string() + " has"
                                        : fmt::format("the frozen weights of '{}' have", part.name),
                run.folder.string())
        .hint("the run's weights fit only the files that it was trained from");
  }
}

void take_weights(const TrainedRun& run, Part& part) {
  if (!is_stored(run, part.name)) return;
  const std::filesystem::path file = weights_file(run, part.name);
  const TensorMap weights = read_safetensors(file).tensors;
  const Names names = part.model.adapters.empty() ? Names{} : keys_of(part.model.state());
  try {
    assign_weights(part.model, weights, {names.begin(), names.end()});
  } catch (const Error& failure) {
    throw failure.within(file.string());
  }
}

}  // namespace

std::string TrainedRun::chosen() const {
  Setting document = read_document(*this);
  Names names;
  for (const Setting& entry : document.at("models").entries()) names.push_back(entry.key());
  if (const Setting* control = document.find("control"))
    names.push_back(control->text() + std::string(kControlSuffix));
  if (std::ranges::count(names, model) > 0) return model;
  if (!model.empty())
    throw error(Code::usage, "the run has no model '{}'", model).hint(suggest(model, names));
  const Names students = read_sources(folder).students;
  if (students.size() != 1)
    throw error(Code::usage, "the run in {} trained {}", folder.string(), quoted_list(students))
        .hint("choose one with --model, or in an experiment with 'model'");
  return students[0];
}

Experiment TrainedRun::load_model() const {
  const std::string name = chosen();
  Experiment experiment{read_document(*this)};
  read_header(experiment);
  Objective& objective = experiment.objective;
  objective.data = read_sources(folder).data;
  read_data_transforms(experiment);
  read_training(experiment);
  // A control or an average has the layers of its model.
  Setting& models = experiment.document.at("models");
  Setting* setting = models.find(name);
  if (setting == nullptr) setting = &models.at(experiment.document.at("control").text());
  if (Setting* average = setting->find("average")) setting = &models.at(average->at("of").text());
  objective.parts = {read_part(experiment, *setting, folder)};
  for (auto& entry : objective.parts[0].model.weights) {
    if (!is_stored(*this, name) && is_state(entry.second.role)) entry.second.role = Role::frozen;
  }
  check_sources(*this, experiment);
  objective.parts[0].name = name;
  take_weights(*this, objective.parts[0]);
  return experiment;
}

Experiment TrainedRun::load_with_data(const Names& overrides) const {
  Setting document = read_document(*this);
  for (const std::string& assignment : overrides) apply_override(document, assignment);
  Experiment experiment = read_experiment(std::move(document), folder);
  if (!experiment.owned.empty())
    throw error(Code::unsupported, "evaluating again on the data that '{}' owns is not built yet",
                experiment.owned[0].device)
        .hint("the run's summary.json has its last evaluation");
  check_sources(*this, experiment);
  Objective& objective = experiment.phases.back().objective;
  for (Part& part : objective.parts) {
    take_weights(*this, part);
    part.average_of.clear();
    for (const auto& [name, value] : part.model.state())
      objective.model.weights.at(part.prefix + name).value = value;
  }
  for (const Loss& loss : objective.losses) {
    if (!loss.adapts) continue;
    // An adapter is part of no model, so only the last checkpoint has it.
    FolderDisk disk(folder / "checkpoints");
    const Checkpoint last = CheckpointStore(disk).load(experiment.warnings).value_or(Checkpoint{});
    for (const std::string& name : loss.adapter) {
      if (last.step != experiment.steps() || !last.state.contains(name))
        throw error(Code::data,
                    "the loss '{}' needs its adapter from the run's last checkpoint, which is gone",
                    loss.name);
      objective.model.weights.at(name).value = last.state.at(name);
    }
  }
  return experiment;
}

}  // namespace baton
