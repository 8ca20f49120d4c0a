#include "baton/orchestrator/run/predictor.h"

#include <algorithm>

#include "baton/engine/data/arrays/array_file.h"
#include "baton/engine/data/pictures/picture_index.h"
#include "baton/engine/formats/safetensors.h"
#include "baton/engine/model/inference.h"
#include "baton/engine/onnx/import.h"
#include "baton/engine/primitives/ops.h"

namespace baton {
namespace {

/// The field that pictures must fill, for a model whose file says only the shape of its input.
Field picture_input(const Model& model) {
  const DeclaredInput& declared = model.declared.at(model.inputs[0]);
  Shape shape = declared.shape.value_or(Shape{});
  if (shape.size() != 4 || (shape[1] != 1 && shape[1] != 3) || shape[2] < 1 || shape[3] < 1)
    throw error(Code::shape,
                "a picture needs a model that takes [batch, 1 or 3, height, width], but this one takes {}",
                declared.text());
  shape[0] = 1;
  return {.name = model.inputs[0], .values = Tensor({DType::u8, shape}, nullptr), .pictures = true};
}

}  // namespace

Predictor load_predictor(const TrainedRun& source) {
  if (std::error_code ignored; !std::filesystem::is_directory(source.folder, ignored)) {
    if (!source.model.empty())
      throw error(Code::usage, "--model picks among the models of a run folder, but {} is none",
                  source.folder.string());
    ImportedModel imported = import_onnx(source.folder);
    try {
      return {.model = std::move(imported.model),
              .card = imported.metadata.contains(kCardKey) ? parse_card(imported.metadata[kCardKey])
                                                           : ModelCard{},
              .files = {source.folder}};
    } catch (const Error& failure) {
      throw failure.within(source.folder.string());
    }
  }
  const Experiment experiment = source.load_model(true);
  const Part& part = experiment.objective.parts[0];
  return {.model = inference_model(part, experiment.objective.data),
          .card = card_of(experiment, source.folder),
          .files = {source.folder / (part.name + ".safetensors")},
          .run = experiment};
}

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

std::optional<NewSamples> read_samples(const Predictor& predictor, const std::filesystem::path& file,
                                       const std::function<void()>& before_each_file, Observer& observer) {
  const std::string extension = lower_extension(file);
  std::error_code ignored;
  const bool are_pictures =
      std::filesystem::is_directory(file, ignored) || std::ranges::count(kPictureExtensions, extension) > 0;
  const Names& inputs = predictor.model.inputs;
  const auto known = inputs.size() == 1 ? predictor.card.inputs.find(inputs[0]) : predictor.card.inputs.end();
  const bool is_known = known != predictor.card.inputs.end();
  const bool takes_table = is_known && !known->second.encoding.columns.empty();
  const bool holds_tensors = extension == ".npy" || extension == ".safetensors";
  const bool is_table = extension == ".csv" || extension == ".tsv" || (takes_table && !holds_tensors);
  // Anything else is for read_inputs().
  if (!are_pictures && !is_table) return std::nullopt;
  const bool suits_model = are_pictures ? !takes_table : takes_table;
  if (inputs.size() != 1 || !suits_model) {
    throw error(Code::data, "the model has no record of how to prepare {}",
                are_pictures ? "pictures" : "a table")
        .hint("give it what it was trained on. If a device owned that, write --input DEVICE=FILE");
  }
  Field like =
      is_known && (takes_table || known->second.pictures) ? known->second : picture_input(predictor.model);
  if (are_pictures) like.encoding.kind = Encoding::Kind::picture_files;
  std::vector<Warning> warnings;
  Setting options = Setting::map();
  const auto locate = [&](const std::string& name) {
    before_each_file();
    return name;
  };
  Reading reading(options, {locate, warnings}, 0);
  reading.skip_hint = "";
  NewSamples samples = read_new_samples(file, like, reading);
  for (const Warning& warning : warnings) observer.on_warning(warning);
  check_has_samples({{samples.field}});
  return samples;
}

}  // namespace baton
