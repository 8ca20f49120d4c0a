#include "baton/engine/samples/encoding.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include "baton/engine/base/checksum.h"
#include "baton/engine/formats/text_file.h"

namespace baton {
namespace {

using Json = nlohmann::ordered_json;

const Names kKinds = {"array", "picture_files", "table", "text"};

template <typename Enum>
Enum choice_of(const Names& names, const std::string& name) {
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) throw error(Code::unsupported, "it has the unknown preparation '{}'", name);
  return static_cast<Enum>(found - names.begin());
}

Encoding read(const Json& json) {
  Encoding encoding{choice_of<Encoding::Kind>(kKinds, json.at("kind")), json.value("names", Names{})};
  for (const Json& step : json.value("steps", Json::array())) {
    const Extent size{step.at("height"), step.at("width")};
    if (std::min(size.height, size.width) < 1 || std::max(size.height, size.width) > 1 << 14)
      throw error(Code::data, "it has a picture size out of range");
    encoding.steps.push_back({.kind = choice_of<PictureStep::Kind>(picture_step_names(), step.at("type")),
                              .size = size,
                              .scales = step.at("scales"),
                              .fill = step.at("fill").get<std::vector<float>>()});
    if (encoding.steps.back().fill.empty()) throw error(Code::data, "it has a picture step without a fill");
  }
  for (const Json& column : json.value("columns", Json::array()))
    encoding.columns.push_back({column.at("name"), column.value("categories", Names{}),
                                column.value("mean", 0.0), column.value("deviation", 1.0)});
  encoding.id_column = json.value("id", "");
  encoding.decimal = json.value("decimal", "");
  encoding.fills_missing = json.value("fills_missing", true);
  return encoding;
}

}  // namespace

uint64_t Encoding::vocabulary() const {
  Checksum sum;
  for (const std::string& name : names) sum.add(name);
  for (const Column& column : columns) {
    sum.add(folded(column.name));
    for (const std::string& category : column.categories) sum.add(category);
  }
  return sum.value();
}

std::string to_json_text(const Encoding& encoding) {
  Json json = {{"kind", kKinds.at(static_cast<size_t>(encoding.kind))}};
  if (!encoding.names.empty()) json["names"] = encoding.names;
  for (const PictureStep& step : encoding.steps) {
    if (step.kind > PictureStep::Kind::random_crop) continue;
    json["steps"].push_back({{"type", picture_step_names().at(static_cast<size_t>(step.kind))},
                             {"height", step.size.height},
                             {"width", step.size.width},
                             {"scales", step.scales},
                             {"fill", step.fill}});
  }
  for (const Column& column : encoding.columns) {
    json["columns"].push_back(
        column.categories.empty()
            ? Json{{"name", column.name}, {"mean", column.mean}, {"deviation", column.deviation}}
            : Json{{"name", column.name}, {"categories", column.categories}});
  }
  if (!encoding.columns.empty())
    json.update({{"id", encoding.id_column},
                 {"decimal", encoding.decimal},
                 {"fills_missing", encoding.fills_missing}});
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

Encoding parse_encoding(std::string_view json) {
  try {
    return read(Json::parse(json, [](int depth, Json::parse_event_t, const Json&) {
      if (depth > 8) throw error(Code::data, "it is nested too deeply");
      return true;
    }));
  } catch (const Json::exception& failure) {
    throw error(Code::data, "its preparation of the data is malformed: {}", failure.what());
  }
}

}  // namespace baton
