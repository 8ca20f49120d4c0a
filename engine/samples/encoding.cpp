#include "baton/engine/samples/encoding.h"

#include <algorithm>
#include "baton/engine/base/checksum.h"
#include "baton/engine/formats/shallow_json.h"

namespace baton {
namespace {

using Json = nlohmann::ordered_json;

const Names kKinds = {"array", "picture_files", "table", "text", "chat", "sentences"};
const Names kHeaders = {"sought", "present", "absent"};

template <typename Enum>
Enum choice_of(const Names& names, const std::string& name) {
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) throw error(Code::unsupported, "it has the unknown preparation '{}'", name);
  return static_cast<Enum>(found - names.begin());
}

PictureStep read_stored_step(const Json& json) {
  const Extent size{json.at("height"), json.at("width")};
  if (std::min(size.height, size.width) < 1 || std::max(size.height, size.width) > 1 << 14)
    throw error(Code::data, "it has a picture size out of range");
  PictureStep step{.kind = choice_of<PictureStep::Kind>(picture_step_names(), json.at("type")),
                   .size = size,
                   .scales = json.at("scales"),
                   .fill = json.at("fill").get<std::vector<float>>()};
  if (step.fill.empty()) throw error(Code::data, "it has a picture step without a fill");
  // A random crop is stored as it acts in evaluation, where it takes the centre.
  if (step.kind == PictureStep::Kind::random_crop) step.kind = PictureStep::Kind::center_crop;
  return step;
}

Column read_stored_column(const Json& json) {
  Column column{.name = json.at("name"),
                .categories = json.value("categories", Names{}),
                .mean = json.value("mean", 0.0),
                .deviation = json.value("deviation", 1.0),
                .count = json.value("count", 0.0),
                .squares = json.value("squares", 0.0)};
  if (column.deviation <= 0 || column.count < 0 || column.squares < 0)
    throw error(Code::data, "it has impossible statistics for the column '{}'", column.name);
  return column;
}

TableFormat read_stored_format(const Json& json) {
  TableFormat format{.encoding = json.value("encoding", ""),
                     .header = choice_of<TableFormat::Header>(kHeaders, json.value("header", kHeaders[0])),
                     .names = json.value("names", Names{}),
                     .missing_marks = json.value("missing_marks", Names{}),
                     .units = json.value("units", std::map<std::string, std::string>{})};
  if (const std::string separator = json.value("separator", ""); !separator.empty())
    format.separator = separator[0];
  return format;
}

Encoding read(const Json& json) {
  Encoding encoding{.kind = choice_of<Encoding::Kind>(kKinds, json.at("kind")),
                    .names = json.value("names", Names{}),
                    .id_column = json.value("id", ""),
                    .decimal = json.value("decimal", ""),
                    .fills_missing = json.value("fills_missing", true),
                    .format = read_stored_format(json.value("format", Json::object())),
                    .has_own_statistics = json.value("own_statistics", false),
                    .is_deep = json.value("deep", false),
                    .turns_channels = json.value("channels_last", false),
                    .headings = json.value("headings", Names{})};
  if (json.contains("padding")) encoding.padding_id = json["padding"].get<int64_t>();
  if (json.contains("tokenizer")) encoding.tokenizer = std::make_shared<const std::string>(json["tokenizer"]);
  for (const Json& step : json.value("steps", Json::array()))
    encoding.steps.push_back(read_stored_step(step));
  for (const Json& column : json.value("columns", Json::array()))
    encoding.columns.push_back(read_stored_column(column));
  return encoding;
}

Json json_of(const Column& column, bool has_statistics) {
  Json json = {{"name", column.name}};
  if (!column.categories.empty()) {
    json["categories"] = column.categories;
  } else if (has_statistics) {
    json.update({{"mean", column.mean}, {"deviation", column.deviation}});
  }
  if (column.count > 0) json.update({{"count", column.count}, {"squares", column.squares}});
  return json;
}

Json json_of(const TableFormat& format) {
  return {{"encoding", format.encoding},
          {"separator", format.separator ? std::string(1, *format.separator) : ""},
          {"header", kHeaders.at(static_cast<size_t>(format.header))},
          {"names", format.names},
          {"missing_marks", format.missing_marks},
          {"units", format.units}};
}

Json json_of(const Encoding& encoding) {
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
  for (const Column& column : encoding.columns)
    json["columns"].push_back(json_of(column, !encoding.has_own_statistics));
  if (!encoding.columns.empty() || encoding.kind == Encoding::Kind::sentences)
    json.update({{"id", encoding.id_column},
                 {"decimal", encoding.decimal},
                 {"fills_missing", encoding.fills_missing}});
  if (encoding.format != TableFormat{}) json["format"] = json_of(encoding.format);
  if (encoding.has_own_statistics) json["own_statistics"] = true;
  if (encoding.is_deep) json["deep"] = true;
  if (encoding.turns_channels) json["channels_last"] = true;
  if (!encoding.headings.empty()) json["headings"] = encoding.headings;
  if (encoding.padding_id) json["padding"] = *encoding.padding_id;
  if (encoding.tokenizer) json["tokenizer"] = *encoding.tokenizer;
  return json;
}

std::string dumped(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

template <typename Read>
auto parse_stored(std::string_view text, Read read_json) {
  try {
    return read_json(parse_shallow(text));
  } catch (const Json::exception& failure) {
    throw error(Code::data, "its preparation of the data is malformed: {}", failure.what());
  }
}

}  // namespace

uint64_t Encoding::vocabulary() const {
  Checksum sum;
  for (const std::string& name : names) sum.add(name);
  for (const Column& column : columns) {
    sum.add(column.lowered_name);
    for (const std::string& category : column.categories) sum.add(category);
  }
  return sum.value();
}

bool Encoding::codes_like(const Encoding& other) const {
  return names == other.names && std::ranges::equal(columns, other.columns, &Column::codes_like);
}

int64_t input_width(const Encoding& encoding) {
  int64_t width = 0;
  for (const Column& column : encoding.columns) width += std::max<int64_t>(1, std::ssize(column.categories));
  return width;
}

std::string to_json_text(const Encoding& encoding) { return dumped(json_of(encoding)); }

Encoding parse_encoding(std::string_view json) { return parse_stored(json, read); }

std::string to_json_text(const Preparation& preparation) {
  Json json;
  for (const auto& [field, encoding] : preparation) json[field] = json_of(encoding);
  return preparation.empty() ? "" : dumped(json);
}

Preparation parse_preparation(std::string_view json) {
  if (json.empty()) return {};
  return parse_stored(json, [](const Json& fields) {
    Preparation preparation;
    for (const auto& entry : fields.items()) preparation[entry.key()] = read(entry.value());
    return preparation;
  });
}

}  // namespace baton
