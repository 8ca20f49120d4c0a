// `baton predict`: a run's model, or an ONNX file, on the tensors in a file.
#include <algorithm>
#include <cstring>
#include "baton/engine/formats/array_file.h"
#include "baton/engine/formats/safetensors.h"
#include "baton/engine/model/inference.h"
#include "baton/engine/onnx/import.h"
#include "baton/engine/platform/system.h"
#include "baton/engine/runtime/module.h"
#include "baton/orchestrator/cli/commands.h"
#include "baton/orchestrator/cli/survey.h"
#include "baton/orchestrator/experiment/prediction.h"

namespace baton {
namespace {

struct Predictor {
  Model model;
  /// The training data's field for each input, if the model comes from a run.
  std::map<std::string, Field> fields;
  /// The files that it was read from.
  std::vector<std::filesystem::path> files;
  /// As TrainedRun::load_model() gives it.
  std::optional<Experiment> run;
};

Predictor load(const TrainedRun& source) {
  if (std::error_code ignored; !std::filesystem::is_directory(source.folder, ignored)) {
    if (!source.model.empty())
      throw error(Code::usage, "--model picks among the models of a run folder, but {} is none",
                  source.folder.string());
    return {import_onnx(source.folder).model, {}, {source.folder}};
  }
  const Experiment experiment = source.load_model(true);
  const Part& part = experiment.objective.parts[0];
  Predictor predictor{inference_model(part, experiment.objective.data),
                      {},
                      {source.folder / (part.name + ".safetensors")},
                      experiment};
  for (const auto& [input, field] : part.input_fields)
    predictor.fields[input] = *experiment.objective.data.find(field);
  return predictor;
}

/// As in training: floats in 0..1, with a channel axis.
Tensor from_pictures(const Tensor& bytes) {
  Shape shape = bytes.shape();
  if (shape.size() == 3) shape.insert(shape.begin() + 1, 1);
  Tensor floats = bytes.cast(DType::f32).reshaped(shape);
  for (float& value : floats.values<float>()) value /= 255;
  return floats;
}

TensorMap read_inputs(const Predictor& predictor, const std::filesystem::path& file) {
  const Names& names = predictor.model.inputs;
  TensorMap given;
  if (file.extension() == ".safetensors") {
    given = read_safetensors(file).tensors;
  } else {
    const ArrayFile array = read_array(file);
    given[file.filename().string()] = array.pictures ? from_pictures(array.values) : array.values;
  }
  TensorMap inputs;
  for (const std::string& name : names) {
    const auto field = predictor.fields.find(name);
    const bool is_known = field != predictor.fields.end();
    auto found = names.size() == 1 && given.size() == 1 ? given.begin() : given.find(name);
    if (found == given.end() && is_known) found = given.find(field->second.name);
    if (found == given.end()) {
      throw error(Code::data, "{} has no tensor '{}'; the model takes {}", file.string(), name,
                  quoted_list(names))
          .hint(file.extension() == ".safetensors"
                    ? "it has " + quoted_list(keys_of(given))
                    : "give several inputs in one .safetensors file, by their names");
    }
    inputs[name] = is_known && field->second.pictures && found->second.dtype() == DType::u8
                       ? from_pictures(found->second)
                       : found->second;
  }
  return inputs;
}

/// The number of samples, if the inputs are a batch that the model can take in parts.
std::optional<int64_t> prepare_for_parts(Model& model, const TensorMap& inputs) {
  const std::set<std::string> structural = structural_tensors(model);
  std::set<int64_t> counts;
  std::map<std::string, TensorType> types;
  bool fits = true;
  for (const auto& [name, value] : inputs) {
    const std::optional<Shape>& declared = model.declared.at(name).shape;
    if (value.shape().empty() || structural.contains(name) || !declared ||
        declared->size() != value.shape().size())
      return std::nullopt;
    counts.insert(value.shape()[0]);
    fits = fits && (declared->front() < 0 || declared->front() == value.shape()[0]);
    types[name] = value.type();
  }
  if (counts.size() != 1 || (fits && has_fixed_batch(model))) return std::nullopt;
  free_batch_size(model, types);
  return *counts.begin();
}

/// Nothing if an output turns out not to have a row for each sample.
std::optional<TensorMap> run_in_parts(Module& module, const TensorMap& inputs, int64_t samples,
                                      int64_t batch_size) {
  TensorMap outputs;
  for (int64_t first = 0; first < samples; first += batch_size) {
    const int64_t count = std::min(batch_size, samples - first);
    TensorMap part;
    for (const auto& [name, value] : inputs) part[name] = value.rows(first, count);
    for (const auto& [name, value] : module.forward(part, Mode::evaluation)) {
      TensorType type = value.type();
      if (type.shape.empty() || std::exchange(type.shape[0], samples) != count) return std::nullopt;
      if (first == 0) outputs[name] = Tensor(type);
      if (outputs[name].type() != type) return std::nullopt;
      std::ranges::copy(value.bytes(), outputs[name].rows(first, count).data());
    }
  }
  return outputs;
}

TensorMap predict_here(Predictor& predictor, const std::filesystem::path& file, int64_t batch_size) {
  const TensorMap inputs = read_inputs(predictor, file);
  const std::optional<int64_t> samples = prepare_for_parts(predictor.model, inputs);
  Module module(predictor.model, {.threads = available_cores(), .input_gradients = false});
  std::optional<TensorMap> outputs;
  if (samples > batch_size) outputs = run_in_parts(module, inputs, *samples, batch_size);
  return outputs ? *outputs : module.forward(inputs, Mode::evaluation);
}

/// Empty if the input is one file on this machine.
std::vector<RemoteInput> remote_inputs(const Names& words) {
  std::vector<RemoteInput> inputs;
  for (const std::string& word : words) {
    const size_t equals = word.find('=');
    if (std::error_code ignored; equals == std::string::npos || std::filesystem::exists(word, ignored)) {
      if (words.size() == 1) break;
      throw error(Code::usage, "where --input repeats, each must be DEVICE=FILE, but one is {}", word)
          .hint("give several inputs from this machine in one .safetensors file");
    }
    const size_t dot = std::min(word.find('.'), equals);
    inputs.push_back({word.substr(0, dot), dot < equals ? word.substr(dot + 1, equals - dot - 1) : "",
                      word.substr(equals + 1)});
  }
  return inputs;
}

TensorMap predict_there(const PredictArguments& arguments, const Predictor& predictor, Experiment experiment,
                        const std::vector<RemoteInput>& remote) {
  const std::filesystem::path& folder = arguments.source.folder;
  Dataset here;
  for (const auto& [input, value] :
       remote.empty() ? read_inputs(predictor, arguments.inputs[0]) : TensorMap{}) {
    here.fields.push_back({predictor.fields.at(input).name, value, false, "in " + arguments.inputs[0]});
    if (value.shape().empty() || value.elements() == 0)
      throw error(Code::data, "{} holds no samples", arguments.inputs[0]);
  }
  prepare_prediction(experiment, here, remote, arguments.batch_size,
                     Survey(folder, Survey::Occasion::prediction, arguments.listening, stderr).asker());
  const Program program(experiment, Program::Purpose::prediction);
  report_custody(program);
  const Batching batching = program.test_batching(experiment.phases.back());
  const Names& names = experiment.objective.parts[0].model.outputs;
  TensorMap outputs;
  run_across_devices(
      program, folder, arguments.listening, {.start = arguments.source.final_state(experiment)},
      [&](const Report& report) {
        const auto* predicted = std::get_if<Predicted>(&report);
        if (predicted == nullptr) return;
        for (const TensorValue& result : predicted->results) {
          TensorType type = result.value.type();
          const int64_t rows = batching.size_of(predicted->batch);
          if (type.shape.empty() || std::exchange(type.shape[0], batching.samples) != rows)
            throw error(Code::shape, "the output '{}' is {}, which is no row for each of {} samples",
                        result.name, to_string(result.value.shape()), rows);
          Tensor& output =
              outputs[predictor.model.outputs.at(std::ranges::find(names, result.name) - names.begin())];
          if (!output.defined()) output = Tensor(type);
          BATON_CHECK(output.type() == type);
          std::ranges::copy(result.value.bytes(),
                            output.rows(batching.first_sample(predicted->batch), rows).data());
        }
      });
  return outputs;
}

}  // namespace

int predict_command(const PredictArguments& arguments) {
  const std::filesystem::path kind = arguments.output.extension();
  if (kind != ".npy" && kind != ".safetensors")
    throw error(Code::usage, "--output must end in .npy or .safetensors, but is {}",
                arguments.output.string());
  Predictor predictor = load(arguments.source);
  predictor.files.insert(predictor.files.end(), arguments.inputs.begin(), arguments.inputs.end());
  const std::vector<RemoteInput> remote = remote_inputs(arguments.inputs);
  for (const RemoteInput& input : remote) predictor.files.emplace_back(input.file);
  check_output(arguments.output, predictor.files);
  if (!predictor.run && !remote.empty())
    throw error(Code::file, "there is no file {}; DEVICE=FILE needs a run folder", arguments.inputs[0]);
  const bool is_there =
      !remote.empty() ||
      (predictor.run &&
       std::ranges::any_of(keys_of(arguments.source.kept().state), [&](const std::string& name) {
         return name.starts_with(predictor.run->objective.parts[0].prefix);
       }));
  const TensorMap outputs = is_there ? predict_there(arguments, predictor, *predictor.run, remote)
                                     : predict_here(predictor, arguments.inputs[0], arguments.batch_size);

  Names written = predictor.model.outputs;
  if (kind == ".npy") {
    written.resize(1);
    write_npy(arguments.output, outputs.at(written[0]));
  } else {
    write_safetensors(arguments.output, {outputs});
  }
  for (const std::string& name : written)
    fmt::print("Wrote '{}', {}, to {}\n", name, to_string(outputs.at(name).type()),
               arguments.output.string());
  if (written.size() < outputs.size())
    fmt::print("The model has {} outputs; a .safetensors file would hold them all.\n", outputs.size());
  return 0;
}

}  // namespace baton
