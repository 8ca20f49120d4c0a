// `baton predict`: a run's model, or an ONNX file, on pictures, a table or tensors.
#include <algorithm>
#include <cstring>
#include "baton/engine/data/album.h"
#include "baton/engine/data/prefetcher.h"
#include "baton/engine/formats/array_file.h"
#include "baton/engine/formats/safetensors.h"
#include "baton/engine/model/inference.h"
#include "baton/engine/model/lowering.h"
#include "baton/engine/onnx/import.h"
#include "baton/engine/ops/ops.h"
#include "baton/engine/platform/system.h"
#include "baton/engine/runtime/module.h"
#include "baton/orchestrator/cli/answers.h"
#include "baton/orchestrator/cli/commands.h"
#include "baton/orchestrator/cli/survey.h"
#include "baton/orchestrator/experiment/prediction.h"

namespace baton {
namespace {

struct Predictor {
  Model model;
  ModelCard card;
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
    ImportedModel imported = import_onnx(source.folder);
    try {
      return {std::move(imported.model),
              imported.metadata.contains(kCardKey) ? parse_card(imported.metadata[kCardKey]) : ModelCard{},
              {source.folder}};
    } catch (const Error& failure) {
      throw failure.within(source.folder.string());
    }
  }
  const Experiment experiment = source.load_model(true);
  const Part& part = experiment.objective.parts[0];
  return {inference_model(part, experiment.objective.data),
          card_of(experiment, source.folder),
          {source.folder / (part.name + ".safetensors")},
          experiment};
}

/// As in training: floats in 0..1.
Tensor from_pictures(const Tensor& bytes) {
  Tensor floats = bytes.cast(DType::f32);
  for (float& value : floats.values<float>()) value /= 255;
  return floats;
}

TensorMap read_inputs(const Predictor& predictor, const std::filesystem::path& file) {
  const Names& names = predictor.model.inputs;
  TensorMap given;
  bool are_pictures = false;
  if (file.extension() == ".safetensors") {
    given = read_safetensors(file).tensors;
  } else {
    const ArrayFile array = read_array(file);
    given[file.filename().string()] = array.values;
    are_pictures = array.pictures;
  }
  TensorMap inputs;
  for (const std::string& name : names) {
    const auto field = predictor.card.inputs.find(name);
    const bool is_known = field != predictor.card.inputs.end();
    auto found = names.size() == 1 && given.size() == 1 ? given.begin() : given.find(name);
    if (found == given.end() && is_known) found = given.find(field->second.name);
    if (found == given.end()) {
      throw error(Code::data, "{} has no tensor '{}'; the model takes {}", file.string(), name,
                  quoted_list(names))
          .hint(file.extension() == ".safetensors"
                    ? "it has " + quoted_list(keys_of(given))
                    : "give several inputs in one .safetensors file, by their names");
    }
    Tensor value = found->second;
    are_pictures |= is_known && field->second.pictures && value.dtype() == DType::u8;
    if (are_pictures && value.shape().size() == 3)
      value = value.reshaped({value.shape()[0], 1, value.shape()[1], value.shape()[2]});
    if (is_known && field->second.encoding.kind == Encoding::Kind::array &&
        !field->second.encoding.steps.empty()) {
      const Field prepared = with_steps({name, value}, field->second.encoding.steps);
      value = prepared.gather(ops::count_to(prepared.samples()));
    }
    inputs[name] = are_pictures && value.dtype() == DType::u8 ? from_pictures(value) : value;
  }
  return inputs;
}

/// For a model whose file says only its shape.
Field picture_input(const Model& model) {
  const DeclaredInput& declared = model.declared.at(model.inputs[0]);
  Shape shape = declared.shape.value_or(Shape{});
  if (shape.size() != 4 || (shape[1] != 1 && shape[1] != 3) || shape[2] < 1 || shape[3] < 1)
    throw error(Code::shape,
                "a picture needs a model that takes [batch, 1 or 3, height, width], but this one takes {}",
                declared.text());
  shape[0] = 1;
  return {model.inputs[0], Tensor({DType::u8, shape}, nullptr), true};
}

/// Nothing for a file of tensors.
std::optional<NewSamples> read_samples(const Predictor& predictor, const std::filesystem::path& file) {
  const std::string extension = lower_extension(file);
  std::error_code ignored;
  const bool are_pictures =
      std::filesystem::is_directory(file, ignored) || std::ranges::count(kPictureExtensions, extension) > 0;
  const Names& inputs = predictor.model.inputs;
  const auto known = inputs.size() == 1 ? predictor.card.inputs.find(inputs[0]) : predictor.card.inputs.end();
  const bool is_known = known != predictor.card.inputs.end();
  const bool takes_table = is_known && !known->second.encoding.columns.empty();
  if (!are_pictures && extension != ".csv" && extension != ".tsv" &&
      (!takes_table || extension == ".npy" || extension == ".safetensors"))
    return std::nullopt;
  if (inputs.size() != 1 || (are_pictures ? takes_table : !takes_table)) {
    throw error(Code::data, "the model has no record of how to prepare {}",
                are_pictures ? "pictures" : "a table")
        .hint("give it what it was trained on. If a device owned that, write --input DEVICE=FILE");
  }
  Field like =
      is_known && (takes_table || known->second.pictures) ? known->second : picture_input(predictor.model);
  if (are_pictures) like.encoding.kind = Encoding::Kind::picture_files;
  std::vector<Warning> warnings;
  Setting options = Setting::map();
  Reading reading(options, {std::identity{}, warnings}, 0);
  reading.skip_hint = "";
  NewSamples samples = read_new_samples(file, like, reading);
  for (const Warning& warning : warnings) fmt::print(stderr, "{}\n", warning.render());
  check_has_samples({{samples.field}});
  return samples;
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

/// Runs the model on some samples, and returns what is to be written of them.
using Apply = std::function<TensorMap(const TensorMap& inputs)>;

/// Nothing if an output turns out not to have a row for each sample.
std::optional<TensorMap> run_in_parts(const Batching& batching,
                                      const std::function<TensorMap(int64_t step)>& run) {
  TensorMap outputs;
  for (int64_t step = 1; step <= batching.steps_per_epoch(); ++step) {
    for (const auto& [name, value] : run(step)) {
      TensorType type = value.type();
      if (type.shape.empty() || std::exchange(type.shape[0], batching.samples) != batching.size_of(step))
        return std::nullopt;
      if (step == 1) outputs[name] = Tensor(type);
      if (outputs[name].type() != type) return std::nullopt;
      std::ranges::copy(value.bytes(),
                        outputs[name].rows(batching.first_sample(step), batching.size_of(step)).data());
    }
  }
  return outputs;
}

TensorMap condense_for(const PredictArguments& arguments, const Predictor& predictor,
                       const TensorMap& outputs) {
  const std::string& first = predictor.model.outputs[0];
  return arguments.output.extension() == ".csv"
             ? TensorMap{{first, condensed(predictor.card, outputs.at(first))}}
             : outputs;
}

Apply compile(const PredictArguments& arguments, const Predictor& predictor) {
  const auto module = std::make_shared<Module>(
      predictor.model, ModuleOptions{.threads = available_cores(), .input_gradients = false});
  return [&, module](const TensorMap& inputs) {
    return condense_for(arguments, predictor, module->forward(inputs, Mode::evaluation));
  };
}

TensorMap predict_tensors(const PredictArguments& arguments, Predictor& predictor) {
  const TensorMap inputs = read_inputs(predictor, arguments.inputs[0]);
  const Batching batching{prepare_for_parts(predictor.model, inputs).value_or(0), arguments.batch_size};
  const Apply apply = compile(arguments, predictor);
  std::optional<TensorMap> outputs;
  if (batching.samples > batching.batch_size) {
    outputs = run_in_parts(batching, [&](int64_t step) {
      TensorMap part;
      for (const auto& [name, value] : inputs)
        part[name] = value.rows(batching.first_sample(step), batching.size_of(step));
      return apply(part);
    });
  }
  return outputs ? *outputs : apply(inputs);
}

TensorMap predict_samples(const PredictArguments& arguments, Predictor& predictor, const Field& field) {
  const std::string input = predictor.model.inputs[0];
  prepare_for_parts(predictor.model, {{input, Tensor({DType::f32, field.values.shape()}, nullptr)}});
  const Apply apply = compile(arguments, predictor);
  const Dataset data{{field}};
  const Batching batching{field.samples(), arguments.batch_size};
  BatchOrder order(batching, false, 0);
  Prefetcher prefetcher(available_cores());
  const std::optional<TensorMap> outputs = run_in_parts(batching, [&](int64_t step) {
    const std::span<const int64_t> rows = order.rows(step);
    const Prefetcher::Batch batch{&data, {rows.begin(), rows.end()}};
    const Tensor values = batch.part(field, prefetcher.take(batch), 0, std::ssize(rows));
    return apply({{input, field.pictures ? from_pictures(values) : values}});
  });
  if (!outputs) throw error(Code::shape, "the model's output has no row for each sample");
  return *outputs;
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
                        const std::vector<RemoteInput>& remote, const std::optional<NewSamples>& samples) {
  const std::filesystem::path& folder = arguments.source.folder;
  Dataset here;
  if (samples) here.fields.push_back(samples->field);
  for (const auto& [input, value] :
       remote.empty() && !samples ? read_inputs(predictor, arguments.inputs[0]) : TensorMap{}) {
    here.fields.push_back({predictor.card.inputs.at(input).name, value, false, "in " + arguments.inputs[0]});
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
  return condense_for(arguments, predictor, outputs);
}

}  // namespace

int predict_command(const PredictArguments& arguments) {
  const std::filesystem::path kind = arguments.output.extension();
  if (kind != ".csv" && kind != ".npy" && kind != ".safetensors")
    throw error(Code::usage, "--output must end in .csv, .npy or .safetensors, but is {}",
                arguments.output.string());
  Predictor predictor = load(arguments.source);
  predictor.files.insert(predictor.files.end(), arguments.inputs.begin(), arguments.inputs.end());
  const std::vector<RemoteInput> remote = remote_inputs(arguments.inputs);
  for (const RemoteInput& input : remote) predictor.files.emplace_back(input.file);
  check_output(arguments.output, predictor.files, {arguments.source.folder});
  check_drawings_folder(arguments.drawings, predictor.files, {arguments.source.folder});
  if (!predictor.run && !remote.empty())
    throw error(Code::file, "there is no file {}; DEVICE=FILE needs a run folder", arguments.inputs[0]);
  const bool is_there =
      !remote.empty() ||
      (predictor.run &&
       std::ranges::any_of(keys_of(arguments.source.kept().state), [&](const std::string& name) {
         return name.starts_with(predictor.run->objective.parts[0].prefix);
       }));
  const std::optional<NewSamples> samples =
      remote.empty() ? read_samples(predictor, arguments.inputs[0]) : std::nullopt;
  if (!arguments.drawings.empty() && (kind != ".csv" || predictor.card.task != "boxes" || !samples))
    throw error(Code::usage,
                "--draw needs a detector, pictures on this machine as --input, and a .csv as --output");
  const TensorMap outputs = is_there ? predict_there(arguments, predictor, *predictor.run, remote, samples)
                                     : (samples ? predict_samples(arguments, predictor, samples->field)
                                                : predict_tensors(arguments, predictor));
  if (kind == ".csv") {
    write_answers(arguments, predictor.card, samples.value_or(NewSamples{}), outputs.begin()->second);
    return 0;
  }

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
