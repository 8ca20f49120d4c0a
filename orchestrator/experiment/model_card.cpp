#include "baton/orchestrator/experiment/model_card.h"

#include <nlohmann/json.hpp>
#include "baton/orchestrator/experiment/sources.h"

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

}  // namespace

std::string task_of(const Experiment& experiment, const Part& part) {
  const Operation* last = part.model.producer_of(part.model.outputs[0]);
  if (last != nullptr && last->type == "Softmax") return "probabilities";
  for (const Phase& phase : experiment.phases) {
    for (const Loss& loss : phase.objective.losses) {
      if (loss.prediction.name != part.prefix + part.model.outputs[0] || loss.prediction.is_field) continue;
      if (loss.kind == Loss::Kind::multibox) return "boxes";
      if (loss.classes > 0 && loss.items_per_sample == 1) return "classes";
    }
  }
  return "values";
}

ModelCard card_of(const Experiment& experiment, const std::filesystem::path& folder) {
  const Part& part = experiment.objective.parts[0];
  ModelCard card{read_sources(folder).tasks.try_emplace(part.name, "values").first->second};
  if (const Field* labels = experiment.objective.data.find(card.task == "boxes" ? kBoxesField : kLabelField))
    card.classes = labels->encoding.names;
  for (const auto& [input, field] : part.input_fields)
    card.inputs[input] = *experiment.objective.data.find(field);
  return card;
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
  if (type.shape.empty() || type.elements() == 0) throw error(Code::data, "it has a field without samples");
  Field field{json.at("name"), Tensor(type, nullptr), json.at("pictures")};
  if (json.contains("encoding")) field.encoding = parse_encoding(json["encoding"].dump());
  if (field.encoding.kind == Encoding::Kind::picture_files && field.pictures && type.shape.size() != 4)
    throw error(Code::data, "it has pictures of {}", to_string(type));
  return field;
}

Json parse_shallow(const std::string& text) {
  return Json::parse(text, [](int depth, Json::parse_event_t, const Json&) {
    if (depth > 12) throw error(Code::data, "it is nested too deeply");
    return true;
  });
}

std::string to_text(const ModelCard& card) {
  Json json = {{"version", kCardVersion}, {"task", card.task}, {"classes", card.classes}};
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
