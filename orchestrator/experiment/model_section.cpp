// The `models` section.
#include <algorithm>
#include "baton/engine/base/checksum.h"
#include "baton/engine/formats/narrow_weights.h"
#include "baton/engine/formats/safetensors.h"
#include "baton/engine/layers/layers.h"
#include "baton/engine/model/fine_tuning.h"
#include "baton/engine/model/sample_mixing.h"
#include "baton/engine/onnx/import.h"
#include "baton/engine/pretrained/decoder.h"
#include "baton/orchestrator/experiment/encoders.h"
#include "baton/orchestrator/experiment/preparation.h"
#include "baton/orchestrator/experiment/pretrained.h"
#include "baton/orchestrator/experiment/sections.h"
#include "baton/orchestrator/experiment/trained.h"

namespace baton {
namespace {

/// A model's name becomes a part of file and tensor names.
void check_model_name(const Setting& entry) {
  constexpr size_t kLongest = 64;
  const std::string& name = entry.key();
  const auto plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '_' || c == '-' || c >= 0x80;
  };
  if (!name.empty() && name.size() <= kLongest && name[0] != '-' && std::ranges::all_of(name, plain)) return;
  throw error(Code::value, "'{}' cannot name a model", name)
      .at(entry.key_where())
      .hint(fmt::format("use up to {} letters, digits, '_' and '-'", kLongest));
}

/// The fields as a model sees them.
std::map<std::string, TensorType> field_types(const Experiment& experiment, const Part& part) {
  Builder builder(split_batch(example_samples(experiment), 1));
  std::map<std::string, TensorType> types;
  for (const Field& field : experiment.objective.data.fields)
    types[field.name] = experiment.objective.field(builder, field.name, part.transforms).type();
  return types;
}

/// The data's transforms that run where it is read, so that all models see the same sample, and then the
/// model's own.
Transforms with_own(Transforms shared, const Transforms& own) {
  const auto runs_in_graph = [](const Transform& transform) { return !transform.steps.empty(); };
  std::erase_if(shared, runs_in_graph);
  std::ranges::copy_if(own, std::back_inserter(shared), runs_in_graph);
  return shared;
}

void read_earlier_run(Experiment& experiment, Part& part, Setting& setting,
                      const std::filesystem::path& folder) {
  constexpr int kLongestChain = 16;
  static thread_local int depth = 0;
  Setting& run = setting.at("run");
  const Setting* model = setting.find("model");
  try {
    if (++depth > kLongestChain)
      throw error(Code::limit, "over {} runs take their model from one another", kLongestChain);
    const TrainedRun source{.folder = read_path(run, folder),
                            .model = model == nullptr ? "" : model->text(),
                            .needs_final_weights = true};

    const Experiment trained = source.load_model();
    const Part& earlier = trained.objective.parts[0];
    --depth;
    part.model = earlier.model;
    // What that run's `frozen` has frozen is free again, as it is without `quantize`.
    for (const std::string& name :
         earlier.model.adapters.empty() ? earlier.model.quantized_weights() : std::set<std::string>())
      part.model.weights.at(name).role = Role::parameter;
    merge_adapters(part.model);
    part.input_fields = earlier.input_fields;
    part.pretrained = earlier.pretrained;
    if (part.pretrained) part.pretrained->has_other_weights = true;
    if (setting.find("transforms") == nullptr)
      part.transforms = with_own(part.transforms, earlier.transforms);
    if (!experiment.agreement.is_of_first_release)
      fit_to_data(experiment, part, setting, card_of(trained, source.folder));
    for (const auto& entry : part.input_fields) {
      if (experiment.objective.data.find(entry.second) == nullptr)
        throw error(Code::data, "its model reads the field '{}', which this data lacks", entry.second);
    }
    fit_channels(experiment.objective, part);
  } catch (const Error& failure) {
    depth = 0;
    throw failure.at(run.where());
  }
}

/// Gives each of the imported model's inputs its field.
void connect_inputs(Part& part, Setting& setting, const Names& fields) {
  const auto has_field = [&](const std::string& name) { return std::ranges::count(fields, name) > 0; };
  const Names& inputs = part.model.inputs;
  Setting& stated = setting.get("inputs", Setting::map()).allow(inputs);
  for (const std::string& input : inputs) {
    const bool takes_input = inputs.size() == 1 && has_field("input");
    if (stated.find(input) == nullptr && !takes_input && !has_field(input)) {
      throw setting.at("onnx")
          .fault(Code::data, "the model takes '{}', {}, but the data's fields are {}", input,
                 part.model.declared.at(input).text(), quoted_list(fields))
          .hint(fmt::format("add a field of that name, or write inputs: {{{}: FIELD}}", input));
    }
    part.input_fields[input] = stated.get(input, has_field(input) ? input : "input").choice(fields);
  }
}

/// An export has its transforms in its graph, so the data's must not act on it again.
void leave_transforms_to_export(Part& part, Setting& setting) {
  const Setting* own = setting.find("transforms");
  if (own == nullptr) {
    part.transforms = with_own(part.transforms, {});
    return;
  }
  const auto normalizes = [](const Operation& operation) {
    return operation.outputs[0].find("/normalize/Sub") != std::string::npos;
  };
  if (std::ranges::count(part.transforms, "normalize", &Transform::name) > 0 &&
      std::ranges::any_of(part.model.operations, normalizes))
    throw own->fault(Code::value, "this export normalises its input itself, so it would be normalised twice")
        .hint("leave the model's 'transforms' out");
}

void warn_of_sample_mixing(Experiment& experiment, const Model& model,
                           const std::map<std::string, TensorType>& inputs) {
  const Operation* mixing = nullptr;
  try {
    mixing = find_sample_mixing(model, inputs);
  } catch (const Error&) {
    // The model does not take such small batches. If it does not take the run's either, that says so.
    return;
  }
  if (mixing != nullptr)
    experiment.warnings.push_back(
        {mixing->where,
         fmt::format("{} mixes the samples of a batch, so results depend on the batch's size and on the "
                     "number of micro-batches. If that is not meant, look for a wrong axis or a missing "
                     "batch_first=True",
                     mixing->label)});
}

/// Release 0.1 took the running statistics of an InstanceNorm for parameters, so its checkpoints hold them.
void train_statistics_as_first_release(Model& model, const Names& guessed_buffers) {
  for (const std::string& name : guessed_buffers) {
    const std::string last = name.substr(name.rfind('.') + 1);
    if (last == "running_mean" || last == "running_var") model.weights.at(name).role = Role::parameter;
  }
}

void read_onnx(Experiment& experiment, Part& part, Setting& setting, const std::filesystem::path& folder) {
  Setting& file = setting.at("onnx");
  const Setting* until = setting.find("until");
  const Setting* output = setting.find("output");
  if (until != nullptr && output != nullptr)
    throw output->fault(Code::key, "'until' and 'output' both say where the model ends; keep one");
  const Setting* end = until == nullptr ? output : until;
  try {
    part.onnx_file = read_path(file, folder);
    ImportedModel imported = outline_onnx(part.onnx_file, end == nullptr ? "" : end->text());
    Model& model = part.model = std::move(imported.model);
    if (experiment.agreement.is_of_first_release)
      train_statistics_as_first_release(model, imported.guessed_buffers);
    // The importer's warnings are about training, so they do not concern a frozen model.
    if (!is_stated_frozen(setting))
      std::ranges::copy(imported.warnings, std::back_inserter(experiment.warnings));
    connect_inputs(part, setting, names_of(experiment.objective.data.fields));
    const std::optional<ModelCard> card =
        !experiment.agreement.is_of_first_release ? find_card(imported.metadata) : std::nullopt;
    if (card) {
      leave_transforms_to_export(part, setting);
      fit_to_data(experiment, part, setting, *card);
    }
    fit_channels(experiment.objective, part);
    const std::map<std::string, TensorType> inputs =
        input_types(experiment.objective, part, example_samples(experiment));
    free_batch_size(model, inputs);
    Builder builder;
    Lowering lowering(builder, model, Mode::evaluation);
    for (const auto& [name, type] : inputs) lowering.bind(name, builder.input(name, type));
    // With a whole batch at once, mixing changes nothing from what the model does in PyTorch.
    const auto divides_batches = [](const Phase& phase) { return phase.training.micro_batches > 1; };
    if (!imported.is_own_export || std::ranges::any_of(experiment.phases, divides_batches))
      warn_of_sample_mixing(experiment, model, inputs);
  } catch (const Error& failure) {
    throw failure.at((failure.code() == Code::value && end != nullptr ? *end : file).where());
  }
}

/// The file may leave out the whole of a group: the imported weights, the new layers' or the adapters.
void read_weights(Experiment& experiment, Part& part, Setting& setting, const std::filesystem::path& folder,
                  const std::vector<std::set<std::string>>& groups) {
  Model& model = part.model;
  const std::filesystem::path file = read_path(setting, folder);
  try {
    const TensorMap tensors = open_weights(file);
    std::set<std::string> optional;
    for (const std::set<std::string>& group : groups) {
      if (std::ranges::none_of(group, [&](const std::string& name) { return tensors.contains(name); }))
        optional.insert(group.begin(), group.end());
    }
    if (optional.size() == model.state().size()) optional.clear();
    if (part.pretrained && !std::ranges::includes(optional, part.imported))
      part.pretrained->has_other_weights = true;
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

void warn_of_missing_channels(Experiment& experiment, const Model& model,
                              const std::map<std::string, TensorType>& inputs) {
  for (const Operation& operation : model.operations) {
    if (operation.type != "Conv" || !operation.name.empty()) continue;
    const auto found = inputs.find(operation.inputs[0]);
    if (found != inputs.end() && seems_channels_last(found->second.shape))
      experiment.warnings.push_back(
          {operation.where,
           fmt::format("{} reads {} as {} channels; {}", operation.label, to_string(found->second.shape),
                       found->second.shape[1], kChannelsHint)});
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

/// Rounds the matrices and filters that `lora` or the model's `frozen` freeze. Buffers and vectors are small,
/// and rounding them would cost much. `unfrozen` is the model before either has acted.
void quantize_frozen(Part& part, Setting& setting, const Model& unfrozen) {
  const DType dtype = setting.at("quantize").choice({"int8", "int4"}) == "int8" ? DType::q8 : DType::q4;
  Model frozen = part.model;
  if (Setting* patterns = setting.find("frozen")) freeze(frozen, *patterns, part.imported);
  bool has_any = false;
  for (const auto& [name, weight] : unfrozen.weights) {
    const bool is_matrix = weight.role == Role::parameter && weight.value.shape().size() >= 2;
    if (!is_matrix || frozen.weights.at(name).role != Role::frozen) continue;
    Tensor& value = part.model.weights.at(name).value;
    // Each error of a head's weight goes straight into a logit, so it keeps eight bits.
    const bool is_outer = part.pretrained && part.pretrained->outer_weights.contains(name);
    value = widened_view(quantized_view(value, is_outer ? DType::q8 : dtype));
    has_any = true;
  }
  if (!has_any)
    throw setting.at("quantize")
        .fault(Code::value, "'quantize' is for frozen weights, and the model '{}' freezes no matrix",
               part.name)
        .hint("give it 'lora' or 'frozen'");
}

/// The twin of a part, under another name.
Part derived(const Part& source, const std::string& name) {
  Part part = source;
  part.name = name;
  return part;
}

/// Checks the keys that say where a model comes from: `layers`, `onnx`, `run`, and those that go with them.
void check_model_origin_keys(Setting& setting) {
  const auto has = [&](const char* key) { return setting.find(key) != nullptr; };
  const auto origins = std::ranges::count_if(std::array{"run", "onnx", "pretrained"}, has);
  if (origins > 1 || (origins == 0 && !has("layers")))
    throw setting.fault(Code::key, "the model '{}' needs 'layers', or one of 'pretrained', 'onnx' and 'run'",
                        setting.key());
  for (const char* key : {"keep_layers", "outputs"}) {
    if (has(key) && !has("pretrained"))
      throw setting.at(key).fault(Code::key, "'{}' needs 'pretrained'", key);
  }
  for (const std::string key : {"until", "output", "inputs", "model"}) {
    const char* needed = key == "model" ? "run" : "onnx";
    if (has(key.c_str()) && !has(needed) && (key != "until" || !has("pretrained")))
      throw setting.at(key)
          .fault(Code::key, "'{}' needs '{}'", key, needed)
          .hint("layers use 'from', and a placement has its own 'until'");
  }
}

Part read_average(const std::vector<Part>& parts, Setting& setting) {
  Setting& average = setting.allow({"average", "cache"}).at("average").allow({"of", "decay"});
  Part part = derived(*std::ranges::find(parts, average.at("of").choice(names_of(parts)), &Part::name),
                      setting.key());
  if (!part.average_of.empty())
    throw average.at("of").fault(Code::value, "'{}' is an average itself", average.at("of").text());
  part.average_of = average.at("of").text();
  part.decay = static_cast<float>(average.get("decay", 0.999).number(kBelowOne));
  // An average follows its model, and no optimizer updates it.
  for (auto& [name, weight] : part.model.weights) {
    if (weight.role == Role::parameter) weight.role = Role::statistic;
  }
  return part;
}

}  // namespace

std::map<std::string, TensorType> input_types(const Objective& objective, const Part& part, int64_t samples) {
  Builder builder({{samples, 1}});
  std::map<std::string, TensorType> types;
  for (const auto& [input, field] : part.input_fields)
    types[input] = objective.field(builder, field, part.transforms).type();
  return types;
}

TensorType output_type(const Objective& objective, const Part& part) {
  Builder builder;
  Lowering lowering(builder, part.model, Mode::evaluation);
  for (const auto& [name, type] : input_types(objective, part, 1))
    lowering.bind(name, builder.input(name, type));
  lowering.run();
  return lowering.value(part.model.outputs[0]).type();
}

Part read_part(Experiment& experiment, Setting& setting, const std::filesystem::path& folder) {
  setting.allow({"layers", "onnx", "run", "pretrained", "model", "until", "inputs", "output", "weights",
                 "init", "frozen", "lora", "quantize", "transforms", "optimizer", "cache", "keep_layers",
                 "outputs", "answers"});
  if (setting.find("pretrained") != nullptr) state_picture_transforms(experiment, setting, folder);
  Part part{.name = setting.key(), .transforms = experiment.objective.transforms};
  Model& model = part.model;
  if (Setting* own = setting.find("transforms")) {
    const Transforms transforms = read_transforms(setting, experiment.objective.data);
    if (std::ranges::any_of(transforms, &Transform::is_random))
      throw own->fault(Code::value,
                       "random transforms go under 'data', so that all models see the same sample");
    part.transforms = with_own(part.transforms, transforms);
  }
  check_model_origin_keys(setting);
  const auto has = [&](const char* key) { return setting.find(key) != nullptr; };

  // The weights are grouped by their origin, since a `weights` file may leave out a whole group.
  std::vector<std::set<std::string>> groups;
  std::set<std::string> grouped;
  const auto end_group = [&] {
    groups.emplace_back();
    for (const auto& entry : model.state()) {
      if (grouped.insert(entry.first).second) groups.back().insert(entry.first);
    }
  };
  if (has("run")) read_earlier_run(experiment, part, setting, folder);
  if (has("onnx")) read_onnx(experiment, part, setting, folder);
  if (has("pretrained")) read_pretrained(experiment, part, setting, folder);
  fit_to_packing(experiment, part, setting);
  std::map<std::string, TensorType> inputs =
      input_types(experiment.objective, part, example_samples(experiment));
  inputs.merge(field_types(experiment, part));
  if (has("run") || has("onnx") || has("pretrained")) end_group();
  if (has("pretrained") && !part.pretrained->new_weights.empty()) {
    // A new head trains where `frozen: true` or `lora` freezes the rest.
    std::erase_if(groups[0],
                  [&](const std::string& name) { return part.pretrained->new_weights.contains(name); });
    groups.push_back(part.pretrained->new_weights);
  }
  // Two models with the same layers must not start alike, or they have nothing to teach each other.
  const uint64_t seed = Checksum().add(std::to_string(experiment.seed)).add(part.name).value();
  if (has("layers")) {
    model =
        outline_model(setting.at("layers"), {inputs, seed, setting.get("init", "default")}, std::move(model));
    for (const std::string& input : model.inputs) part.input_fields.try_emplace(input, input);
    warn_of_missing_channels(experiment, model, inputs);
    end_group();
  }
  part.imported = groups[0];
  const Model unfrozen = has("quantize") ? model : Model{};
  if (has("lora")) {
    add_adapters(model, setting.at("lora"), part.imported, seed,
                 part.pretrained.value_or(PretrainedOrigin{}).outer_weights);
    end_group();
  }
  if (has("weights")) read_weights(experiment, part, setting.at("weights"), folder, groups);
  if (has("quantize")) quantize_frozen(part, setting, unfrozen);
  return part;
}

void read_models(Experiment& experiment, const std::filesystem::path& folder) {
  Objective& objective = experiment.objective;
  Setting& models = experiment.document.at("models");
  if (models.entries().empty()) throw models.fault(Code::value, "'models' names no model");
  for (Setting& setting : models.entries()) {
    check_model_name(setting);
    if (objective.data.find(setting.key()) != nullptr)
      throw error(Code::value, "'{}' names both a model and a data field", setting.key())
          .at(setting.key_where());
    if (setting.is_list())
      throw setting.fault(Code::value, "the model '{}' must be a map of keys, but is a list", setting.key())
          .hint("a model's keys, such as 'layers', go one level below its name");
    if (setting.find("average") == nullptr) objective.parts.push_back(read_part(experiment, setting, folder));
  }
  // Averages and controls come last, so that all that they read comes before them.
  for (Setting& setting : models.entries()) {
    if (setting.find("average") != nullptr) objective.parts.push_back(read_average(objective.parts, setting));
  }
  if (const Setting* control = experiment.document.find("control")) {
    Part twin = derived(*objective.find_part(control->choice(names_of(objective.parts))),
                        control->text() + std::string(kControlSuffix));
    if (objective.find_part(twin.name) != nullptr || !twin.average_of.empty())
      throw control->fault(Code::value,
                           "there can be no control '{}': the name is taken, or the model is an average",
                           twin.name);
    twin.control_of = control->text();
    objective.parts.push_back(std::move(twin));
  }
  objective.model = join_parts(objective.parts);
  for (const Source source : kSources) objective.check_indices(experiment.data(source));
}

}  // namespace baton
