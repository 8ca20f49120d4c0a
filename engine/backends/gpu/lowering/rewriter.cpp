#include "baton/engine/backends/gpu/lowering/rewriter.h"

#include <fmt/ranges.h>
#include <algorithm>
#include "baton/engine/backends/gpu/fusion/fusion.h"
#include "baton/engine/backends/gpu/lowering/rules.h"
#include "baton/engine/base/checksum.h"
#include "baton/engine/base/overloaded.h"
#include "baton/engine/formats/narrow_floats.h"

namespace baton::gpu {
namespace {

using Ids = std::vector<TensorId>;

/// Two nodes with the same text compute the same.
std::string text_of(std::string_view primitive, const Attributes& attributes, const Ids& inputs) {
  std::string text = fmt::format("{} {}", primitive, inputs);
  for (const auto& [name, value] : attributes.all()) {
    text += " " + name + "=";
    std::visit(Overloaded{[&](const Tensor& tensor) { text += Checksum().add(tensor).text(); },
                          [&](const auto& plain) { text += fmt::format("{}", plain); }},
               value);
  }
  return text;
}

/// Another node in the same task, at the same position.
Node beside(const Node& site, std::string_view primitive, Ids inputs, Attributes attributes = {}) {
  return {.primitive = &find_primitive(primitive),
          .attributes = std::move(attributes),
          .inputs = std::move(inputs),
          .lane = site.lane,
          .pass = site.pass,
          .position = site.position};
}

/// For a gradient whose rule wants what the forward rule has saved: the node that it differentiates.
std::optional<Node> forward_of(const Node& node) {
  if (node.primitive->name == "MaxPoolGrad")
    return beside(node, "MaxPool", {node.inputs[1]}, node.attributes);
  if (node.primitive->name != "AttentionGrad") return std::nullopt;
  return beside(node, "Attention", {node.inputs.begin() + 1, node.inputs.end()}, node.attributes);
}

/// Whether it is the gradient of a ReLU or a clip, which only compares the saved result with the limits. A
/// limit that bf16 lacks would be missed by the very values that have reached it.
bool compares_with_bf16_limits(const Node& node) {
  if (node.primitive->name != "ClipGrad") return node.primitive->name == "ReluGrad";
  const float low = node.attributes.real("low");
  const float high = node.attributes.real("high");
  return round_to_bf16(low) == low && round_to_bf16(high) == high;
}

class Rewriter {
 public:
  Rewriter(const Graph& original, const Target& target) : target_(target), graph_{.lanes = original.lanes} {
    for (const auto family :
         {product_rules, convolution_rules, pooling_rules, normalization_rules, attention_rules})
      rules_.merge(family());
    Ids ids;
    for (const TensorInfo& tensor : original.tensors)
      ids.push_back(tensor.role == Role::computed ? -1 : graph_.add_tensor(tensor));
    for (const Node& node : original.nodes) {
      Node copy = node;
      for (TensorId& input : copy.inputs) input = ids[input];
      const Ids outputs = lower(copy, Origin::graph);
      for (size_t index = 0; index < node.outputs.size(); ++index)
        ids[node.outputs[index]] =
            in_place_of(original.tensors[node.outputs[index]], outputs.at(index), node);
      if (target.still_working) target.still_working();
    }
    graph_.outputs = original.outputs;
    for (Output& output : graph_.outputs) output.tensor = ids[output.tensor];
  }

  Graph finish() const { return prune(graph_); }

 private:
  /// A task does the work of rules only once. Where the graph itself repeats work, it does so to save memory.
  enum class Origin : uint8_t { graph, rule };

  Ids lower(Node node, Origin origin) {
    const std::string_view name = node.primitive->name;
    if (name == "ToBf16") return {narrowed(node.inputs[0], node)};
    if (name == "RoundToBf16") return {widened(narrowed(node.inputs[0], node), node)};
    const std::string identity = text_of(name, node.attributes, node.inputs);
    const auto rule = rules_.find(name);
    const bool has_rule = rule != rules_.end() && (node.primitive == &kAffine || has_fitting_sizes(node));
    const Ids saved = has_rule ? saved_for(node) : Ids{};
    read_narrow_forms(node);
    // It only picks among its inputs, so its result needs no more bits than they have.
    if (name == "Relu" && narrow_form(node.inputs[0]))
      return {widened(narrowed(graph_.add_node(node).outputs[0], node), node)};
    if (!has_rule) return origin == Origin::rule ? add_once(node) : graph_.add_node(node).outputs;

    Ids inputs = node.inputs;
    inputs.insert(inputs.end(), saved.begin(), saved.end());
    const std::vector<TensorType> types = node.primitive->infer({graph_.types(node.inputs), node.attributes});
    const Replacement replacement =
        rule->second({name, node.attributes, graph_.types(inputs), types}, target_);
    if (!replacement) return origin == Origin::rule ? add_once(node) : graph_.add_node(node).outputs;
    Ids outputs = add_body(*replacement, inputs, node);
    saved_[identity].assign(outputs.begin() + std::ssize(types), outputs.end());
    outputs.resize(types.size());
    for (size_t index = 0; index < types.size(); ++index)
      outputs[index] = reshaped(outputs[index], types[index].shape, node);
    return outputs;
  }

  bool has_fitting_sizes(const Node& node) const {
    const std::vector<TensorType> inputs = graph_.types(node.inputs);
    return std::ranges::all_of(inputs, fits_generated_kernel) &&
           std::ranges::all_of(node.primitive->infer({inputs, node.attributes}), fits_generated_kernel);
  }

