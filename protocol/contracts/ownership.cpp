#include "baton/protocol/contracts/ownership.h"

#include <algorithm>
#include <sstream>
#include "baton/engine/base/checksum.h"
#include "baton/engine/base/setting.h"
#include "baton/engine/graph/primitive.h"
#include "baton/engine/samples/transforms.h"

namespace baton {
namespace {

/// In a path, an item of a list is this and its number.
constexpr char kItemMark = '\t';

void flatten(const Setting& setting, const std::string& path, Describe& request) {
  if (setting.is_scalar()) request.block[path] = setting.text();
  size_t index = 0;
  for (const Setting& child : setting.children()) {
    // With leading zeros, the items of a list keep their order in a map of paths.
    const std::string part = setting.is_list() ? fmt::format("{}{:06}", kItemMark, index++) : child.key();
    flatten(child, path + "\n" + part, request);
  }
}

void restore_lists(Setting& setting) {
  for (Setting& child : setting.children()) restore_lists(child);
  if (setting.children().empty() || !setting.children().front().key().starts_with(kItemMark)) return;
  Setting list = Setting::list();
  for (Setting& child : setting.children()) list.append(std::move(child));
  setting.assign(std::move(list));
}

SourceDescription describe_source(const Dataset& data, const Describe& request) {
  SourceDescription source{.skipped = data.skipped};
  for (const Field& field : data.fields)
    source.fields.push_back({.name = field.name,
                             .type = field.values.type(),
                             .pictures = field.pictures,
                             .checksum = field.checksum(),
                             .vocabulary = field.encoding.vocabulary()});
  // A prediction matches rows by their order.
  const bool predicts = std::ranges::any_of(
      request.block, [](const auto& entry) { return entry.first.starts_with("test\ninputs\n"); });
  if (const auto id = request.block.find("id"); id != request.block.end() && !predicts)
    source.ids = hashed_ids(data, id->second);
  return source;
}

/// The inputs that can be read back from the node's outputs.
std::span<const TensorId> passed_inputs(const Node& node, bool has_plain_inputs) {
  // These two pass an input on unchanged, whatever stands beside it. The first input of Where only selects.
  if (has_plain_inputs || node.primitive->name == "Concat") return node.inputs;
  if (node.primitive->name == "Where") return std::span(node.inputs).subspan(1);
  return {};
}

}  // namespace

Names trace_fields(const Graph& graph, const std::map<std::string, std::string>& origins) {
  Names fields(graph.tensors.size());
  // A tensor is plain if it follows from fields and constants alone, with no weight in between.
  std::vector<bool> is_plain(graph.tensors.size());
  for (size_t id = 0; id < fields.size(); ++id) {
    const TensorInfo& tensor = graph.tensors[id];
    if (tensor.role == Role::input && origins.contains(tensor.name)) fields[id] = origins.at(tensor.name);
    is_plain[id] = tensor.role == Role::constant || !fields[id].empty();
  }
  for (const Node& node : graph.nodes) {
    const bool has_plain_inputs = std::ranges::all_of(node.inputs, [&](TensorId id) { return is_plain[id]; });
    std::string field;
    for (const TensorId input : passed_inputs(node, has_plain_inputs)) {
      if (!fields[input].empty()) field = fields[input];
    }
    for (const TensorId output : node.outputs) {
      fields[output] = field;
      is_plain[output] = has_plain_inputs || !field.empty();
    }
  }
  return fields;
}

Describe make_request(Setting block, uint64_t seed) {
  // Reading them fills in their defaults, so that a stored experiment makes the same request.
  if (read_picture_steps(block).empty()) block.set("transforms", {});
  Describe request{.seed = seed, .partition = {.seed = seed}};
  for (const Setting& entry : block.children()) {
    if (entry.key() == "id" || std::ranges::count(reading_keys(), entry.key()) > 0)
      flatten(entry, entry.key(), request);
  }
  return request;
}

DataBlock read_request(const Describe& request, const DataAccess& access) {
  constexpr int kDeepest = 4;
  Setting block = Setting::map();
  for (const auto& [path, value] : request.block) {
    if (std::ranges::count(path, '\n') > kDeepest)
      throw error(Code::limit, "the data block nests too deeply");
    Setting* place = &block;
    std::istringstream parts(path);
    std::string part;
    while (std::getline(parts, part)) place = &place->get(part, Setting::map());
    place->assign(value);
  }
  restore_lists(block);
  return read_data_block(block, access, request.seed);
}

DataBlock take_share(const DataBlock& data, const Describe& request) {
  DataBlock share = data;
  for (const Source source : kSources) {
    if (!request.client) check_has_samples(data[source]);
    if (!request.client || request.partition.clients == 1) continue;
    const Partition partition =
        source == kTraining ? request.partition : Partition{request.partition.clients};
    share[source] = take_rows(data[source], deal_rows(data[source], partition).at(*request.client));
    // The bad samples were skipped once, so only the first client reports them.
    if (*request.client > 0) share[source].skipped = 0;
  }
  return share;
}

Description describe_block(const DataBlock& data, const Describe& request) {
  Description description;
  for (const Source source : kSources) description.sources[source] = describe_source(data[source], request);
  return description;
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
  bool grew = true;
  while (grew) {
    grew = false;
    for (const StageProgram& stage : stages) {
      for (size_t index = 0; index < stage.graphs.size(); ++index) {
        for (const std::string& field : fields) origins[index].emplace(field, field);
        const Names traced = trace_fields(stage.graphs[index], origins[index]);
        for (const Output& output : stage.graphs[index].outputs) {
          if (traced[output.tensor].empty()) continue;
          const Party receiver = output.kind == OutputKind::send
                                     ? Party::device(stage_devices.at(output.stage))
                                     : Party::orchestrator();
          if (receiver != Party::device(stage_devices.at(stage.index)))
            return Leak{traced[output.tensor], receiver};
          grew |= origins[index].emplace(output.name, traced[output.tensor]).second;
        }
      }
    }
  }
  return std::nullopt;
}

}  // namespace baton
