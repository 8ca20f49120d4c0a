// The `models` section.
#include "baton/engine/formats/safetensors.h"
#include "baton/engine/layers/layers.h"
#include "baton/orchestrator/experiment/sections.h"

namespace baton {
namespace {

/// The fields as a model sees them.
std::map<std::string, TensorType> field_types(const Experiment& experiment) {
  Builder builder(split_batch(example_samples(experiment), 1));
  std::map<std::string, Value> fields;
  std::map<std::string, TensorType> types;
  for (const Field& field : experiment.objective.data.fields) {
    types[field.name] = experiment.objective.field(builder, field.name, fields).type();
  }
  return types;
}

void load_weights(Experiment& experiment, Setting& setting, const std::filesystem::path& folder) {
  const std::filesystem::path file = read_path(setting, folder);
  try {
    const TensorMap tensors = read_safetensors(file).tensors;
    try {
      const Names unused = assign_weights(experiment.objective.model, tensors);
      if (unused.empty()) return;
      experiment.warnings.push_back({setting.where(), fmt::format("the model has no use for {} in {}",
                                                                  quoted_list(unused, 8), file.string())});
    } catch (const Error& failure) {
      throw failure.within(file.string());
    }
  } catch (const Error& failure) {
    throw failure.at(setting.where());
  }
}

}  // namespace

void read_model(Experiment& experiment, const std::filesystem::path& folder) {
  Setting& models = experiment.document.at("models");
  if (models.entries().empty()) throw models.fault(Code::value, "'models' names no model");
  Setting& setting = models.entries().front();
  if (models.entries().size() > 1) {
    throw error(Code::unsupported, "several models in one experiment are not built yet, and 'models' has {}",
                models.entries().size())
        .at(models.entries().back().key_where())
        .hint("a model's keys, such as 'layers', go one level below its name");
  }
  check_plain_name(setting, "model");
  experiment.model_name = setting.key();
  Objective& objective = experiment.objective;
  if (objective.data.find(setting.key()) != nullptr) {
    throw error(Code::value, "'{}' names both a model and a data field", setting.key())
        .at(setting.key_where());
  }
  setting.allow({"layers", "weights", "init"},
                {"onnx", "until", "inputs", "output", "frozen", "lora", "transforms", "optimizer"});

  objective.model = build_model(setting.at("layers"),
                                {field_types(experiment), experiment.seed, setting.get("init", "default")});
  for (const std::string& input : objective.model.inputs) objective.input_fields[input] = input;
  if (Setting* weights = setting.find("weights")) load_weights(experiment, *weights, folder);
}

}  // namespace baton
