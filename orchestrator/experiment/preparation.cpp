#include "baton/orchestrator/experiment/preparation.h"

#include <algorithm>
#include "baton/engine/data/tables/table_keys.h"
#include "baton/engine/model/inference.h"
#include "baton/engine/onnx/import.h"
#include "baton/orchestrator/experiment/sections.h"
#include "baton/orchestrator/experiment/sources.h"
#include "baton/orchestrator/experiment/trained.h"
#include "baton/protocol/contracts/ownership.h"

namespace baton {
namespace {

/// The field that another is a model's own form of, or else itself.
std::string plain_field(const std::string& name) { return name.substr(0, name.find('@')); }

const Setting& origin_of(Setting& model) { return model.at(model.find("run") != nullptr ? "run" : "onnx"); }

/// Nothing for a new model, or for a file that Baton has not exported.
std::optional<ModelCard> read_card(Setting& model, const std::filesystem::path& folder) {
  if (!model.is_map() || (model.find("run") == nullptr) == (model.find("onnx") == nullptr))
    return std::nullopt;
  try {
    if (Setting* run = model.find("run")) {
      const Setting* chosen = model.find("model");
      const TrainedRun trained{.folder = read_path(*run, folder),
                               .model = chosen == nullptr ? "" : chosen->text(),
                               .needs_final_weights = true};

      return card_of(trained.load_model(), trained.folder);
    }
    return find_card(read_onnx_metadata(read_path(model.at("onnx"), folder)));
  } catch (const Error& failure) {
    throw failure.at(origin_of(model).where());
  }
}

bool names_model(const Setting& setting, const std::string& model) {
  if (setting.is_scalar()) return setting.text() == model;
  return std::ranges::any_of(setting.children(), [&](const Setting& entry) {
    return setting.is_map() ? entry.key() == model : names_model(entry, model);
  });
}

bool has_own_head(Setting& model) {
  return std::ranges::none_of(Names{"layers", "until", "output"},
                              [&](const std::string& key) { return model.find(key) != nullptr; });
}

/// Whether a loss term reads the output that the model was trained to give. If none does, as with a teacher
/// of features or under a new head, its classes do not matter.
bool are_classes_read(Experiment& experiment, Setting& model) {
  if (!has_own_head(model)) return false;
  const bool is_teacher = is_stated_frozen(model);
  const auto is_read_by = [&](Setting& term) {
    const auto is_named = [&](const char* key, bool by_default) {
      const Setting* stated = term.is_map() ? term.find(key) : nullptr;
      return stated == nullptr ? by_default : names_model(*stated, model.key());
    };
    const std::string type = term.is_map() ? term.at("type").text() : term.text();
    const bool compares_logits = type == "kd" || type == "dkd" || type == "dist";
    return is_named("prediction", !is_teacher) || is_named("target", is_teacher && compares_logits);
  };
  std::vector<Setting*> places = {&experiment.document};
  if (Setting* phases = experiment.document.find("phases")) {
    for (Setting& phase : phases->items()) places.push_back(&phase);
  }
  bool are_any_stated = false;
  for (Setting* place : places) {
    Setting* losses = place->find("losses");
    are_any_stated |= losses != nullptr;
    if (losses != nullptr && std::ranges::any_of(losses->items(), is_read_by)) return true;
  }
  return !are_any_stated && !is_teacher;
}

/// Not so if the names are those of several columns of labels.
bool names_classes(const ModelCard& card) { return !card.classes.empty() && !card.has_several_labels; }

const char* classes_field(const ModelCard& card) { return card.task == "boxes" ? kBoxesField : kLabelField; }

/// Null if no block has the field.
Setting* block_with(Experiment& experiment, const std::string& field) {
  for (Setting* block : data_blocks(experiment)) {
    if (std::ranges::count(fields_of_block(*block), field) > 0) return block;
  }
  return nullptr;
}

/// The field that will feed a model's input, which `then` fed in its training.
std::string field_to_feed(Experiment& experiment, Setting& model, const std::string& input,
                          const Field& then) {
  if (model.find("run") != nullptr) return plain_field(then.name);
  Setting* stated = model.find("inputs");
  if (stated != nullptr && stated->find(input) != nullptr) return stated->at(input).text();
  return block_with(experiment, input) != nullptr ? input : kInputField;
}

void agree_on_input(Experiment& experiment, const std::string& model, const std::string& field,
                    const Encoding& then) {
  Preparation& agreed = experiment.agreement.fields;
  Setting* block = block_with(experiment, field);
  if (block == nullptr) return;
  Setting& source = block->at("train");
  if (then.codes_table() && source.find("csv") != nullptr) {
    const bool is_free = !agreed.contains(field) && !states_other_coding(source, then);
    if (is_free) agreed[field] = then;
    if (!agreed.contains(field) || !agreed.at(field).codes_like(then))
      agreed[field_of_model(field, model)] = then;
  }
  if (then.kind == Encoding::Kind::text && !then.has_own_statistics && source.find("text") != nullptr)
    agreed.try_emplace(field, then);
  if (then.tokenizer && (source.find("chat") != nullptr || then.kind == Encoding::Kind::sentences))
    agreed.try_emplace(field, then);
  if (then.kind == Encoding::Kind::chat && source.find("text") != nullptr)
    agreed.try_emplace(field, Encoding{.kind = Encoding::Kind::text, .tokenizer = then.tokenizer});
  if (!then.steps.empty())
    agreed.try_emplace(field, Encoding{.kind = then.kind, .steps = then.steps, .is_deep = then.is_deep});
}

Transform turn_channels(const std::string& field, const Ints& turn) {
  return {"channels", field, {{"Transpose", {}, {{"perm", turn}}}}};
}

/// Fits one imported model to the data.
class ModelFitter {
 public:
  ModelFitter(Experiment& experiment, Part& part, Setting& setting, const ModelCard& card)
      : experiment_(experiment),
        data_(experiment.objective.data),
        part_(part),
        setting_(setting),
        card_(card) {}

