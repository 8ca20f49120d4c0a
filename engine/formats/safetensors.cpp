#include "baton/engine/formats/safetensors.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <set>

#include "baton/engine/formats/file_values.h"

namespace baton {
namespace {

using Json = nlohmann::json;
using Kind = StoredType::Kind;

constexpr uint64_t kLongestHeader = 100'000'000;

struct NamedType {
  std::string_view name;
  StoredType type;
};
// The first six are in the order of DType.
constexpr std::array<NamedType, 13> kTypes = {{
    {"F32", {Kind::real, 4}},
    {"I64", {Kind::signed_integer, 8}},
    {"U8", {Kind::unsigned_integer, 1}},
    {"BOOL", {Kind::boolean, 1}},
    {"BF16", {Kind::bfloat, 2}},
    {"F16", {Kind::real, 2}},
    {"F64", {Kind::real, 8}},
    {"I8", {Kind::signed_integer, 1}},
    {"I16", {Kind::signed_integer, 2}},
    {"I32", {Kind::signed_integer, 4}},
    {"U16", {Kind::unsigned_integer, 2}},
    {"U32", {Kind::unsigned_integer, 4}},
    {"U64", {Kind::unsigned_integer, 8}},
}};

struct Entry {
  std::string name;
  StoredType type;
  Shape shape;
  uint64_t begin = 0;
  uint64_t end = 0;
};

Json parse_header(const std::string& text) {
  std::set<std::string> names;
  return Json::parse(text, [&](int depth, Json::parse_event_t event, const Json& value) {
    if (depth > 3) throw error(Code::data, "its header is nested too deeply");
    if (depth == 1 && event == Json::parse_event_t::key && !names.insert(value.get<std::string>()).second) {
      throw error(Code::data, "it names the tensor '{}' twice", value.get<std::string>());
    }
    return true;
  });
}

Ints whole_numbers(const Json& list, const std::string& name) {
  if (!list.is_array() ||
      !std::ranges::all_of(list, [](const Json& item) { return item.is_number_unsigned(); })) {
    throw error(Code::data, "tensor '{}' has a malformed shape or offset", name);
  }
  return list.get<Ints>();
}

Entry read_entry(const std::string& name, const Json& description) {
  const auto type_name = description.at("dtype").get<std::string>();
  const std::span types(kTypes);
  const auto type = std::ranges::find(types, type_name, &NamedType::name);
  if (type == types.end())
    throw error(Code::unsupported, "tensor '{}' has the element type {}", name, type_name);
  Ints offsets = whole_numbers(description.at("data_offsets"), name);
  const Shape shape = whole_numbers(description.at("shape"), name);
  const uint64_t bytes = element_count(shape) * type->type.bytes;
  if (offsets.size() != 2 || offsets[0] < 0 || offsets[1] < offsets[0] ||
      static_cast<uint64_t>(offsets[1] - offsets[0]) != bytes) {
    throw error(Code::data, "tensor '{}' of {} {} needs {} bytes, but its offsets are {}", name, type_name,
                to_string(shape), bytes, to_string(offsets));
  }
  return {name, type->type, shape, static_cast<uint64_t>(offsets[0]), static_cast<uint64_t>(offsets[1])};
}

Safetensors read_content(const std::shared_ptr<FileValues>& values) {
  const InputFile& file = values->file();
  uint64_t length = 0;
  if (file.size() >= sizeof(length)) file.read(0, std::as_writable_bytes(std::span(&length, 1)));
  if (length == 0 || length > kLongestHeader || length > file.size() - sizeof(length)) {
    throw error(Code::data,
                "it is truncated or no safetensors file: it has {} bytes and announces a header of {}",
                file.size(), length)
        .hint("save weights with safetensors.torch.save_file(model.state_dict(), FILE)");
  }
  std::string text(length, '\0');
  file.read(sizeof(length), std::as_writable_bytes(std::span(text)));

  Safetensors content;
  std::vector<Entry> entries;
  const Json header = parse_header(text);
  for (const auto& [name, description] : header.get_ref<const Json::object_t&>()) {
    if (name != "__metadata__") {
      entries.push_back(read_entry(name, description));
    } else if (!description.is_null()) {
      description.get_to(content.metadata);
    }
  }
  std::ranges::sort(entries, {}, [](const Entry& entry) { return std::pair{entry.begin, entry.end}; });
  uint64_t covered = 0;
  for (const Entry& entry : entries) {
    if (entry.begin != covered) {
      throw error(Code::data, "tensor '{}' starts at byte {}, but the one before ends at {}", entry.name,
                  entry.begin, covered);
    }
    covered = entry.end;
  }
  const uint64_t offset = sizeof(length) + length;
  if (covered != file.size() - offset) {
    throw error(Code::data, "it is {}: its tensors need {} bytes, and it holds {}",
                covered > file.size() - offset ? "truncated" : "too long", covered, file.size() - offset);
  }
  for (const Entry& entry : entries)
    content.tensors[entry.name] = refer_to_elements(values, offset + entry.begin, entry.type, entry.shape);
  return content;
}

}  // namespace

Safetensors read_safetensors(const std::filesystem::path& path) {
  Safetensors content = open_safetensors(path);
  content.tensors = loaded(std::move(content.tensors));
  return content;
}

Safetensors open_safetensors(const std::filesystem::path& path) {
  const auto values = std::make_shared<FileValues>(path);
  try {
    return read_content(values);
  } catch (const Json::exception& failure) {
    throw error(Code::data, "{}: its header is malformed: {}", path.string(), failure.what());
  } catch (const Error& failure) {
    throw failure.within(path.string());
  }
}

std::map<std::string, std::filesystem::path> read_shard_index(const std::filesystem::path& path) {
  std::map<std::string, std::string> names;
  try {
    Json::parse(read_text_file(path, kLongestHeader)).at("weight_map").get_to(names);
  } catch (const Json::exception& failure) {
    throw error(Code::data, "{} is no index of safetensors files: {}", path.string(), failure.what());
  }
  std::map<std::string, std::filesystem::path> files;
  for (const auto& [tensor, shard] : names) files[tensor] = path.parent_path() / shard;
  return files;
}

TensorMap open_weights(const std::filesystem::path& path) {
  if (path.extension() != ".json") return open_safetensors(path).tensors;
  std::map<std::filesystem::path, TensorMap> shards;
  TensorMap tensors;
  for (const auto& [name, shard] : read_shard_index(path)) {
    if (!shards.contains(shard)) shards[shard] = open_safetensors(shard).tensors;
    const auto found = shards[shard].find(name);
    if (found == shards[shard].end())
      throw error(Code::data, "{} says that '{}' is in {}, but it is not", path.string(), name,
                  shard.filename().string());
    tensors.insert(*found);
  }
  return tensors;
}

void write_safetensors(const std::filesystem::path& path, const Safetensors& content) {
  Json header = Json::object();
  if (!content.metadata.empty()) header["__metadata__"] = content.metadata;
  std::vector<Tensor> pieces(2);
  uint64_t offset = 0;
  // Widest elements first, so that readers that map the file find each tensor aligned.
  for (const size_t width : {8, 4, 2, 1}) {
    for (const auto& [name, tensor] : content.tensors) {
      if (size_of(tensor.dtype()) != width) continue;
      const uint64_t begin = std::exchange(offset, offset + tensor.type().bytes());
      header[name] = {{"dtype", kTypes.at(static_cast<size_t>(tensor.dtype())).name},
                      {"shape", tensor.shape()},
                      {"data_offsets", {begin, offset}}};
      pieces.push_back(tensor);
    }
  }
  std::string text = header.dump(-1, ' ', false, Json::error_handler_t::replace);
  text.resize((text.size() + 7) / 8 * 8, ' ');
  pieces[0] = Tensor::integers({}, {std::ssize(text)});
  pieces[1] = tensor_of_bytes(text);
  write_tensors(path, pieces);
}

}  // namespace baton
