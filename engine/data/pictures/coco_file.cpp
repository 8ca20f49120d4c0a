// COCO's JSON, read as a stream. Most of such a file is outlines, which are of no use here and are never
// held.
#include <rapidjson/error/en.h>
#include <rapidjson/filereadstream.h>
#include <rapidjson/reader.h>
#include <unistd.h>
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <unordered_map>
#include "baton/engine/data/pictures/annotations.h"
#include "baton/engine/data/tables/cells.h"
#include "baton/engine/formats/file.h"

namespace baton {
namespace {

/// The keys of one entry of `images`, `annotations` or `categories` that matter, with their values as text.
struct CocoEntry {
  std::optional<std::string> id;
  std::optional<std::string> name;
  std::optional<std::string> file_name;
  std::optional<std::string> width;
  std::optional<std::string> height;
  std::optional<std::string> image_id;
  std::optional<std::string> category_id;
  std::optional<std::string> iscrowd;
  Names bbox;

  /// Null for a key that does not matter.
  std::optional<std::string>* value_of(std::string_view key) {
    if (key == "id") return &id;
    if (key == "image_id") return &image_id;
    if (key == "category_id") return &category_id;
    if (key == "iscrowd") return &iscrowd;
    if (key == "name") return &name;
    if (key == "file_name") return &file_name;
    if (key == "width") return &width;
    return key == "height" ? &height : nullptr;
  }
};

/// Some tools write the id 7 as 7.0.
std::string id_key(std::string id) {
  if (id.ends_with(".0")) id.resize(id.size() - 2);
  return id;
}

/// Puts the entries together. The three lists may come in any order.
class CocoAssembly {
 public:
  void add(const std::string& list, int64_t number, const CocoEntry& entry) {
    const auto need = [&](const std::optional<std::string>& value, const char* key) {
      if (!value) throw error(Code::data, "entry {} of '{}' has no '{}'", number, list, key);
      return *value;
    };
    if (list == "categories") {
      file_.classes.push_back(names_[id_key(need(entry.id, "id"))] = need(entry.name, "name"));
    } else if (list == "images") {
      if (!places_.emplace(id_key(need(entry.id, "id")), file_.pictures.size()).second)
        throw error(Code::data, "two images have the id {}", *entry.id);
      const auto side = [&](const std::optional<std::string>& value, const char* key) {
        const std::optional<double> pixels = parse_cell(value.value_or("0"), '.');
        if (!pixels) throw error(Code::data, "entry {} of '{}' has no number as its '{}'", number, list, key);
        return static_cast<int64_t>(std::clamp(*pixels, 0.0, 1e9));
      };
      file_.pictures.push_back(
          {need(entry.file_name, "file_name"), {side(entry.height, "height"), side(entry.width, "width")}});
    } else {
      Annotation::Object object{.name = id_key(need(entry.category_id, "category_id")),
                                .edges = edges_of(entry.bbox),
                                .label = "annotation " + entry.id.value_or(std::to_string(number))};
      if (entry.iscrowd == "1" || entry.iscrowd == "1.0" || entry.iscrowd == "true")
        object.kind = BoxKind::crowd;
      objects_.emplace_back(id_key(need(entry.image_id, "image_id")), std::move(object));
    }
  }

  CocoFile finish() {
    for (auto& [image, object] : objects_) {
      const auto place = places_.find(image);
      if (place == places_.end())
        throw error(Code::data, "{} has the image {}, which is not listed", object.label, image);
      Annotation& picture = file_.pictures[place->second];
      const auto name = names_.find(object.name);
      if (std::isnan(object.edges[0])) {
        picture.fault = object.label + " has no 'bbox' of four numbers";
      } else if (name == names_.end()) {
        picture.fault = fmt::format("{} has the category {}, which is not listed", object.label, object.name);
      } else {
        object.name = name->second;
        picture.objects.push_back(std::move(object));
      }
    }
    return std::move(file_);
  }

 private:
  /// The first is NaN unless there are four numbers.
  static std::array<double, 4> edges_of(const Names& box) {
    std::array<double, 4> values{};
    for (size_t index = 0; index < values.size(); ++index) {
      const std::optional<double> value = box.size() == 4 ? parse_cell(box[index], '.') : std::nullopt;
      if (!value) return {NAN};
      values.at(index) = *value;
    }
    return {values[0], values[1], values[0] + values[2], values[1] + values[3]};
  }