  void fit_input(const std::string& input, const Field& then);
  void fit_classes();

 private:
  void warn(const std::string& message) const {
    experiment_.warnings.push_back(
        {origin_of(setting_).where(), fmt::format("the model '{}' {}", part_.name, message)});
  }
  Error refusal(const std::string& message) const {
    return origin_of(setting_).fault(Code::data, "the model '{}' {}", part_.name, message);
  }
  bool has_same_training_data() const;
  void check_unknown_coding(const std::string& what, bool is_waived, const std::string& remedy) const;
  void fit_table(const Field& then, const Field& now) const;
  void fit_pixels(const Field& then, const Field& now);
  bool fit_axes(const Field& then, const Field& now);
  void compare_views(const Field& then, const Field& now) const;
  void reorder_output(const Ints& order);
  void reorder_classifier(const Ints& order);

  Experiment& experiment_;
  const Dataset& data_;
  Part& part_;
  Setting& setting_;
  const ModelCard& card_;
};

bool ModelFitter::has_same_training_data() const {
  std::set<std::string> now;
  for (const OwnedBlock& owned : experiment_.owned) now.insert(checksum_text(owned.coding));
  if (now.empty()) now.insert(checksum_text(coding_of(describe_block({data_}, {}))));
  return !card_.private_codings.empty() && std::ranges::includes(now, card_.private_codings);
}

/// The model was trained on an owner's data, and that owner has kept `what` to itself.
void ModelFitter::check_unknown_coding(const std::string& what, bool is_waived,
                                       const std::string& remedy) const {
  if (experiment_.agreement.is_stored || has_same_training_data()) return;
  const std::string cause = fmt::format("was trained with {} that stayed with the data's owner", what);
  // An export of release 0.1 does not say enough to tell whether the data is the same.
  if (is_waived || card_.private_codings.empty()) {
    warn(cause + ". It gets this data's own, which is right only if they are much the same");
    return;
  }
  throw refusal(cause + ", and this data would give others").hint(remedy);
}

void ModelFitter::fit_table(const Field& then, const Field& now) const {
  const bool was_table = then.encoding.kind == Encoding::Kind::table;
  const bool is_table = now.encoding.kind == Encoding::Kind::table;
  Setting* block = block_with(experiment_, plain_field(now.name));
  const std::optional<Standardizing> rule = is_table ? read_standardizing(block->at("train")) : std::nullopt;
  if (was_table && !is_table)
    warn(fmt::format(
        "was trained on a table, and takes '{}' as if that were standardised and one-hot encoded alike",
        now.name));
  if (!was_table && is_table && !rule)
    warn(
        "was trained on an array, but this table's numbers are standardised. 'standardize: none' in the "
        "source "
        "leaves them as they are");
  if (was_table && is_table && !then.encoding.codes_table())
    check_unknown_coding(
        "columns and statistics", rule.value_or(Standardizing::pooled) != Standardizing::pooled,
        "train it with 'standardize: pooled' in its source, so that it carries them. Or state them "
        "here under 'standardize', or accept this data's with 'standardize: own'");
}

// The graph divides pictures by 255, and takes an array of bytes as it is.
void ModelFitter::fit_pixels(const Field& then, const Field& now) {
  if (then.pictures == now.pictures) return;
  const Field& plain = then.pictures ? now : then;
  if (plain.values.dtype() != DType::u8) {
    warn(then.pictures
             ? fmt::format("was trained on pixels from 0 to 1, and takes the numbers of '{}' as such",
                           now.name)
             : "was trained on an array of numbers, and now gets pixels from 0 to 1");
    return;
  }
  Transform scaling{"pixels", now.name, {{then.pictures ? "Div" : "Mul", {Tensor::floats({}, {255})}}}};
  if (now.pictures && !now.encoding.is_deep) scaling.steps.push_back({"Round"});
  part_.transforms.insert(part_.transforms.begin(), scaling);
}

/// Returns whether the channels were at the other end in the model's training.
bool ModelFitter::fit_axes(const Field& then, const Field& now) {
  const Ints turn = channel_turn({.shape = then.values.shape()}, now.values.shape());
  if (!turn.empty()) part_.transforms.insert(part_.transforms.begin(), turn_channels(now.name, turn));
  return !turn.empty();
}

void ModelFitter::compare_views(const Field& then, const Field& now) const {
  const Shape& before = then.values.shape();
  const Shape& shape = now.values.shape();
  const auto resizes = [](const Transform& transform) {
    return transform.name == "resize" && !transform.steps.empty();
  };
  if (before.size() != 4 || shape.size() != 4 || std::ranges::any_of(part_.transforms, resizes)) return;
  bool differs = before[2] != shape[2] || before[3] != shape[3];
  if (fixed_size(then.encoding.steps) && fixed_size(now.encoding.steps)) {
    const Extent photo{480, 640};
    differs |= choose_view(then.encoding.steps, photo).shown != choose_view(now.encoding.steps, photo).shown;
  }
  if (differs)
    warn(fmt::format(
        "was trained on pictures of {} x {}, and the data's 'transforms' size or crop them otherwise, to {} "
        "x {}. Without any, pictures are prepared as in its training",
        before[3], before[2], shape[3], shape[2]));
}

void ModelFitter::fit_input(const std::string& input, const Field& then) {
  std::string& field = part_.input_fields.at(input);
  const std::string own = field_of_model(plain_field(field), setting_.key());
  field = data_.find(own) != nullptr ? own : plain_field(field);
  if (data_.find(field) == nullptr)
    throw refusal(fmt::format("reads the field '{}', which this data lacks", field));
  for (Transform& transform : part_.transforms) {
    if (plain_field(transform.field) == plain_field(field)) transform.field = field;
  }
  const Field& now = *data_.find(field);
  fit_table(then, now);
  fit_pixels(then, now);
  if (!fit_axes(then, now)) compare_views(then, now);
  if (then.encoding.kind == Encoding::Kind::text && then.encoding.has_own_statistics)
    check_unknown_coding(
        "characters", !stated_classes(*data_blocks(experiment_)[0]).empty(),
        "write 'unit: characters', and list those of its training text, sorted, as 'classes'");
  const bool are_characters = then.encoding.kind == Encoding::Kind::text && !then.encoding.names.empty();
  if (are_characters && now.encoding.kind == Encoding::Kind::text &&
      now.encoding.names != then.encoding.names)
    throw refusal("numbers its characters otherwise than the data, or than another model here")
        .hint("train all the models with one list of characters as 'classes'");
}

// An encoder's own weights are put in order, so that it is still a model of transformers.
void ModelFitter::reorder_classifier(const Ints& order) {
  const std::string bias = part_.model.operations.back().inputs.at(1);
  for (const std::string& name : {bias, bias.substr(0, bias.rfind('.')) + ".weight"}) {
    Tensor& value = part_.model.weights.at(name).value;
    value = Field{.values = value.clone()}.gather(order);
  }
  Names& classes = part_.pretrained->classes;
  classes.clear();
  for (const int64_t place : order) classes.push_back(card_.classes[place]);
}

void ModelFitter::reorder_output(const Ints& order) {
  const Shape shape = output_type(experiment_.objective, part_).shape;
  const int64_t axis = shape.back() == std::ssize(order) || shape.size() < 4 ? std::ssize(shape) - 1 : 1;
  if (card_.task == "boxes" || shape[axis] < std::ssize(order))
    throw refusal(fmt::format("has its classes in the order {}, and its output cannot be put in another",
                              quoted_list(card_.classes, 12)))
        .hint("leave 'classes' out, or list them in that order");
  if (part_.pretrained && part_.model.layers.back().name == "classifier" && shape[axis] == std::ssize(order))
    return reorder_classifier(order);
  // Any further outputs stay where they are.
  Ints indices = order;
  while (std::ssize(indices) < shape[axis]) indices.push_back(std::ssize(indices));
  Model& model = part_.model;
  const std::string reordered = model.outputs[0] + "/reordered";
  const std::string places =
      model.add_constant(reordered + "/order", Tensor::integers({shape[axis]}, indices));
  model.operations.push_back({.type = "Gather",
                              .inputs = {model.outputs[0], places},
                              .outputs = {reordered},
                              .attributes = {{"axis", axis}},
                              .label = "the reordering of the classes",
                              .where = origin_of(setting_).where()});
  model.outputs[0] = model.layers.back().output = reordered;
  model.layers.back().end = static_cast<int>(model.operations.size());
}

void ModelFitter::fit_classes() {
  if (!has_own_head(setting_)) return;
  const bool are_read = are_classes_read(experiment_, setting_);
  if (card_.has_private_classes && are_read)
    check_unknown_coding(
        "names of classes", !stated_classes(*data_blocks(experiment_)[0]).empty(),
        "list its classes under 'classes' in the data block, in their order then, which was sorted");
  if (part_.pretrained) part_.pretrained->has_several_labels = card_.has_several_labels;
  const Field* labels = data_.find(kLabelField);
  const bool are_columns = card_.has_several_labels && labels != nullptr;
  const Names now = are_columns ? labels->encoding.headings : classes_of(experiment_, classes_field(card_));
  if (card_.classes.empty() || now == card_.classes) return;
  if (are_columns && are_read && now.empty() && labels->encoding.kind == Encoding::Kind::table)
    throw refusal(fmt::format("gives the labels {}, but this data has one", quoted_list(card_.classes, 12)))
        .hint("give it a new head under 'layers', or list those columns under 'label'");
  const ClassIndex index(card_.classes);
  Ints order;
  for (const std::string& name : now) {
    if (const std::optional<int64_t> place = index.find(name)) order.push_back(*place);
  }
  if (order.size() == now.size() && order.size() == card_.classes.size()) {
    if (!std::ranges::is_sorted(order)) reorder_output(order);
    return;
  }
  part_.other_classes = card_.classes;
  if (are_read && !now.empty())
    throw refusal(fmt::format("has the classes {}, but those here are {}", quoted_list(card_.classes, 12),
                              quoted_list(now, 12)))
        .hint(
            "to learn other classes, give it a new head under 'layers', as in [{type: dense, units: N, from: "
            "LAYER}]");
}

}  // namespace

void agree_with_models(Experiment& experiment, const std::filesystem::path& folder) {
  for (Setting& model : experiment.document.at("models").entries()) {
    const std::optional<ModelCard> card = read_card(model, folder);
    if (!card) continue;
    for (const auto& [input, then] : card->inputs)
      agree_on_input(experiment, model.key(), field_to_feed(experiment, model, input, then), then.encoding);
    if (names_classes(*card) && are_classes_read(experiment, model))
      experiment.agreement.fields.try_emplace(classes_field(*card), Encoding{.names = card->classes});
  }
}

void fit_to_data(Experiment& experiment, Part& part, Setting& setting, const ModelCard& card) {
  ModelFitter fitter(experiment, part, setting, card);
  for (const auto& [input, then] : card.inputs) {
    if (part.input_fields.contains(input)) fitter.fit_input(input, then);
  }
  fitter.fit_classes();
}

void fit_channels(const Objective& objective, Part& part) {
  for (const auto& [input, type] : input_types(objective, part, 1)) {
    const auto declared = part.model.declared.find(input);
    const Ints turn =
        declared == part.model.declared.end() ? Ints{} : channel_turn(declared->second, type.shape);
    if (!turn.empty()) part.transforms.push_back(turn_channels(part.input_fields.at(input), turn));
  }
}

}  // namespace baton
