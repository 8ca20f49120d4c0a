#include "baton/engine/data/pictures/annotations.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <pugixml.hpp>
#include "baton/engine/data/tables/table_file.h"
#include "baton/engine/formats/text_file.h"

namespace baton {
namespace {

using Json = nlohmann::json;

int64_t side(double pixels) { return static_cast<int64_t>(std::clamp(pixels, 0.0, 1e9)); }

CocoFile read_coco(const Json& json) {
  CocoFile file;
  std::map<Json, std::string> names;
  for (const Json& category : json.at("categories"))
    file.classes.push_back(names[category.at("id")] = category.at("name"));
  std::map<Json, size_t> places;
  for (const Json& picture : json.at("images")) {
    if (!places.emplace(picture.at("id"), file.pictures.size()).second)
      throw error(Code::data, "two images have the id {}", picture.at("id").dump());
    file.pictures.push_back(
        {picture.at("file_name"), {side(picture.value("height", 0.0)), side(picture.value("width", 0.0))}});
  }
  size_t count = 0;
  for (const Json& entry : json.at("annotations")) {
    const std::string label = fmt::format("annotation {}", entry.value("id", Json(++count)).dump());
    const Json image = entry.value("image_id", Json());
    const Json category = entry.value("category_id", Json());
    if (!places.contains(image))
      throw error(Code::data, "{} has the image {}, which is not listed", label, image.dump());
    std::string& fault = file.pictures[places[image]].fault;
    const Json box = entry.value("bbox", Json());
    if (!names.contains(category))
      fault = fmt::format("{} has the category {}, which is not listed", label, category.dump());
    if (!box.is_array() || box.size() != 4 ||
        !std::all_of(box.begin(), box.end(), [](const Json& edge) { return edge.is_number(); }))
      fault = label + " has no 'bbox' of four numbers";
    if (!fault.empty()) continue;
    const auto [x, y, width, height] = entry["bbox"].get<std::array<double, 4>>();
    const Json crowd = entry.value("iscrowd", Json(0));
    file.pictures[places[entry["image_id"]]].objects.push_back(
        {names[entry["category_id"]],
         {x, y, x + width, y + height},
         crowd == 1 || crowd == true ? BoxKind::crowd : BoxKind::plain,
         label});
  }
  return file;
}

}  // namespace

Annotation parse_voc(std::string_view xml) {
  const std::string text = to_utf8(std::string(xml));
  const auto line_of = [&](std::ptrdiff_t offset) {
    return std::ranges::count(std::string_view(text).substr(0, offset), '\n') + 1;
  };
  pugi::xml_document document;
  if (const auto result = document.load_buffer(
          text.data(), text.size(), pugi::parse_default | pugi::parse_trim_pcdata, pugi::encoding_utf8);
      !result)
    throw error(Code::data, "line {} is malformed XML: {}", line_of(result.offset), result.description());
  const pugi::xml_node root = document.child("annotation");
  if (!root) throw error(Code::data, "it has no <annotation>");
  const auto stated = [&](const char* name) {
    return side(parse_cell(root.child("size").child_value(name), '.').value_or(0));
  };
  Annotation annotation{root.child_value("filename"), {stated("height"), stated("width")}};
  for (const pugi::xml_node node : root.children("object")) {
    Annotation::Object object{node.child_value("name"),
                              {},
                              node.child("difficult").text().as_bool() ? BoxKind::difficult : BoxKind::plain,
                              fmt::format("the object on line {}", line_of(node.offset_debug()))};
    if (object.name.empty()) throw error(Code::data, "{} has no <name>", object.label);
    size_t edge = 0;
    for (const char* name : {"xmin", "ymin", "xmax", "ymax"}) {
      const std::optional<double> value = parse_cell(node.child("bndbox").child_value(name), '.');
      if (!value) throw error(Code::data, "{} has no number as its <{}>", object.label, name);
      // VOC counts pixels from 1 and includes the last. Some tools count from 0.
      object.edges.at(edge) = edge < 2 && *value >= 1 ? *value - 1 : *value;
      ++edge;
    }
    annotation.objects.push_back(std::move(object));
  }
  return annotation;
}

CocoFile parse_coco(std::string_view json) {
  constexpr int kDeepest = 32;
  try {
    // Outlines are most of such a file, and of no use here.
    return read_coco(Json::parse(json, [](int depth, Json::parse_event_t event, const Json& value) {
      if (depth > kDeepest) throw error(Code::data, "it is nested too deeply");
      return event != Json::parse_event_t::key || value != "segmentation";
    }));
  } catch (const Json::exception& failure) {
    const std::string_view why = failure.what();
    throw error(Code::data, "it is no COCO file: {}", why.substr(why.find(']') + 2));
  }
}

}  // namespace baton
