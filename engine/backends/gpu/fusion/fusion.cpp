#include "baton/engine/backends/gpu/fusion/fusion.h"

#include <fmt/ranges.h>
#include <algorithm>
#include <climits>
#include "baton/engine/backends/gpu/fusion/functions.h"
#include "baton/engine/backends/gpu/fusion/literals.h"

namespace baton::gpu {
namespace {

struct Piece {
  const Group* group;
  GroupFunction function;
};

/// The pieces of one launch, each of which has some of its blocks.
using Bundle = std::vector<const Piece*>;

/// The primitives that it does, each once.
std::string label_of(const Graph& graph, const Bundle& bundle) {
  constexpr size_t kMostNames = 6;
  Names names;
  for (const Piece* piece : bundle) {
    for (const int member : piece->group->members) {
      const std::string name(graph.nodes[member].primitive->name);
      if (std::ranges::count(names, name) == 0) names.push_back(name);
    }
  }
  if (names.size() > kMostNames) names.erase(names.begin() + kMostNames - 1, names.end() - 1);
  return fmt::format("{}", fmt::join(names, "+"));
}

/// Writes a kernel that calls each piece's function, and gives the node that launches it.
class KernelWriter {
 public:
  KernelWriter(const Graph& graph, const Bundle& bundle) : graph_(graph), bundle_(bundle) {
    const Node& first = graph.nodes[bundle[0]->group->members[0]];
    node_ = {.primitive = &kGenerated, .lane = first.lane, .pass = first.pass, .position = first.position};
    for (const Piece* piece : bundle) {
      const Parameters& own = piece->function.parameters;
      node_.inputs.insert(node_.inputs.end(), own.inputs.begin(), own.inputs.end());
      node_.outputs.insert(node_.outputs.end(), own.outputs.begin(), own.outputs.end());
    }
    next_output_ = next_input_ + node_.inputs.size();
    next_number_ = next_output_ + node_.outputs.size();
  }

  Node write() {
    const GroupFunction& first = bundle_[0]->function;
    const std::string label = label_of(graph_, bundle_);
    launch_ = {
        .source = {.name = "fused_" + label, .threads = first.threads, .shared_bytes = first.shared_bytes},
        .scratch_bytes = first.scratch_bytes,
        .tickets = first.tickets};
    std::ranges::replace(launch_.source.name, '+', '_');
    std::string calls;
    for (const Piece* piece : bundle_) calls += call(piece->function);
    launch_.source.text +=
        fmt::format("BATON_KERNEL({}, {}, {}) {{\n  const unsigned block = block_index();\n{}}}\n",
                    launch_.source.name, first.threads, next_number_, calls);
    node_.attributes = with_types(attributes_of(launch_), graph_.types(node_.outputs));
    node_.attributes.set(kLabel, label);
    return std::move(node_);
  }

 private:
  std::string call(const GroupFunction& function) {
    std::string declared = "(const Context context, const unsigned block";
    std::string given = fmt::format("(arguments.context(), block - {}U", launch_.blocks);
    const auto add = [&](const std::vector<TensorId>& ids, const char* name, const char* constness,
                         size_t& slot) {
      for (size_t index = 0; index < ids.size(); ++index) {
        const std::string_view type = type_name(graph_.type(ids[index]).dtype);
        declared += fmt::format(", {}{}* __restrict__ {}{}", constness, type, name, index);
        given += fmt::format(", arguments.at<{}>({})", type, slot++);
      }
    };
    add(function.parameters.inputs, "in", "const ", next_input_);
    add(function.parameters.outputs, "out", "", next_output_);
    for (size_t index = 0; index < function.parameters.random_streams.size(); ++index, next_number_ += 2) {
      launch_.random_streams.push_back(function.parameters.random_streams[index]);
      declared += fmt::format(", const RandomWords random{}", index);
      given += fmt::format(", arguments.random_words({})", next_number_);
    }
    const std::string text = fmt::format("{}) {{\n{}}}\n", declared, function.body);
    const auto [found, is_new] = functions_.try_emplace(text, fmt::format("piece{}", functions_.size()));
    if (is_new)
      launch_.source.text += fmt::format(
          "{} void {}{}", bundle_.size() == 1 ? "BATON_INLINE" : "BATON_CALLED", found->second, text);
    launch_.blocks += function.blocks;
    const std::string guard =
        bundle_.size() == 1 ? "" : fmt::format("if (block < {}U) return ", launch_.blocks);
    return fmt::format("  {}{}{});\n", guard, found->second, given);
  }

