#include "baton/orchestrator/experiment/model_card.h"

#include "baton/engine/formats/shallow_json.h"
#include "baton/engine/losses/meaning.h"
#include "baton/orchestrator/experiment/sections.h"
#include "baton/orchestrator/experiment/sources.h"
#include "baton/orchestrator/experiment/yaml.h"

namespace baton {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kCardVersion = 1;

DType dtype_named(const std::string& name) {
  for (const DType dtype : {DType::f32, DType::i64, DType::u8, DType::boolean}) {
    if (to_string(dtype) == name) return dtype;
  }
  throw error(Code::data, "it has the unknown element type '{}'", name);
}

bool reads_characters(const Setting& document) {
  return std::ranges::any_of(scalars_of(document), [](const auto& entry) {
    return entry.first.ends_with("train.unit") && entry.second->text() == "characters";
  });
}

}  // namespace

std::string task_of(const Experiment& experiment, const Part& part) {
  const Operation* last = part.model.producer_of(part.model.outputs[0]);
  if (last != nullptr && last->type == "Softmax") return "probabilities";
  const Field* labels = experiment.objective.data.find(kLabelField);
  const bool is_classifier = part.pretrained && part.model.layers.back().name == "classifier";
  const auto is_output = [&](const TensorName& tensor) {
    return tensor.name == part.prefix + part.model.outputs[0] && !tensor.is_field;
  };
  for (const Phase& phase : experiment.phases) {
    for (const Loss& loss : phase.objective.losses) {
      const bool teaches =
          is_classifier && std::ranges::any_of(loss.targets, is_output, &Loss::Target::tensor);
      if (!is_output(loss.prediction) && !teaches) continue;
      if (loss.kind == Loss::Kind::multibox) return "boxes";
      if (loss.classes > 0 && loss.items_per_sample == 1) return "classes";
      if (loss.is_binary && (is_classifier || (labels != nullptr && !labels->encoding.headings.empty())))
        return "labels";
    }
  }
  // A loss of the user's own says nothing of its prediction.
  return is_classifier && labels != nullptr && !labels->encoding.names.empty() ? "classes" : "values";
}

void look_for_probabilities(ModelCard& card, const Model& model,
                            const std::map<std::string, TensorType>& inputs) {
  if (card.task != "classes" && card.task != "probabilities") return;
  Builder builder;
  Lowering lowering(builder, model, Mode::evaluation);
  for (const auto& [name, type] : inputs) lowering.bind(name, builder.input(name, type));
  lowering.run();
  const Value output = lowering.value(model.outputs[0]);
  const int64_t classes_axis = std::ranges::max_element(output.shape()) - output.shape().begin();
  // A softmax over each step of a sequence gives no single answer.
  if (output.elements() != output.dim(classes_axis)) {
    card.task = "values";
    return;
  }
  const Meaning meaning = meaning_of(output, classes_axis);
  if (meaning == Meaning::probabilities ||
      (meaning == Meaning::separate_probabilities && output.elements() == 1))
    card.task = "probabilities";
}

Names classes_of(const Experiment& experiment, const std::string& field) {
  if (const Field* labels = experiment.objective.data.find(field)) return labels->encoding.names;
  const auto agreed = experiment.agreement.fields.find(field);
  return agreed == experiment.agreement.fields.end() ? Names{} : agreed->second.names;
}

