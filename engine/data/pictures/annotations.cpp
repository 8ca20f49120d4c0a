#include "baton/engine/data/pictures/annotations.h"

#include <algorithm>
#include <pugixml.hpp>
#include "baton/engine/data/tables/cells.h"

namespace baton {
namespace {

int64_t side(double pixels) { return static_cast<int64_t>(std::clamp(pixels, 0.0, 1e9)); }

}  // namespace

Annotation parse_voc(std::string_view text) {
  const auto line_of = [&](std::ptrdiff_t offset) {
    return std::ranges::count(text.substr(0, offset), '\n') + 1;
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

}  // namespace baton