  CocoFile file_;
  std::unordered_map<std::string, std::string> names_;
  std::unordered_map<std::string, size_t> places_;
  /// Each with its image's id, and its category's id as its name.
  std::deque<std::pair<std::string, Annotation::Object>> objects_;
};

/// Follows the parser down to the entries: the file is at depth 1, a list at 2, an entry at 3 and a box at 4.
// NOLINTBEGIN(readability-identifier-naming,bugprone-derived-method-shadowing-base-method)
// The parser calls these names, on the class that it is given.
class CocoHandler : public rapidjson::BaseReaderHandler<rapidjson::UTF8<>, CocoHandler> {
 public:
  bool StartObject() {
    if (enter() == kEntryDepth) entry_ = {};
    return true;
  }
  bool EndObject(rapidjson::SizeType /*members*/) {
    if (depth_-- == kEntryDepth && !list_.empty()) assembly_.add(list_, ++entries_, entry_);
    return true;
  }
  bool StartArray() { return enter() > 0; }
  bool EndArray(rapidjson::SizeType /*items*/) { return --depth_ >= 0; }
  bool Key(const char* text, rapidjson::SizeType size, bool /*copy*/) {
    const std::string_view key(text, size);
    if (depth_ == kEntryDepth) key_ = key;
    if (depth_ != 1) return true;
    list_ = std::erase(unseen_, key) > 0 ? key : "";
    entries_ = 0;
    return true;
  }
  /// Numbers come here too, as they are written.
  bool String(const char* text, rapidjson::SizeType size, bool /*copy*/) {
    constexpr size_t kMostEdges = 5;
    if (depth_ == kEntryDepth + 1 && key_ == "bbox" && entry_.bbox.size() < kMostEdges)
      entry_.bbox.emplace_back(text, size);
    if (depth_ != kEntryDepth) return true;
    if (std::optional<std::string>* value = entry_.value_of(key_)) value->emplace(text, size);
    return true;
  }
  bool Bool(bool value) { return value ? String("true", 4, true) : String("false", 5, true); }

  CocoFile finish() {
    if (!unseen_.empty()) throw error(Code::data, "it is no COCO file: it has no {}", quoted_list(unseen_));
    return assembly_.finish();
  }

 private:
  static constexpr int kEntryDepth = 3;

  int enter() {
    constexpr int kDeepest = 32;
    if (++depth_ > kDeepest) throw error(Code::data, "it is nested too deeply");
    return depth_;
  }

  int depth_ = 0;
  Names unseen_ = {"images", "annotations", "categories"};
  /// Empty under any other key of the file.
  std::string list_;
  int64_t entries_ = 0;
  std::string key_;
  CocoEntry entry_;
  CocoAssembly assembly_;
};
// NOLINTEND(readability-identifier-naming,bugprone-derived-method-shadowing-base-method)

}  // namespace

CocoFile read_coco_file(const std::filesystem::path& path) {
  const InputFile file(path);
  const std::unique_ptr<FILE, int (*)(FILE*)> handle(fdopen(dup(file.descriptor()), "rb"), std::fclose);
  if (!handle) throw error(Code::file, "cannot read {}", path.string());
  std::vector<char> buffer(size_t{1} << 16U);
  rapidjson::FileReadStream stream(handle.get(), buffer.data(), buffer.size());
  for (const char mark : std::string_view("\xEF\xBB\xBF")) {
    if (stream.Peek() == mark) stream.Take();
  }
  try {
    // Python writes NaN for a missing area.
    constexpr unsigned kFlags = rapidjson::kParseNumbersAsStringsFlag | rapidjson::kParseNanAndInfFlag |
                                rapidjson::kParseValidateEncodingFlag;
    CocoHandler handler;
    if (const rapidjson::ParseResult result = rapidjson::Reader().Parse<kFlags>(stream, handler);
        result.IsError())
      throw error(Code::data, "it is no COCO file: at byte {}: {}", result.Offset(),
                  rapidjson::GetParseError_En(result.Code()))
          .hint("it must be JSON, in UTF-8");
    return handler.finish();
  } catch (const Error& failure) {
    throw failure.within(path.string());
  }
}

}  // namespace baton