ModelCard card_of(const Experiment& experiment, const std::filesystem::path& folder) {
  const Part& part = experiment.objective.parts[0];
  Sources sources = read_sources(folder);
  ModelCard card{sources.tasks.try_emplace(part.name, "values").first->second};
  const std::string labels = card.task == "boxes" ? kBoxesField : kLabelField;
  card.classes = part.other_classes.empty() ? classes_of(experiment, labels) : part.other_classes;
  const Field* named = experiment.objective.data.find(labels);
  const bool has_headings = named != nullptr && !named->encoding.headings.empty();
  if (has_headings && card.classes.empty()) card.classes = named->encoding.headings;
  card.has_several_labels = has_headings || card.task == "labels";
  if (card.classes.empty() && part.pretrained && part.model.layers.back().name == "classifier")
    card.classes = part.pretrained->classes;
  for (const auto& [input, field] : part.input_fields) {
    Encoding& encoding = (card.inputs[input] = *experiment.objective.data.find(field)).encoding;
    if (encoding.kind == Encoding::Kind::text && encoding.names.empty() && !encoding.tokenizer)
      encoding.has_own_statistics = reads_characters(experiment.document);
  }
  for (const auto& [name, checksum] : sources.checksums) {
    if (name.starts_with(kCodingSource)) card.private_codings.insert(checksum);
  }
  card.has_private_classes = !card.private_codings.empty() && card.classes.empty() && card.task != "values" &&
                             named != nullptr && named->encoding.kind != Encoding::Kind::array &&
                             named->encoding.kind != Encoding::Kind::text &&
                             (named->values.dtype() == DType::i64 || card.task == "boxes");
  look_for_probabilities(card, part.model, input_types(experiment.objective, part, 1));
  return card;
}

std::optional<ModelCard> find_card(const std::map<std::string, std::string>& metadata) {
  const auto found = metadata.find(kCardKey);
  if (found == metadata.end()) return std::nullopt;
  return parse_card(found->second);
}

Json outline_of(const Field& field) {
  return {{"name", field.name},
          {"type", to_string(field.values.dtype())},
          {"shape", field.values.shape()},
          {"pictures", field.pictures},
          {"encoding", Json::parse(to_json_text(field.encoding))}};
}

Field parse_outline(const Json& json) {
  const TensorType type{dtype_named(json.at("type")), json.at("shape").get<Shape>()};
  // The samples together may have more elements than any one tensor, as ImageNet's do.
  if (type.shape.empty() || type.shape[0] < 1 || element_count(std::span(type.shape).subspan(1)) == 0)
    throw error(Code::data, "it has a field without samples");
  Field field{json.at("name"), Tensor(type, nullptr), json.at("pictures")};
  if (json.contains("encoding")) field.encoding = parse_encoding(json["encoding"].dump());
  if (field.encoding.kind == Encoding::Kind::picture_files && field.pictures && type.shape.size() != 4)
    throw error(Code::data, "it has pictures of {}", to_string(type));
  return field;
}

std::string to_text(const ModelCard& card) {
  Json json = {{"version", kCardVersion}, {"task", card.task}, {"classes", card.classes}};
  if (!card.private_codings.empty())
    json.update({{"private_codings", card.private_codings}, {"private_classes", card.has_private_classes}});
  if (card.has_several_labels) json["several_labels"] = true;
  for (auto [input, field] : card.inputs) {
    field.values = Tensor(field.batch_type(1), nullptr);
    json["inputs"][input] = outline_of(field);
  }
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

ModelCard parse_card(const std::string& text) {
  try {
    const Json json = parse_shallow(text);
    if (json.at("version") != kCardVersion)
      throw error(Code::unsupported, "it has version {}, and this Baton reads version {}",
                  json["version"].dump(), kCardVersion);
    ModelCard card{json.at("task"), json.at("classes").get<Names>()};
    card.private_codings = json.value("private_codings", std::set<std::string>{});
    card.has_several_labels = json.value("several_labels", false);
    card.has_private_classes = json.value("private_classes", false);
    const Json inputs = json.value("inputs", Json::object());
    for (const auto& entry : inputs.items()) card.inputs[entry.key()] = parse_outline(entry.value());
    return card;
  } catch (const Json::exception& failure) {
    throw error(Code::data, "the metadata '{}' is malformed: {}", kCardKey, failure.what());
  } catch (const Error& failure) {
    throw failure.within(fmt::format("the metadata '{}'", kCardKey));
  }
}

}  // namespace baton
