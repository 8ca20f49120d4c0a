#include "baton/protocol/ownership.h"

#include <algorithm>
#include <sstream>
#include "baton/engine/base/checksum.h"
#include "baton/engine/base/setting.h"
#include "baton/engine/graph/primitive.h"

namespace baton {
namespace {

void flatten(const Setting& setting, const std::string& path, Describe& request) {
  if (setting.is_scalar()) request.block[path] = setting.text();
  if (setting.is_list()) throw setting.fault(Code::value, "'{}' cannot be a list", setting.key());
  for (const Setting& child : setting.children()) flatten(child, path + "\n" + child.key(), request);
}

SourceDescription describe_source(const Dataset& data, const Describe& request) {
  SourceDescription source;
  for (const Field& field : data.fields)
    source.fields.push_back(
        {field.name, field.values.type(), field.pictures, Checksum().add(field.values).value()});
  if (const auto id = request.block.find("id"); id != request.block.end())
    source.ids = hashed_ids(data, id->second);
  return source;
}

}  // namespace

Names trace_fields(const Graph& graph, const std::map<std::string, std::string>& origins) {
  Names fields(graph.tensors.size());
  std::vector<bool> is_plain(graph.tensors.size());
  for (size_t id = 0; id < fields.size(); ++id) {
    const TensorInfo& tensor = graph.tensors[id];
    if (tensor.role == Role::input && origins.contains(tensor.name)) fields[id] = origins.at(tensor.name);
    is_plain[id] = tensor.role == Role::constant || !fields[id].empty();
  }
  for (const Node& node : graph.nodes) {
    const bool plain = std::ranges::all_of(node.inputs, [&](TensorId id) { return is_plain[id]; });
    // These pass an input on unchanged, whatever stands beside it.
    const bool passes = plain || node.primitive->name == "Concat" || node.primitive->name == "Where";
    for (const TensorId output : node.outputs) {
      for (const TensorId input :
           std::span(node.inputs).subspan(!plain && node.primitive->name == "Where" ? 1 : 0)) {
        if (passes && !fields[input].empty()) fields[output] = fields[input];
      }
      is_plain[output] = plain || !fields[output].empty();
    }
  }
  return fields;
}

Describe make_request(const Setting& block, uint64_t seed) {
  const Names keys = {"root", "train", "test", "labelled", "unlabelled", "id"};
  Describe request{.seed = seed, .partition = {.seed = seed}};
  for (const Setting& entry : block.children()) {
    if (std::ranges::count(keys, entry.key()) > 0) flatten(entry, entry.key(), request);
  }
  return request;
}

DataBlock read_request(const Describe& request, const Locate& locate, std::vector<Warning>& warnings) {
  constexpr int kDeepest = 4;
  Setting block = Setting::map();
  for (const auto& [path, value] : request.block) {
    if (std::ranges::count(path, '\n') > kDeepest)
      throw error(Code::limit, "the data block nests too deeply");
    Setting* place = &block;
    std::istringstream parts(path);
    for (std::string part; std::getline(parts, part);) place = &place->get(part, Setting::map());
    place->assign(value);
  }
  const std::filesystem::path root = block.get("root", "").text();
  return read_data_block(
      block, [&](const std::string& name) { return locate(root / name); }, request.seed, warnings);
}

DataBlock take_share(const DataBlock& data, const Describe& request) {
  if (!request.client) {
    for (const Dataset* source : {&data.train, &data.test}) check_has_samples(*source);
    return data;
  }
  if (request.partition.clients == 1) return data;
  return {take_rows(data.train, deal_rows(data.train, request.partition).at(*request.client)),
          take_rows(data.test, deal_rows(data.test, {request.partition.clients}).at(*request.client))};
}

Description describe_block(const DataBlock& data, const Describe& request) {
  return {{describe_source(data.train, request), describe_source(data.test, request)}};
}

uint64_t checksum_of(const Description& description) {
  Checksum sum;
  for (const SourceDescription& source : description.sources) {
    for (const FieldDescription& field : source.fields)
      sum.add(field.name).add(std::to_string(field.checksum));
  }
  return sum.value();
}

std::optional<Leak> find_leak(const std::vector<StageProgram>& stages, const Names& stage_devices,
                              const std::set<std::string>& fields) {
  std::map<size_t, std::map<std::string, std::string>> origins;  // by graph
  // What one of its stages passes to another may come before or after it, so go on until nothing is new.
  for (bool grew = true; std::exchange(grew, false);) {
    for (const StageProgram& stage : stages) {
      for (size_t index = 0; index < stage.graphs.size(); ++index) {
        for (const std::string& field : fields) origins[index].emplace(field, field);
        const Names traced = trace_fields(stage.graphs[index], origins[index]);
        for (const Output& output : stage.graphs[index].outputs) {
          if (traced[output.tensor].empty()) continue;
          const std::string receiver = output.kind == OutputKind::send ? stage_devices.at(output.stage) : "";
          if (receiver != stage_devices.at(stage.index)) return Leak{traced[output.tensor], receiver};
          grew |= origins[index].emplace(output.name, traced[output.tensor]).second;
        }
      }
    }
  }
  return std::nullopt;
}

}  // namespace baton
