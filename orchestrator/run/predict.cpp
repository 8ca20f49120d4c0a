#include "baton/orchestrator/run/predict.h"

#include <algorithm>

#include "baton/engine/data/arrays/array_file.h"
#include "baton/engine/data/prefetcher.h"
#include "baton/engine/formats/safetensors.h"
#include "baton/engine/model/inference.h"
#include "baton/engine/model/lowering.h"
#include "baton/engine/onnx/import.h"
#include "baton/engine/platform/system.h"
#include "baton/engine/primitives/ops.h"
#include "baton/engine/runtime/module.h"
#include "baton/engine/samples/lengths.h"
#include "baton/orchestrator/audit/tap.h"
#include "baton/orchestrator/experiment/prediction.h"
#include "baton/orchestrator/records/run_files.h"
#include "baton/orchestrator/run/answers.h"
#include "baton/orchestrator/run/predictor.h"
#include "baton/orchestrator/run/session.h"
#include "baton/orchestrator/run/unfinished.h"

namespace baton {
namespace {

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

/// Copies one batch's part of an output to its place in `whole`, which the first part makes. False if the
/// part does not have a row for each sample, or has other rows than the parts before.
bool place_rows(const Batching& batching, int64_t batch, const Tensor& part, Tensor& whole) {
  TensorType type = part.type();
  if (type.shape.empty() || type.shape[0] != batching.size_of(batch)) return false;
  type.shape[0] = batching.samples;
  if (!whole.defined()) whole = Tensor(type);
  if (whole.type() != type) return false;
  std::ranges::copy(part.bytes(), whole.rows(batching.first_sample(batch), batching.size_of(batch)).data());
  return true;
}

/// Nothing if an output turns out not to have a row for each sample.
std::optional<TensorMap> run_in_parts(const Batching& batching,
                                      const std::function<TensorMap(int64_t step)>& run) {
  TensorMap outputs;
  for (int64_t step = 1; step <= batching.steps_per_epoch(); ++step) {
    for (const auto& [name, value] : run(step)) {
      if (!place_rows(batching, step, value, outputs[name])) return std::nullopt;
    }
  }
  return outputs;
}

TensorMap condense_for(const PredictionOptions& options, const Predictor& predictor,
                       const TensorMap& outputs) {
  const std::string& first = predictor.model.outputs[0];
  return options.output.extension() == ".csv"
             ? TensorMap{{first, condensed(predictor.card, outputs.at(first))}}
             : outputs;
}

Apply compile(const PredictionOptions& options, const Predictor& predictor, const StopSource& stop) {
  Model model = predictor.model;
  load_weights_if_room(model);
  const auto module = std::make_shared<Module>(
      std::move(model), ModuleOptions{.threads = available_cores(), .input_gradients = false});
  return [&, module](const TensorMap& inputs) {
    stop.throw_if_requested();
    return condense_for(options, predictor, module->forward(inputs, Mode::evaluation));
  };
}

TensorMap given_inputs(const PredictionOptions& options, const Predictor& predictor) {
  return options.tensors.empty() ? read_inputs(predictor, options.inputs[0])
                                 : take_inputs(predictor, options.tensors);
}

TensorMap predict_tensors(const PredictionOptions& options, Predictor& predictor, const StopSource& stop) {
  const TensorMap inputs = given_inputs(options, predictor);
  const Batching batching{prepare_for_parts(predictor.model, inputs).value_or(0), options.batch_size};
  const Apply apply = compile(options, predictor, stop);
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

TensorMap predict_samples(const PredictionOptions& options, Predictor& predictor, const NewSamples& samples,
                          const StopSource& stop) {
  const Field& field = samples.field;
  const std::string input = predictor.model.inputs[0];
  Shape shape = field.values.shape();
  if (const Ints turn = channel_turn(predictor.model.declared.at(input), shape); !turn.empty())
    shape = ops::permuted(shape, turn);
  prepare_for_parts(predictor.model, {{input, Tensor({DType::f32, shape}, nullptr)}});
  const Apply apply = compile(options, predictor, stop);
  // A classifier that takes any length is spared the padding. Other outputs may have a row for each token.
  const std::optional<Shape>& declared = predictor.model.declared.at(input).shape;
  const bool is_cut = declared && declared->back() < 0 && predictor.card.task != "values";
  const Dataset data{.fields = {field},
                     .lengths = is_cut ? rounded_lengths(samples.lengths, shape.back()) : Ints{}};
  const Batching batching{field.samples(), options.batch_size};
  BatchOrder order(batching, false, 0);
  Prefetcher prefetcher(available_cores());
  const std::optional<TensorMap> outputs = run_in_parts(batching, [&](int64_t step) {
    const std::span<const int64_t> rows = order.rows(step);
    const Prefetcher::Batch batch{&data, {rows.begin(), rows.end()}};
    Tensor values = batch.part(field, prefetcher.take(batch), 0, std::ssize(rows));
    if (!data.lengths.empty()) {
      const int64_t longest = std::ranges::max(rows, {}, [&](int64_t row) { return data.lengths[row]; });
      values = cut_to_length(values, data.lengths[longest], data, rows);
    }
    return apply({{input, in_declared_layout(predictor.model, input,
                                             field.pictures ? from_pictures(values) : values)}});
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

/// The one file on this machine, as the fields that the run was trained on.
Dataset local_inputs(const PredictionOptions& options, const Predictor& predictor,
                     const std::optional<NewSamples>& samples) {
  if (samples) return {{samples->field}};
  const std::string file = options.inputs.empty() ? "the input" : options.inputs[0];
  Dataset data;
  for (const auto& [input, value] : given_inputs(options, predictor)) {
    if (value.shape().empty() || value.elements() == 0) throw error(Code::data, "{} holds no samples", file);
    data.fields.push_back(
        {.name = predictor.card.inputs.at(input).name, .values = value, .file = "in " + file});
  }
  return data;
}

/// `ids` gets those of the samples, if they have any.
TensorMap predict_on_devices(const PredictionOptions& options, const Predictor& predictor,
                             const Dataset& here, const std::vector<RemoteInput>& remote, Names& ids,
                             Observer& observer, const StopSource& stop) {
  std::shared_ptr<const ScheduledExperiment> scheduled;
  const auto prepare = [&](const Descriptions& descriptions, Observer& told) {
    Experiment experiment = *predictor.run;
    prepare_prediction(experiment, here, remote, options.batch_size, cancellable_reading(descriptions, stop));
    for (const Warning& warning : experiment.warnings) told.on_warning(warning);
    if (!experiment.sample_ids.empty()) ids = experiment.sample_ids;
    scheduled =
        std::make_shared<ScheduledExperiment>(std::move(experiment), RunSchedule::Purpose::prediction, told);
    return SessionStart{scheduled, options.source.final_state(scheduled->experiment)};
  };
  TensorMap outputs;
  const auto record = [&](double /*time_s*/, const Report& report) {
    const auto* predicted = std::get_if<Predicted>(&report);
    if (predicted == nullptr) return;
    const Batching batching = scheduled->schedule.test_batching(scheduled->experiment.phases.back());
    // The run's graph and the model for inference name the same outputs differently.
    const Names& names = scheduled->experiment.objective.parts[0].model.outputs;
    for (const TensorValue& result : predicted->results) {
      const std::string& name =
          predictor.model.outputs.at(std::ranges::find(names, result.name) - names.begin());
      if (place_rows(batching, predicted->batch, result.value, outputs[name])) continue;
      throw error(Code::shape, "the output '{}' is {}, which is no row for each of {} samples", result.name,
                  to_string(result.value.shape()), batching.size_of(predicted->batch));
    }
  };
  run_on_devices(prediction_outline(*predictor.run, remote), options.source.folder, options.listening, {},
                 {.prepare = prepare, .record = record}, observer, stop);
  return predictor.run->kept_answers ? outputs : condense_for(options, predictor, outputs);
}

/// For --output DEVICE=NAME.csv, where that device has an input. Returns whether it is so.
bool leave_answers_with_owner(const PredictionOptions& options, const std::vector<RemoteInput>& remote,
                              Predictor& predictor) {
  const std::string output = options.output;
  const size_t equals = output.find('=');
  const std::string device = output.substr(0, equals);
  if (remote.empty() || !predictor.run || equals == std::string::npos ||
      device.find_first_of("/.") != std::string::npos)
    return false;
  if (std::ranges::count(remote, device, &RemoteInput::device) == 0)
    throw error(Code::usage,
                "the answers can stay only with a device that has an --input, which '{}' does not", device)
        .hint("for a file here with that name, write ./" + output);
  const std::string name = output.substr(equals + 1);
  if (!name.ends_with(".csv") || name.starts_with('.') || name.find('/') != std::string::npos ||
      predictor.card.task == "boxes")
    throw error(Code::usage,
                "answers that stay with '{}' are a table of classes or values, with a name such as "
                "answers.csv and no folder",
                device);
  predictor.run->kept_answers = {device,
                                 {.name = name,
                                  .result = predictor.run->objective.parts[0].model.outputs[0],
                                  .form = predictor.card.answer_form()}};
  return true;
}

bool has_kept_weights(const PredictionOptions& options, const Predictor& predictor) {
  if (!predictor.run) return false;
  const std::string& prefix = predictor.run->objective.parts[0].prefix;
  return std::ranges::any_of(keys_of(options.source.kept().state),
                             [&](const std::string& name) { return name.starts_with(prefix); });
}

/// Makes the tensor of --at the predictor's one output. Returns the position after it.
int aim_at_tensor(const PredictionOptions& options, bool is_all_here, Predictor& predictor) {
  if (options.output.extension() == ".csv")
    throw error(Code::usage, "--at gives a tensor, so --output must end in .npy or .safetensors");
  if (!is_all_here)
    throw error(Code::usage, "--at needs the inputs and all weights on this machine")
        .hint("'baton audit' takes kept weights");
  const Model& model = predictor.run ? predictor.run->objective.parts[0].model : predictor.model;
  const std::optional<Layer> layer = model.locate(options.tensor);
  if (!layer)
    throw error(Code::usage, "the model has no layer or tensor '{}'", options.tensor)
        .hint(suggest(options.tensor, model.place_names()));
  predictor.model.outputs = {layer->output};
  return layer->end;
}

/// With the run's noise, and with its codec if one of its stages ends at that position.
TensorMap tap_run(const PredictionOptions& options, const Predictor& predictor, const Dataset& inputs,
                  int end) {
  Experiment experiment = *predictor.run;
  const Training& training = experiment.phases.back().training;
  const int64_t message_samples = ceil_div(training.batching.size_of(1), training.micro_batches);
  prepare_prediction(experiment, inputs, {}, options.batch_size, {});
  const bool is_sent = end < std::ssize(experiment.objective.model.operations) &&
                       std::ranges::count(experiment.placement, end, &PlacedStage::end) > 0;
  const std::string& output = predictor.model.outputs[0];
  const std::string name = experiment.objective.parts[0].prefix + output;
  Tap tap(experiment.objective, {.tensors = {name},
                                 .codecs = is_sent ? experiment.codecs : LinkCodecs{},
                                 .message_samples = message_samples});
  const TensorMap tapped = tap.at(ops::count_to(inputs.samples()));
  if (tapped.empty()) throw error(Code::shape, "'{}' has no floats for each sample", options.tensor);
  return {{output, tapped.at(name)}};
}

Prediction write_outputs(const PredictionOptions& options, const Predictor& predictor,
                         const NewSamples& samples, const TensorMap& outputs) {
  const std::filesystem::path kind = options.output.extension();
  const std::string& first = predictor.model.outputs[0];
  if (kind == ".csv") {
    return {.table = write_answers(options, predictor.card, samples, outputs.at(first)),
            .samples = outputs.at(first).shape()[0]};
  }
  if (kind == ".npy") {
    write_npy(options.output, outputs.at(first));
    return {.outputs = outputs, .written = {first}};
  }
  if (!options.output.empty()) write_safetensors(options.output, {outputs});
  return {.outputs = outputs, .written = predictor.model.outputs};
}

}  // namespace

Prediction predict(const PredictionOptions& options, Observer& observer, const StopSource& stop) {
  const std::filesystem::path kind = options.output.extension();
  if (!options.output.empty() && kind != ".csv" && kind != ".npy" && kind != ".safetensors")
    throw error(Code::usage, "--output must end in .csv, .npy or .safetensors, but is {}",
                options.output.string());
  if (options.inputs.empty() == options.tensors.empty())
    throw error(Code::usage, "a prediction needs an --input");
  warn_if_unfinished(options.source, observer);
  Predictor predictor = load_predictor(options.source);
  const std::vector<RemoteInput> remote = remote_inputs(options.inputs);
  std::optional<int> tapped_end;
  if (!options.tensor.empty())
    tapped_end = aim_at_tensor(options, remote.empty() && !has_kept_weights(options, predictor), predictor);
  if (leave_answers_with_owner(options, remote, predictor)) {
    Names none;
    predict_on_devices(options, predictor, {}, remote, none, observer, stop);
    return {.keeper = predictor.run->kept_answers->first};
  }
  std::vector<std::filesystem::path> needed = predictor.files;
  needed.insert(needed.end(), options.inputs.begin(), options.inputs.end());
  for (const RemoteInput& input : remote) needed.emplace_back(input.file);
  if (!options.output.empty()) check_output(options.output, needed, {options.source.folder});
  check_drawings_folder(options.drawings, needed, {options.source.folder});
  if (!predictor.run && !remote.empty())
    throw error(Code::file, "there is no file {}; DEVICE=FILE needs a run folder", options.inputs[0]);

  std::optional<NewSamples> samples;
  if (remote.empty() && options.tensors.empty())
    samples = read_samples(
        predictor, options.inputs[0], [&] { stop.throw_if_requested(); }, observer);
  if (!options.drawings.empty() && (kind != ".csv" || predictor.card.task != "boxes" || !samples))
    throw error(Code::usage,
                "--draw needs a detector, pictures on this machine as --input, and a .csv as --output");

  TensorMap outputs;
  if (!remote.empty()) {
    outputs = predict_on_devices(options, predictor, {}, remote, samples.emplace().names, observer, stop);
  } else if (tapped_end && predictor.run) {
    outputs = tap_run(options, predictor, local_inputs(options, predictor, samples), *tapped_end);
  } else if (has_kept_weights(options, predictor)) {
    Names none;
    outputs = predict_on_devices(options, predictor, local_inputs(options, predictor, samples), {}, none,
                                 observer, stop);
  } else if (samples) {
    outputs = predict_samples(options, predictor, *samples, stop);
  } else {
    outputs = predict_tensors(options, predictor, stop);
  }
  return write_outputs(options, predictor, samples.value_or(NewSamples{}), outputs);
}

}  // namespace baton
