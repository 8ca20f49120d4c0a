// The `models` section.
#include <algorithm>
#include "baton/engine/formats/safetensors.h"
#include "baton/engine/layers/layers.h"
#include "baton/engine/model/fine_tuning.h"
#include "baton/engine/onnx/import.h"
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

/// Gives each of the imported model's inputs its field, and returns their types.
std::map<std::string, TensorType> connect_inputs(Experiment& experiment, Setting& setting,
                                                 const std::map<std::string, TensorType>& fields) {
  Objective& objective = experiment.objective;
  const Names& inputs = objective.model.inputs;
  Setting& stated = setting.get("inputs", Setting::map()).allow(inputs);
  std::map<std::string, TensorType> types;
  for (const std::string& input : inputs) {
    const bool takes_input = inputs.size() == 1 && fields.contains("input");
    if (stated.find(input) == nullptr && !takes_input && !fields.contains(input)) {
      throw setting.at("onnx")
          .fault(Code::data, "the model takes '{}', {}, but the data's fields are {}", input,
                 objective.model.declared.at(input).text(), quoted_list(keys_of(fields)))
          .hint(fmt::format("add a field of that name, or write inputs: {{{}: FIELD}}", input));
    }
    const std::string field =
        stated.get(input, fields.contains(input) ? input : "input").choice(keys_of(fields));
    objective.input_fields[input] = field;
    types[input] = fields.at(field);
  }
  return types;
}

/// Imports the model, and adds its inputs to `fields`.
void read_onnx(Experiment& experiment, Setting& setting, const std::filesystem::path& folder,
               std::map<std::string, TensorType>& fields) {
  Setting& file = setting.at("onnx");
  const Setting* until = setting.find("until");
  const Setting* output = setting.find("output");
  if (until != nullptr && output != nullptr)
    throw output->fault(Code::key, "'until' and 'output' both say where the model ends; keep one");
  const Setting* end = until == nullptr ? output : until;
  try {
    experiment.onnx_file = read_path(file, folder);
    ImportedModel imported = import_onnx(experiment.onnx_file, end == nullptr ? "" : end->text());
    Model& model = experiment.objective.model = std::move(imported.model);
    std::ranges::copy(imported.warnings, std::back_inserter(experiment.warnings));
    const std::map<std::string, TensorType> inputs = connect_inputs(experiment, setting, fields);
    free_batch_size(model, inputs);
    for (const auto& [name, type] : inputs) fields[name] = type;
    Builder builder;
    Lowering lowering(builder, model, Mode::evaluation);
    for (const auto& [name, type] : inputs) lowering.bind(name, builder.input(name, type));
  } catch (const Error& failure) {
    throw failure.at((failure.code() == Code::value && end != nullptr ? *end : file).where());
  }
}

/// The file may leave out the whole of a group: the imported weights, the new layers' or the adapters.
void load_weights(Experiment& experiment, Setting& setting, const std::filesystem::path& folder,
                  const std::vector<std::set<std::string>>& groups) {
  const std::filesystem::path file = read_path(setting, folder);
  try {
    const TensorMap tensors = read_safetensors(file).tensors;
    std::set<std::string> optional;
    for (const std::set<std::string>& group : groups) {
      if (std::ranges::none_of(group, [&](const std::string& name) { return tensors.contains(name); }))
        optional.insert(group.begin(), group.end());
    }
    Model& model = experiment.objective.model;
    if (optional.size() == model.state().size()) optional.clear();
    try {
      const Names unused = assign_weights(model, tensors, optional);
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

void warn_of_missing_channels(Experiment& experiment, const std::map<std::string, TensorType>& inputs) {
  for (const Operation& operation : experiment.objective.model.operations) {
    const auto found =
        operation.type == "Conv" && operation.name.empty() ? inputs.find(operation.inputs[0]) : inputs.end();
    if (found == inputs.end() || found->second.shape.size() != 3 ||
        found->second.shape[1] != found->second.shape[2])
      continue;
    const int64_t side = found->second.shape[1];
    experiment.warnings.push_back(
        {operation.where, fmt::format("{0} reads {1} as {2} channels along one dimension. If these are "
                                      "pictures, put {{type: reshape, shape: [1, {2}, {2}]}} before it",
                                      operation.label, to_string(found->second.shape), side)});
  }
}

void build(Experiment& experiment, Setting& setting, const std::filesystem::path& folder) {
  Objective& objective = experiment.objective;
  Model& model = objective.model;
  std::vector<std::set<std::string>> groups;
  std::set<std::string> grouped;
  const auto end_group = [&] {
    groups.emplace_back();
    for (const auto& entry : model.state()) {
      if (grouped.insert(entry.first).second) groups.back().insert(entry.first);
    }
  };
  std::map<std::string, TensorType> inputs = field_types(experiment);
  if (setting.find("onnx") != nullptr) {
    read_onnx(experiment, setting, folder, inputs);
    end_group();
  } else if (setting.find("layers") == nullptr) {
    throw setting.fault(Code::key, "the model '{}' needs 'layers' or 'onnx'", setting.key());
  }
  for (const char* key : {"until", "output", "inputs"}) {
    const Setting* found = setting.find(key);
    if (found != nullptr && experiment.onnx_file.empty())
      throw found->fault(Code::key,
                         "'{}' needs 'onnx'; layers use 'from', and a placement has its own 'until'", key);
  }
  if (Setting* layers = setting.find("layers")) {
    model = build_model(*layers, {inputs, experiment.seed, setting.get("init", "default")}, std::move(model));
    for (const std::string& input : model.inputs) objective.input_fields.try_emplace(input, input);
    warn_of_missing_channels(experiment, inputs);
    end_group();
  }
  if (Setting* lora = setting.find("lora")) {
    add_adapters(model, *lora, groups[0], experiment.seed);
    end_group();
  }
  if (Setting* frozen = setting.find("frozen")) freeze(model, *frozen, groups[0]);
  if (Setting* weights = setting.find("weights")) load_weights(experiment, *weights, folder, groups);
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
  setting.allow({"layers", "onnx", "until", "inputs", "output", "weights", "init", "frozen", "lora"},
                {"transforms", "optimizer"});
  build(experiment, setting, folder);
  for (const Dataset* data : {&objective.data, &experiment.test}) objective.check_indices(*data);
}

}  // namespace baton
