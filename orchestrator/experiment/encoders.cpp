#include "baton/orchestrator/experiment/encoders.h"

#include <algorithm>
#include <cmath>

#include "baton/engine/base/checksum.h"
#include "baton/engine/data/text_file.h"
#include "baton/engine/primitives/ops.h"
#include "baton/engine/text/chat_format.h"
#include "baton/orchestrator/experiment/pretrained.h"
#include "baton/orchestrator/experiment/sections.h"

namespace baton {
namespace {

/// Nothing unless it names an encoder of pictures.
std::optional<PicturePreparation> preparation_of(Experiment& experiment, Setting& named,
                                                 const std::filesystem::path& folder) {
  const PretrainedOrigin origin = locate_pretrained(named, folder, NeededFiles::all,
                                                    experiment.agreement.revisions, experiment.on_download);
  try {
    const std::optional<EncoderOutline> outline = outline_encoder(origin.folder);
    if (!outline || !outline->takes_pictures) return std::nullopt;
    return read_picture_preparation(origin.folder);
  } catch (const Error& failure) {
    throw failure.at(named.where());
  }
}

std::list<Setting> sizing_transforms(const PicturePreparation& pictures) {
  const auto sides = [](Extent size) { return Setting::list({size.height, size.width}); };
  std::list<Setting> steps = {Setting::map(
      {{"type", "resize"},
       {"size", pictures.keeps_shape ? Setting(pictures.resized.height) : sides(pictures.resized)}})};
  if (pictures.cropped)
    steps.push_back(Setting::map({{"type", "center_crop"}, {"size", sides(*pictures.cropped)}}));
  return steps;
}

/// The outputs of a head: their number, and their names if they have any.
struct HeadOutputs {
  int64_t count = 0;
  Names names;
};

Setting setting_of(const HeadOutputs& outputs) {
  if (outputs.names.empty()) return outputs.count;
  Setting names = Setting::list();
  for (const std::string& name : outputs.names) names.append(name);
  return names;
}

HeadOutputs read_head_outputs(Setting& setting) {
  if (!setting.is_list()) return {.count = setting.integer({.low = 1, .high = 1 << 20})};
  HeadOutputs outputs{.count = std::ssize(setting.items())};
  for (const Setting& name : setting.items()) outputs.names.push_back(name.text());
  if (outputs.count == 0) throw setting.fault(Code::value, "'outputs' names nothing");
  return outputs;
}

/// Its classes, or its columns. Empty for numbers.
const Names& names_of_labels(const Field& labels) {
  return labels.encoding.headings.empty() ? labels.encoding.names : labels.encoding.headings;
}

/// Whether the terms take the label as one number, and not as one of several classes.
bool takes_label_as_number(Experiment& experiment) {
  Names types;
  for (size_t phase = 0; phase < experiment.phases.size(); ++phase) {
    Setting* losses = phase_setting(experiment, phase).find("losses");
    if (losses == nullptr) {
      types.push_back(usual_loss(experiment));
      continue;
    }
    for (Setting& term : losses->items()) {
      term.expand_word();
      const Setting* target = term.find("target");
      if (target == nullptr || (target->is_scalar() && target->text() == kLabelField))
        types.push_back(term.at("type").text());
    }
  }
  const Names for_numbers = {"mse", "l1", "huber", "binary_cross_entropy"};
  return std::ranges::find_first_of(types, for_numbers) != types.end();
}

/// Nothing if the data has no labels, or only their owner could count their classes.
std::optional<HeadOutputs> outputs_for_labels(Experiment& experiment) {
  const Field* labels = experiment.objective.data.find(kLabelField);
  if (labels == nullptr) return std::nullopt;
  const int64_t width = labels->batch_type(1).elements();
  if (width > 1) return HeadOutputs{.count = width, .names = labels->encoding.headings};
  if (takes_label_as_number(experiment)) return HeadOutputs{.count = 1};
  const Names& names = labels->encoding.names;
  if (!names.empty()) return HeadOutputs{.count = std::ssize(names), .names = names};
  if (!labels->is_here()) return std::nullopt;
  double highest = 1;
  bool are_whole = true;
  for (const Source source : kSources) {
    if (const Field* own = experiment.data(source).find(kLabelField))
      own->for_each_value([&](double label, int64_t /*sample*/) {
        highest = std::max(highest, label);
        are_whole &= label == std::floor(label);
      });
  }
  return HeadOutputs{.count = are_whole ? static_cast<int64_t>(std::min(highest, 1e9)) + 1 : 1};
}

/// For each wanted output, its row in the stored classifier. Empty if that is for other classes.
Ints rows_in_stored_head(const HeadOutputs& wanted, const EncoderOutline& stored) {
  if (wanted.count != stored.outputs) return {};
  if (wanted.names.empty() || stored.classes.empty() || wanted.names == stored.classes)
    return ops::count_to(wanted.count);
  Ints rows;
  for (const std::string& name : wanted.names)
    rows.push_back(std::ranges::find(stored.classes, folded(name), folded) - stored.classes.begin());
  return std::ranges::is_permutation(rows, ops::count_to(wanted.count)) ? rows : Ints{};
}

bool is_frozen_beside_others(Experiment& experiment, Setting& model) {
  return is_stated_frozen(model) && experiment.document.at("models").entries().size() > 1;
}

HeadOutputs usual_outputs(Experiment& experiment, Setting& model, const EncoderOutline& outline) {
  const std::optional<HeadOutputs> of_labels = outputs_for_labels(experiment);
  HeadOutputs stored{.count = outline.outputs, .names = outline.classes};
  const bool stored_fits = of_labels && !rows_in_stored_head(*of_labels, outline).empty();

  const bool is_teacher = is_frozen_beside_others(experiment, model);
  // Only a teacher's outputs go on meaning what they did, where the labels are numbers.
  if (stored_fits) return is_teacher && of_labels->names.empty() ? stored : *of_labels;
  const bool are_labels_hidden = !of_labels && experiment.objective.data.find(kLabelField) != nullptr;
  if (are_labels_hidden && !is_teacher && model.find("until") == nullptr)
    throw model
        .fault(Code::key, "the head of '{}' needs the classes, which only the data's owner knows",
               model.key())
        .hint(
            "list them under 'classes' in the data block or, to keep their names from the orchestrator, give "
            "the model their number as 'outputs'");
  if (stored.count > 0 && (is_teacher || !of_labels)) return stored;
  if (of_labels) return *of_labels;
  // Without labels, a student has the classes of its teacher.
  for (const Part& earlier : experiment.objective.parts) {
    const Shape shape = output_type(experiment.objective, earlier).shape;
    if (!is_stated_frozen(experiment.document.at("models").at(earlier.name)) || shape.size() != 2) continue;
    return {.count = shape[1],
            .names = earlier.pretrained ? earlier.pretrained->classes : earlier.other_classes};
  }
  if (is_teacher || model.find("until") != nullptr) return {.count = 2};
  throw model
      .fault(Code::key, "the model '{}' needs 'outputs', since there are no labels here to size its head by",
             model.key())
      .hint(
          "give the number of its classes, or their names. A student takes those of a teacher that is listed "
          "before it");
}

void describe_input(const Experiment& experiment, const Part& part, const Setting& named,
                    const EncoderOutline& outline, EncoderOptions& options) {
  const Field* input = experiment.objective.data.find(kInputField);
  const TensorType type =
      input == nullptr ? TensorType{} : input_types(experiment.objective, part, 1).at("input");
  if (outline.takes_pictures) {
    if (type.shape.size() != 4)
      throw named.fault(Code::data,
                        "this model takes pictures, [batch, channels, height, width], as the field 'input'");
    options.picture = {type.shape[2], type.shape[3]};
    return;
  }
  if (type.shape.size() != 2 || type.dtype == DType::f32 || input->encoding.kind == Encoding::Kind::chat)
    throw named.fault(Code::data, "this model takes sentences")
        .hint("name their column under 'text', as in {csv: reviews.csv, text: review, label: stars}");
  if (!input->encoding.tokenizer) return;
  const ChatFormat format(*input->encoding.tokenizer);
  options.padding_id = format.padding_id();
  options.separator_id = format.tokenizer().separator_id();
}

}  // namespace

void agree_on_picture_size(Experiment& experiment, const std::filesystem::path& folder) {
  for (Setting* block : data_blocks(experiment)) {
    if (!reads_picture_files(*block) || experiment.agreement.is_stored ||
        experiment.agreement.fields.contains(kInputField) ||
        fixed_size(read_picture_steps(*block)[kInputField]))
      continue;
    Setting* model = main_pretrained(experiment);
    if (model == nullptr || model->find("transforms") != nullptr) continue;
    const std::optional<PicturePreparation> pictures =
        preparation_of(experiment, model->at("pretrained"), folder);
    std::list<Setting>& transforms = block->at("transforms").items();
    if (pictures) transforms.splice(transforms.begin(), sizing_transforms(*pictures));
  }
}

void state_picture_transforms(Experiment& experiment, Setting& model, const std::filesystem::path& folder) {
  const Field* input = experiment.objective.data.find(kInputField);
  if (model.find("transforms") != nullptr || input == nullptr || input->values.shape().size() != 4) return;
  const std::optional<PicturePreparation> pictures =
      preparation_of(experiment, model.at("pretrained"), folder);
  if (!pictures) return;
  if (std::ranges::count(experiment.objective.transforms, "normalize", &Transform::name) > 0)
    experiment.warnings.push_back(
        {model.key_where(),
         fmt::format("the model '{}' normalises its pictures as in its own training, and not as the data's "
                     "transforms do. To change that, give it 'transforms'",
                     model.key())});
  Setting transforms = Setting::list();
  const Shape& shape = input->values.shape();
  const Extent wanted = pictures->cropped.value_or(pictures->resized);
  if (shape[2] != wanted.height || shape[3] != wanted.width)
    transforms.children() = sizing_transforms(*pictures);
  // The graph divides pictures by 255, and takes an array of bytes as it is.
  const double white = !input->pictures && input->values.dtype() == DType::u8 ? 255 : 1;
  const auto by_channel = [&](const std::vector<double>& values) {
    Setting list = Setting::list();
    for (const double value : values) list.append(value * white);
    return list;
  };
  transforms.append(Setting::map({{"type", "normalize"},
                                  {"mean", by_channel(pictures->mean)},
                                  {"std", by_channel(pictures->deviation)}}));
  transforms.locate(model.at("pretrained").where());
  model.set("transforms", transforms);
}

PretrainedModel read_encoder(Experiment& experiment, Part& part, Setting& model,
                             const EncoderOutline& outline) {
  PretrainedOrigin& origin = *part.pretrained;
  EncoderOptions options{.kept_blocks = origin.kept_blocks,
                         .seed = Checksum().add(std::to_string(experiment.seed)).add(part.name).value()};
  describe_input(experiment, part, model.at("pretrained"), outline, options);
  if (model.find("outputs") == nullptr)
    model.set("outputs", setting_of(usual_outputs(experiment, model, outline)));
  const HeadOutputs outputs = read_head_outputs(model.at("outputs"));
  options.outputs = outputs.count;
  options.stored_rows = rows_in_stored_head(outputs, outline);
  origin.is_encoder = true;
  origin.classes = outputs.names;
  const Field* labels = experiment.objective.data.find(kLabelField);
  origin.has_several_labels =
      outline.has_several_labels && !options.stored_rows.empty() && is_stated_frozen(model);
  const Names of_data = labels == nullptr ? Names{} : names_of_labels(*labels);
  const bool are_others = !of_data.empty() && !outputs.names.empty() && of_data != outputs.names;
  if (are_others && outputs.count > 1 && !is_frozen_beside_others(experiment, model) &&
      model.find("until") == nullptr)
    throw model.at("outputs")
        .fault(Code::value, "'outputs' are {}, but the labels are {}", quoted_list(outputs.names, 12),
               quoted_list(of_data, 12))
        .hint(
            "leave 'outputs' out. To choose the order of the classes, list them under 'classes' in the data "
            "block");
  if (labels == nullptr || are_others) part.other_classes = outputs.names;
  return open_encoder(origin.folder, options);
}

}  // namespace baton