  /// If this graph has not run the forward node on the same tensors, the gradient runs it first.
  Ids saved_for(const Node& gradient) {
    const std::optional<Node> forward = forward_of(gradient);
    if (!forward) return {};
    const std::string identity = text_of(forward->primitive->name, forward->attributes, forward->inputs);
    const auto is_at_hand = [&](TensorId id) {
      const TensorInfo& tensor = graph_.tensors[id];
      return tensor.ready <= gradient.pass && (tensor.lane == gradient.lane || tensor.lane == kOncePerStep);
    };
    if (!saved_.contains(identity) || !std::ranges::all_of(saved_[identity], is_at_hand))
      lower(*forward, Origin::rule);
    return saved_[identity];
  }

  Ids add_body(const Loop& loop, const Ids& inputs, const Node& site) {
    Ids ids(loop.body.tensors.size(), -1);
    for (const Loop::Input& input : loop.inputs) ids[input.tensor] = inputs[input.index];
    for (size_t id = 0; id < ids.size(); ++id) {
      if (loop.body.tensors[id].role == Role::constant) ids[id] = constant(loop.body.tensors[id].value);
    }
    for (const Node& inner : loop.body.nodes) {
      Node node = inner;
      std::tie(node.lane, node.pass, node.position) = std::tie(site.lane, site.pass, site.position);
      for (TensorId& input : node.inputs) input = ids[input];
      const Ids outputs = lower(std::move(node), Origin::rule);
      for (size_t index = 0; index < outputs.size(); ++index) ids[inner.outputs[index]] = outputs[index];
    }
    Ids outputs;
    for (const Output& output : loop.body.outputs) outputs.push_back(ids[output.tensor]);
    return outputs;
  }

  Ids add_once(const Node& node) {
    const std::string text = fmt::format("{} {} {}", node.lane, static_cast<int>(node.pass),
                                         text_of(node.primitive->name, node.attributes, node.inputs));
    Ids& outputs = added_[text];
    if (outputs.empty()) outputs = graph_.add_node(node).outputs;
    return outputs;
  }

  TensorId constant(const Tensor& value) {
    Ids& ids = added_[Checksum().add(value).text()];
    if (ids.empty())
      ids = {graph_.add_tensor({.type = value.type(), .role = Role::constant, .value = value})};
    return ids[0];
  }

  TensorId reshaped(TensorId id, const Shape& shape, const Node& site) {
    return graph_.type(id).shape == shape ? id
                                          : add_once(beside(site, "Reshape", {id}, {{"shape", shape}}))[0];
  }

  /// A rule may answer with a tensor of an earlier task, but the node's own task must still give it out.
  TensorId in_place_of(const TensorInfo& wanted, TensorId id, const Node& site) {
    const TensorInfo& found = graph_.tensors[id];
    BATON_CHECK(found.type == wanted.type);
    if (found.lane == wanted.lane && found.ready == wanted.ready) return id;
    return graph_.add_node(beside(site, "StopGradient", {id})).outputs[0];
  }

  const Node* producer_of(TensorId id) const {
    return graph_.tensors[id].producer < 0 ? nullptr : &graph_.nodes[graph_.tensors[id].producer];
  }

  /// Unlike before_renaming(), this stays within the lane.
  TensorId before_reshaping(TensorId id) const {
    const Node* node = producer_of(id);
    const bool renames = node != nullptr && only_renames(graph_, *node) && !leaves_lane(*node);
    return renames ? before_reshaping(node->inputs[0]) : id;
  }

  /// The tensor in bf16 that this one has been widened from, if any.
  std::optional<TensorId> narrow_form(TensorId id) const {
    const Node* node = producer_of(before_reshaping(id));
    if (node == nullptr || node->primitive->name != "FromBf16") return std::nullopt;
    return node->inputs[0];
  }

  TensorId widened(TensorId narrow, const Node& site) {
    return add_once(beside(site, "FromBf16", {narrow}))[0];
  }

  /// A computed tensor is narrowed in its own task, so that only the narrow form outlives that. A weight is
  /// narrowed anew in each task, so that no copy of it does.
  TensorId narrowed(TensorId id, const Node& site) {
    const Shape shape = graph_.type(id).shape;
    if (const std::optional<TensorId> narrow = narrow_form(id)) return reshaped(*narrow, shape, site);
    const TensorId whole = before_reshaping(id);
    const Node* producer = producer_of(whole);
    const bool has_own_task = producer != nullptr && !leaves_lane(*producer);
    const TensorId narrow = add_once(beside(has_own_task ? *producer : site, "ToBf16", {whole}))[0];
    if (has_own_task) rounded_copies_[whole] = narrow;
    return reshaped(narrow, shape, site);
  }

  /// A later task widens a tensor again for itself. One that only compares makes do with the copy that a
  /// product keeps anyway.
  void read_narrow_forms(Node& node) {
    const bool only_compares = compares_with_bf16_limits(node);
    for (size_t index = 0; index < node.inputs.size(); ++index) {
      TensorId& input = node.inputs[index];
      const TensorId whole = before_reshaping(input);
      if (graph_.tensors[whole].ready == node.pass) continue;
      std::optional<TensorId> narrow = narrow_form(whole);
      if (only_compares && index == 1 && rounded_copies_.contains(whole)) narrow = rounded_copies_[whole];
      if (narrow) input = reshaped(widened(*narrow, node), Shape(graph_.type(input).shape), node);
    }
  }

  const Target& target_;
  Rules rules_;
  Graph graph_;
  /// By text: the outputs of the nodes that rules have added, and their constants.
  std::map<std::string, Ids> added_;
  /// By the text of a forward node.
  std::map<std::string, Ids> saved_;
  std::map<TensorId, TensorId> rounded_copies_;
};

}  // namespace

Graph rewrite(const Graph& graph, const Target& target) { return Rewriter(graph, target).finish(); }

}  // namespace baton::gpu
