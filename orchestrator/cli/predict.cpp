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

namespace baton {
namespace {

struct Predictor {
  Model model;
  /// The training data's field for each input, if the model comes from a run.
  std::map<std::string, Field> fields;
  /// The files that it was read from.
  std::vector<std::filesystem::path> files;
};

Predictor load(const TrainedRun& source) {
  if (std::error_code ignored; !std::filesystem::is_directory(source.folder, ignored)) {
    if (!source.model.empty())
      throw error(Code::usage, "--model picks among the models of a run folder, but {} is none",
                  source.folder.string());
    return {import_onnx(source.folder).model, {}, {source.folder}};
  }
  const Experiment experiment = source.load_model();
  const Part& part = experiment.objective.parts[0];
  Predictor predictor{
      inference_model(part, experiment.objective.data), {}, {source.folder / (part.name + ".safetensors")}};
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

}  // namespace

int predict_command(const PredictArguments& arguments) {
  const std::filesystem::path kind = arguments.output.extension();
  if (kind != ".npy" && kind != ".safetensors")
    throw error(Code::usage, "--output must end in .npy or .safetensors, but is {}",
                arguments.output.string());
  Predictor predictor = load(arguments.source);
  predictor.files.push_back(arguments.input);
  check_output(arguments.output, predictor.files);
  const TensorMap inputs = read_inputs(predictor, arguments.input);
  const std::optional<int64_t> samples = prepare_for_parts(predictor.model, inputs);
  Module module(predictor.model, {.threads = available_cores(), .input_gradients = false});
  std::optional<TensorMap> outputs;
  if (samples > arguments.batch_size) outputs = run_in_parts(module, inputs, *samples, arguments.batch_size);
  if (!outputs) outputs = module.forward(inputs, Mode::evaluation);

  Names written = predictor.model.outputs;
  if (kind == ".npy") {
    written.resize(1);
    write_npy(arguments.output, outputs->at(written[0]));
  } else {
    write_safetensors(arguments.output, {*outputs});
  }
  for (const std::string& name : written)
    fmt::print("Wrote '{}', {}, to {}\n", name, to_string(outputs->at(name).type()),
               arguments.output.string());
  if (written.size() < outputs->size())
    fmt::print("The model has {} outputs; a .safetensors file would hold them all.\n", outputs->size());
  return 0;
}

}  // namespace baton