  const Graph& graph_;
  const Bundle& bundle_;
  Node node_;
  Launch launch_;
  /// By their text.
  std::map<std::string, std::string> functions_;
  size_t next_input_ = Launch::kFirstTensor;
  size_t next_output_ = 0;
  size_t next_number_ = 0;
};

/// A model has hundreds of small tensors that each need a little work: weights to lay out, statistics to move
/// on. A launch would cost more than that work. So those that depend on nothing in their task share a launch
/// at its start, and those on which nothing depends share one at its end.
class Bundler {
 public:
  Bundler(const FusibleNodes& nodes, const std::vector<Piece>& pieces)
      : nodes_(nodes), graph_(nodes.graph()) {
    for (int index = 0; index < std::ssize(graph_.nodes); ++index) {
      if (nodes.kind(index) == FusibleNodes::Kind::opaque)
        note_reads(graph_.nodes[index].inputs, graph_.nodes[index]);
    }
    for (const Piece& piece : pieces) note_reads(piece.function.parameters.inputs, site_of(piece));
    for (const Piece& piece : pieces) add(piece);
  }

  /// By the place where each runs.
  const std::multimap<int, Bundle>& bundles() const { return bundles_; }

 private:
  static constexpr int kStart = -1;
  static constexpr int kEnd = INT_MAX;

  /// One end of a task.
  struct TaskEnd {
    Bundle* bundle = nullptr;
    size_t slots = 0;
    /// Of the tensors that live longer for it.
    size_t bytes = 0;
  };

  const Node& site_of(const Piece& piece) const { return graph_.nodes[piece.group->members[0]]; }
  bool is_local(TensorId id, const Node& reader) const {
    return nodes_.local_producer(before_renaming(graph_, id), reader) >= 0;
  }
  void note_reads(const std::vector<TensorId>& ids, const Node& reader) {
    for (const TensorId id : ids) {
      if (is_local(id, reader)) read_locally_.insert(before_renaming(graph_, id));
    }
  }

  std::optional<int> free_end(const Piece& piece) const {
    constexpr int64_t kMostElements = 1 << 18;
    const Parameters& own = piece.function.parameters;
    const Domain& domain = piece.group->domain;
    if (domain.kind != Domain::Kind::map || domain.elements() > kMostElements) return std::nullopt;
    if (std::ranges::none_of(own.inputs, [&](TensorId id) { return is_local(id, site_of(piece)); }))
      return kStart;
    if (std::ranges::none_of(own.outputs, [&](TensorId id) { return read_locally_.contains(id); }))
      return kEnd;
    return std::nullopt;
  }

  void add(const Piece& piece) {
    // A kernel's arguments may have 4 KiB.
    constexpr size_t kMostSlots = 480;
    constexpr size_t kMostBytes = 32 << 20;
    const Parameters& own = piece.function.parameters;
    const std::optional<int> end = free_end(piece);
    size_t bytes = 0;
    for (const TensorId id : end == kStart ? own.outputs : own.inputs) bytes += graph_.type(id).bytes();
    TaskEnd& shared = ends_[{site_of(piece).lane, site_of(piece).pass, end.value_or(0)}];
    if (!end || shared.bytes + bytes > kMostBytes) {
      bundles_.emplace(piece.group->position, Bundle{&piece});
      return;
    }
    const size_t slots = own.inputs.size() + own.outputs.size() + (2 * own.random_streams.size());
    if (shared.bundle == nullptr || shared.slots + slots > kMostSlots) {
      shared.bundle = &bundles_.emplace(*end, Bundle{})->second;
      shared.slots = 0;
    }
    shared.bundle->push_back(&piece);
    shared.slots += slots;
    shared.bytes += bytes;
  }

  const FusibleNodes& nodes_;
  const Graph& graph_;
  std::set<TensorId> read_locally_;
  std::map<std::tuple<int, Pass, int>, TaskEnd> ends_;
  std::multimap<int, Bundle> bundles_;
};

}  // namespace

Graph fuse(const Graph& graph, bool takes_all_as_large) {
  const FusibleNodes nodes(graph, takes_all_as_large);
  const Grouping grouping = group_members(nodes);
  std::vector<Piece> pieces;
  for (const Group& group : grouping.groups)
    pieces.push_back({&group, write_function(nodes, grouping, group)});

  // A node that only renames has no kernel, so its place does not matter.
  std::multimap<int, Node> ordered;
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    const Node& node = graph.nodes[index];
    const bool is_opaque = nodes.kind(index) == FusibleNodes::Kind::opaque;
    if (only_renames(graph, node) && (is_opaque || nodes.is_required(node.outputs[0]))) {
      ordered.emplace(INT_MIN, node);
    } else if (is_opaque) {
      ordered.emplace(index, node);
    }
  }
  const Bundler bundler(nodes, pieces);
  for (const auto& [position, bundle] : bundler.bundles())
    ordered.emplace(position, KernelWriter(graph, bundle).write());

  Graph fused{.lanes = graph.lanes, .tensors = graph.tensors, .outputs = graph.outputs};
  for (TensorInfo& tensor : fused.tensors) tensor.producer = -1;
  for (auto& [position, node] : ordered) {
    for (const TensorId id : node.outputs) fused.tensors[id].producer = static_cast<int>(fused.nodes.size());
    fused.nodes.push_back(std::move(node));
  }
  return fused;
}

}  // namespace baton::gpu
