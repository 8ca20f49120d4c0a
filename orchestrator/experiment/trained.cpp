#include "baton/orchestrator/experiment/trained.h"

#include <algorithm>

#include "baton/engine/formats/safetensors.h"
#include "baton/orchestrator/experiment/sections.h"
#include "baton/orchestrator/experiment/sources.h"
#include "baton/orchestrator/experiment/yaml.h"

namespace baton {
namespace {

std::filesystem::path weights_file(const TrainedRun& run, const std::string& model) {
  return run.folder / (model + ".safetensors");
}

Setting read_document(const TrainedRun& run) {
  std::error_code ignored;
  if (!std::filesystem::exists(run.folder / "experiment.yaml", ignored)) {
    throw error(Code::usage, "{} is no run folder: it has no experiment.yaml", run.folder.string())
        .hint("name the --out folder of a finished run");
  }
  Setting document = load_yaml(run.folder / "experiment.yaml");
  Names names;
  for (Setting& model : document.at("models").entries()) {
    names.push_back(model.key());
    if (!std::filesystem::exists(weights_file(run, model.key()), ignored)) {
      throw error(Code::usage, "the run in {} has not finished: there is no {}", run.folder.string(),
                  weights_file(run, model.key()).filename().string());
    }
    // The run's own weights replace all of the initial ones, unless it stored only adapters.
    if (model.find("lora") == nullptr) model.set("weights", {});
  }
  if (!run.model.empty() && std::ranges::count(names, run.model) == 0)
    throw error(Code::usage, "the run has no model '{}'", run.model).hint(suggest(run.model, names));
  return document;
}

void take_weights(const TrainedRun& run, Experiment& experiment, const Sources& recorded) {
  Model& model = experiment.objective.model;
  std::set<std::string> not_stored;
  for (const auto& [name, weight] : model.weights) {
    if (weight.role == Role::frozen && !model.adapters.empty()) not_stored.insert(name);
  }
  const std::filesystem::path file = weights_file(run, experiment.model_name);
  const TensorMap weights = read_safetensors(file).tensors;
  std::optional<Error> mismatch;
  try {
    assign_weights(model, weights, not_stored);
  } catch (const Error& failure) {
    mismatch = failure.within(file.string());
  }
  // A changed source explains a mismatch better than the tensor that shows it.
  for (const auto& [name, sum] : sources_of(experiment).checksums) {
    const auto found = recorded.checksums.find(name);
    if (!name.starts_with("models.") || found == recorded.checksums.end() || found->second == sum) continue;
    if (name.ends_with(".frozen") && model.adapters.empty()) continue;
    throw error(Code::data, "{} changed since the run in {}",
                name.ends_with(".onnx") ? experiment.onnx_file.string() + " has" : "the frozen weights have",
                run.folder.string())
        .hint("the run's weights fit only the files that it was trained from");
  }
  if (mismatch) throw Error(*mismatch);
}

}  // namespace

Experiment TrainedRun::load_model() const {
  Experiment experiment{read_document(*this)};
  const Sources sources = read_sources(folder);
  read_header(experiment);
  experiment.objective.data = sources.data;
  experiment.objective.transforms =
      read_transforms(experiment.document.at("data").get("transforms", Setting::list()), sources.data);
  read_training(experiment);
  read_model(experiment, folder);
  take_weights(*this, experiment, sources);
  return experiment;
}

Experiment TrainedRun::load_with_data(const Names& overrides) const {
  Setting document = read_document(*this);
  for (const std::string& assignment : overrides) apply_override(document, assignment);
  Experiment experiment = read_experiment(std::move(document), folder);
  take_weights(*this, experiment, read_sources(folder));
  return experiment;
}

}  // namespace baton
