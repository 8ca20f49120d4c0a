#include "baton/orchestrator/experiment/sources.h"

#include <nlohmann/json.hpp>
#include "baton/engine/base/checksum.h"
#include "baton/engine/formats/file.h"

namespace baton {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kSourcesVersion = 1;
constexpr const char* kFileName = "sources.json";

std::string file_checksum(const std::filesystem::path& path) {
  const InputFile file(path);
  std::vector<std::byte> block(1 << 20);
  Checksum sum;
  for (uint64_t offset = 0; offset < file.size(); offset += block.size()) {
    const auto part = std::span(block).first(std::min<uint64_t>(block.size(), file.size() - offset));
    file.read(offset, part);
    sum.add(part);
  }
  return sum.text();
}

DType dtype_named(const std::string& name) {
  for (const DType dtype : {DType::f32, DType::i64, DType::u8, DType::boolean}) {
    if (to_string(dtype) == name) return dtype;
  }
  throw error(Code::data, "it has the unknown element type '{}'", name);
}

Sources parse(const Json& json) {
  if (json.at("version") != kSourcesVersion) {
    throw error(Code::unsupported, "it has format version {}, and this Baton reads version {}",
                json["version"].dump(), kSourcesVersion);
  }
  Sources sources;
  for (const Json& field : json.at("fields")) {
    const TensorType type{dtype_named(field.at("type")), field.at("shape").get<Shape>()};
    if (type.shape.empty() || type.elements() == 0) throw error(Code::data, "it has a field without samples");
    sources.data.fields.push_back({field.at("name"), Tensor(type, nullptr), field.at("pictures")});
  }
  if (sources.data.fields.empty()) throw error(Code::data, "it has no field");
  json.at("checksums").get_to(sources.checksums);
  json.at("students").get_to(sources.students);
  return sources;
}

}  // namespace

Sources sources_of(const Experiment& experiment) {
  Sources sources{experiment.objective.data};
  for (Field& field : sources.data.fields) field.values = Tensor(field.values.type(), nullptr);
  for (const auto& [name, data] :
       {std::pair{"train", &experiment.objective.data}, {"test", &experiment.test}}) {
    for (const Field& field : data->fields) {
      if (field.values.defined())
        sources.checksums[fmt::format("data.{}.{}", name, field.name)] = Checksum().add(field.values).text();
    }
  }
  for (const Part& part : experiment.objective.parts) {
    if (!part.average_of.empty() || !part.control_of.empty()) continue;
    const std::string model = "models." + part.name;
    if (!part.onnx_file.empty()) sources.checksums[model + ".onnx"] = file_checksum(part.onnx_file);
    Checksum frozen;
    Checksum base;
    for (const auto& [name, weight] : part.model.weights) {
      if (!part.model.adapters.empty() && part.imported.contains(name)) {
        sources.checksums[model + ".base"] = base.add(name).add(weight.value).text();
      } else if (weight.role == Role::frozen) {
        sources.checksums[model + ".frozen"] = frozen.add(name).add(weight.value).text();
      }
    }
  }
  for (const OwnedBlock& owned : experiment.owned)
    sources.checksums["the data on " + owned.device] = fmt::format("{:016x}", owned.checksum);
  if (experiment.clients) {
    Checksum sum = Checksum().add(experiment.clients->members.back().name);
    int begin = 0;
    for (const PlacedStage& stage : experiment.placement) {
      if (stage.on_clients && experiment.clients->scheme == Clients::Scheme::splitfed_v2)
        sum.add(fmt::format("{}-{}", begin, stage.end));
      begin = stage.end;
    }
    sources.checksums["the group of clients, or their layers,"] = sum.text();
  }
  sources.students = experiment.phases.back().students;
  return sources;
}

void write_sources(const std::filesystem::path& folder, const Sources& sources) {
  Json json = {{"version", kSourcesVersion},
               {"fields", Json::array()},
               {"checksums", sources.checksums},
               {"students", sources.students}};
  for (const Field& field : sources.data.fields) {
    json["fields"].push_back({{"name", field.name},
                              {"type", to_string(field.values.dtype())},
                              {"shape", field.values.shape()},
                              {"pictures", field.pictures}});
  }
  write_text_file(folder / kFileName, json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n");
}

Sources read_sources(const std::filesystem::path& folder) {
  const std::filesystem::path path = folder / kFileName;
  const std::string text = read_text_file(path, 1 << 24);
  try {
    return parse(Json::parse(text, [](int depth, Json::parse_event_t, const Json&) {
      if (depth > 8) throw error(Code::data, "it is nested too deeply");
      return true;
    }));
  } catch (const Json::exception& failure) {
    throw error(Code::data, "{} is malformed: {}", path.string(), failure.what());
  } catch (const Error& failure) {
    throw failure.within(path.string());
  }
}

}  // namespace baton
