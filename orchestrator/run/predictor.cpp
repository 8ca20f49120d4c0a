#include "baton/orchestrator/run/predictor.h"

#include <algorithm>

#include "baton/engine/data/arrays/array_file.h"
#include "baton/engine/data/pictures/picture_index.h"
#include "baton/engine/formats/safetensors.h"
#include "baton/engine/formats/shallow_json.h"
#include "baton/engine/graph/evaluate.h"
#include "baton/engine/graph/primitive.h"
#include "baton/engine/model/inference.h"
#include "baton/engine/onnx/import.h"
#include "baton/engine/primitives/ops.h"
#include "baton/protocol/contracts/ownership.h"

namespace baton {
namespace {

/// The field that pictures must fill, for a model whose file says only the shape of its input.
Field picture_input(const Model& model) {
  const DeclaredInput& declared = model.declared.at(model.inputs[0]);
  Shape shape = declared.shape.value_or(Shape{});
  if (seems_channels_last(shape) || (shape.size() == 4 && shape[1] != 1 && shape[1] != 3))
    std::rotate(shape.begin() + 1, shape.begin() + 3, shape.end());
  if (shape.size() != 4 || (shape[1] != 1 && shape[1] != 3))
    throw error(Code::shape,
                "a picture needs a model that takes [batch, 1 or 3, height, width], or the channels last, "
                "but this one takes {}",
                declared.text());
  if (shape[2] < 1 || shape[3] < 1)
    throw error(Code::shape, "this model takes {}, and so does not say what size to give a picture",
                declared.text())
        .hint("export it with a fixed height and width, or give it an array");
  shape[0] = 1;
  return {.name = model.inputs[0], .values = Tensor({DType::u8, shape}, nullptr), .pictures = true};
}

Field read_whole_array(const std::string& field, const std::string& name) {
  std::vector<Warning> none;
  Setting options = Setting::map();
  Reading reading(options, {std::identity{}, none}, 0);
  reading.memory_bytes = INT64_MAX;
  const std::filesystem::path path = name;
  if (path.extension() == ".npz" || name.find(".npz:") != std::string::npos)
    return read_array_field(field, name, reading);
  // Unlike a field of data, an input may be a scalar, or have no element.
  const ArrayFile array = read_array(path);
  return {field, array.values, array.pictures};
}

Predictor load_onnx(const std::filesystem::path& file) {
  ImportedModel imported = outline_onnx(file);
  try {
    ModelCard card = find_card(imported.metadata).value_or(ModelCard{});
    std::map<std::string, TensorType> types;
    for (const auto& [input, field] : card.inputs) types[input] = field.batch_type(1);
    look_for_probabilities(card, imported.model, types);
    return {.model = std::move(imported.model), .card = std::move(card), .files = {file}};
  } catch (const Error& failure) {
    throw failure.within(file.string());
  }
}

Preparation read_site_preparation(const std::filesystem::path& file) {
  try {
    const nlohmann::ordered_json json = read_json_file(file);
    if (!json.is_object() || json.value("version", nlohmann::ordered_json()) != kSitePreparationVersion ||
        !json.contains("fields"))
      throw error(Code::unsupported, "this Baton reads only version {} of a site's preparation",
                  kSitePreparationVersion);
    return parse_preparation(json["fields"].dump());
  } catch (const Error& failure) {
    throw failure.within(file.string());
  }
}

/// The site adds what has never left it: its own statistics, and the names of its classes.
Predictor load_model_of_site(const std::filesystem::path& folder) {
  if (std::error_code ignored; std::filesystem::exists(folder / "config.json", ignored))
    throw error(Code::usage, "{} holds a language model", folder.string()).hint("use baton generate");
  Predictor predictor = load_onnx(folder / kSiteModelFile);
  predictor.files.push_back(folder / kSitePreparationFile);
  const Preparation own = read_site_preparation(predictor.files.back());
  for (auto& [input, field] : predictor.card.inputs) {
    const auto known = own.find(field.name);
    if (known == own.end() || known->second.columns.empty() || field.encoding.codes_table()) continue;
    field.encoding = known->second;
    field.encoding.has_own_statistics = false;
  }
  const auto labels = own.find(predictor.card.task == "boxes" ? kBoxesField : kLabelField);
  if (predictor.card.classes.empty() && labels != own.end()) predictor.card.classes = labels->second.names;
  return predictor;
}

}  // namespace

Predictor load_predictor(const TrainedRun& source) {
  std::error_code ignored;
  const bool is_a_sites = std::filesystem::exists(source.folder / kSitePreparationFile, ignored) &&
                          !std::filesystem::exists(source.folder / "experiment.yaml", ignored);
  if (is_a_sites || !std::filesystem::is_directory(source.folder, ignored)) {
    if (!source.model.empty())
      throw error(Code::usage, "--model picks among the models of a run folder, but {} is none",
                  source.folder.string());
    return is_a_sites ? load_model_of_site(source.folder) : load_onnx(source.folder);
  }
  const Experiment experiment = source.load_model(true);
  const Part& part = experiment.objective.parts[0];
  return {.model = inference_model(part, experiment.objective.data),
          .card = card_of(experiment, source.folder),
          .files = {source.folder / (part.name + ".safetensors")},
          .run = experiment};
}

Tensor from_pictures(const Tensor& bytes) {
  Tensor floats = bytes.dtype() == DType::f32 ? bytes.clone() : bytes.cast(DType::f32);
  for (float& value : floats.values<float>()) value /= 255;
  return floats;
}

Tensor in_declared_layout(const Model& model, const std::string& input, const Tensor& values) {
  const Ints turn = channel_turn(model.declared.at(input), values.shape());
  return turn.empty() ? values : evaluate(find_primitive("Transpose"), {{"order", turn}}, {values})[0];
}

namespace {

/// Where some inputs come from.
struct InputOrigin {
  std::string name;
  bool has_names = false;
  /// IDX files of bytes hold pictures.
  bool is_idx = false;
};

TensorMap prepare_inputs(const Predictor& predictor, const TensorMap& given, const InputOrigin& origin) {
  const Names& names = predictor.model.inputs;
  TensorMap inputs;
  for (const std::string& name : names) {
    const auto field = predictor.card.inputs.find(name);
    const bool is_known = field != predictor.card.inputs.end();
    auto found = names.size() == 1 && given.size() == 1 ? given.begin() : given.find(name);
    if (found == given.end() && is_known) found = given.find(field->second.name);
    if (found == given.end()) {
      throw error(Code::data, "{} has no tensor '{}'; the model takes {}", origin.name, name,
                  quoted_list(names))
          .hint(origin.has_names ? "it has " + quoted_list(keys_of(given))
                                 : "give several inputs in one .safetensors file, by their names");
    }
    Tensor value = found->second;
    // A model that was trained on plain bytes takes them from 0 to 255.
    const bool takes_bytes = is_known && !field->second.pictures && field->second.values.dtype() == DType::u8;
    const bool are_pictures =
        !takes_bytes && (origin.is_idx || (is_known && field->second.pictures && value.dtype() == DType::u8));
    if (is_known && field->second.encoding.turns_channels && seems_channels_last(value.shape()))
      value = with_channels_first({name, value}).gather(ops::count_to(value.shape()[0]));
    if ((are_pictures || origin.is_idx) && value.shape().size() == 3)
      value = value.reshaped({value.shape()[0], 1, value.shape()[1], value.shape()[2]});
    if (is_known && field->second.encoding.kind == Encoding::Kind::array &&
        !field->second.encoding.steps.empty()) {
      const Field prepared = with_steps({name, value}, field->second.encoding.steps);
      value = prepared.gather(ops::count_to(prepared.samples()));
    }
    if (are_pictures && value.dtype() == DType::u8) value = from_pictures(value);
    inputs[name] = in_declared_layout(predictor.model, name, value);
  }
  return inputs;
}

}  // namespace

TensorMap take_inputs(const Predictor& predictor, const TensorMap& given) {
  const Names& names = predictor.model.inputs;
  // The model of a run may leave some of its fields unread, but a tensor that is neither was meant to be
  // used.
  for (const auto& entry : given) {
    const bool is_field = predictor.run && predictor.run->objective.data.find(entry.first) != nullptr;
    if (given.size() > 1 && !is_field && std::ranges::count(names, entry.first) == 0)
      throw error(Code::data, "the model takes {}, and has no use for '{}'", quoted_list(names), entry.first)
          .hint("give all samples of an input in one tensor");
  }
  return prepare_inputs(predictor, given, {.name = "the input", .has_names = true});
}

TensorMap read_inputs(const Predictor& predictor, const std::filesystem::path& file) {
  const Names& names = predictor.model.inputs;
  TensorMap given;
  bool is_idx = false;
  if (file.extension() == ".safetensors") {
    given = read_safetensors(file).tensors;
  } else {
    for (const std::string& name : names) {
      // An archive has an array for each field, unless FILE.npz:ARRAY names one.
      const auto known = predictor.card.inputs.find(name);
      const Field array =
          read_whole_array(known == predictor.card.inputs.end() ? name : known->second.name, file);
      given[names.size() == 1 || file.extension() == ".npz" ? name : file.filename().string()] = array.values;
      is_idx = array.pictures;
    }
  }
  return prepare_inputs(
      predictor, given,
      {.name = file.string(), .has_names = file.extension() == ".safetensors", .is_idx = is_idx});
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
  const bool takes_table = is_known && (known->second.encoding.codes_table() ||
                                        known->second.encoding.kind == Encoding::Kind::sentences);
  const bool holds_tensors =
      extension == ".npy" || extension.starts_with(".npz") || extension == ".safetensors";
  const bool is_table = extension == ".csv" || extension == ".tsv" || (takes_table && !holds_tensors);
  // Anything else is for read_inputs().
  if (!are_pictures && !is_table) return std::nullopt;
  const bool suits_model = are_pictures ? !takes_table : takes_table;
  if (inputs.size() != 1 || !suits_model) {
    throw error(Code::data, "the model has no record of how to prepare {}",
                are_pictures ? "pictures" : "a table")
        .hint("give it what it was trained on. If a device owned that, write --input DEVICE=FILE");
  }
  const bool was_on_bytes = is_known && known->second.values.dtype() == DType::u8 &&
                            known->second.values.shape().size() == 4 &&
                            !seems_channels_last(known->second.values.shape());
  Field like = is_known && (takes_table || known->second.pictures || was_on_bytes)
                   ? known->second
                   : picture_input(predictor.model);
  if (are_pictures && is_known && !known->second.pictures && known->second.values.dtype() != DType::u8)
    observer.on_warning(
        {.message = "the model was trained on an array of numbers, and now gets pixels from 0 to 1"});
  if (are_pictures) like.encoding.kind = Encoding::Kind::picture_files;
  std::vector<Warning> warnings;
  Setting options = Setting::map();
  const auto locate = [&](const std::string& name) {
    before_each_file();
    return name;
  };
  Reading reading(options, {locate, warnings}, 0,
                  like.encoding.tokenizer ? Preparation{{kInputField, like.encoding}} : Preparation{});
  reading.skip_hint = "";
  NewSamples samples = read_new_samples(file, like, reading);
  for (const Warning& warning : warnings) observer.on_warning(warning);
  check_has_samples({{samples.field}});
  // A model that was trained on plain bytes takes them from 0 to 255.
  if (is_known && known->second.values.dtype() == DType::u8) samples.field.pictures &= known->second.pictures;
  return samples;
}

}  // namespace baton
