#include "baton/protocol/contracts/tracing.h"

#include <algorithm>
#include "baton/engine/graph/primitive.h"

namespace baton {
namespace {

/// The inputs that can be read back from the node's outputs.
std::span<const TensorId> passed_inputs(const Node& node, bool has_plain_inputs) {
  // These two pass an input on unchanged, whatever stands beside it. The first input of Where only selects.
  if (has_plain_inputs || node.primitive->name == "Concat") return node.inputs;
  if (node.primitive->name == "Where") return std::span(node.inputs).subspan(1);
  return {};
}

bool is_linear(const Node& node) {
  // A normalisation loses two numbers of many, and dropout does nothing in evaluation.
  constexpr auto kLinear = std::to_array<std::string_view>(
      {"MatMul",      "Conv",      "Add",       "Sub",     "Mul",         "Div",         "Neg",
       "Standardize", "LayerNorm", "BatchNorm", "Rotary",  "RoundToBf16", "Dropout",     "Reshape",
       "Transpose",   "Expand",    "Slice",     "Unslice", "Cast",        "StopGradient"});
  return std::ranges::count(kLinear, node.primitive->name) > 0;
}

/// Follows the fields through the functions that whoever has the weights can undo.
class WeightTracer {
 public:
  WeightTracer(const Graph& graph, Trace trace, Names& fields)
      : graph_(graph), trace_(trace), fields_(fields) {}

  void visit(const Node& node);

 private:
  /// A tensor with a row for each token that depends on that token alone. There are few, so a table reads
  /// them back.
  struct TokenRows {
    int64_t tokens = 0;
    /// Its embedding is frozen, so the table does not move with training.
    bool is_fixed = false;
  };

  /// Weights, and what is computed from them alone, are the same for all samples.
  bool is_shared(TensorId id) const { return graph_.tensors[id].lane == kOncePerStep; }
  bool can_be_undone(const Node& node, TensorId input) const;
  std::optional<TokenRows> token_rows_after(const Node& node, TensorId input) const;

  const Graph& graph_;
  Trace trace_;
  Names& fields_;
  std::map<TensorId, TokenRows> token_rows_;
  /// Linear in a field but too narrow to give it away, as a low-rank adapter is. Adding one hides nothing.
  std::set<TensorId> side_branches_;
};

bool WeightTracer::can_be_undone(const Node& node, TensorId input) const {
  const std::string_view name = node.primitive->name;
  const bool is_activation = name == "Tanh" || name == "Sigmoid" || name == "Where";
  return (is_linear(node) || (is_activation && trace_ == Trace::invertible)) &&
         graph_.type(node.outputs[0]).elements() >= graph_.type(input).elements();
}

std::optional<WeightTracer::TokenRows> WeightTracer::token_rows_after(const Node& node,
                                                                      TensorId input) const {
  const std::string_view name = node.primitive->name;
  if (name == "Gather" && input == node.inputs[1])
    return TokenRows{graph_.type(input).elements(), graph_.tensors[node.inputs[0]].role != Role::parameter};
  const auto rows = token_rows_.find(input);
  const TensorType& out = graph_.type(node.outputs[0]);
  const bool mixes_tokens =
      name == "Conv" || name == "Recurrence" || name == "Attention" || name == "CachedAttention";
  if (rows == token_rows_.end() || mixes_tokens || out.dtype != DType::f32 || out.shape.empty() ||
      out.elements() == 0)
    return std::nullopt;
  // A product of two activations is attention, which mixes the tokens.
  if (name == "MatMul" && !(rows->second.is_fixed && is_shared(node.inputs[1]))) return std::nullopt;
  if (out.elements() / out.shape.back() % rows->second.tokens != 0) return std::nullopt;
  return rows->second;
}

void WeightTracer::visit(const Node& node) {
  const TensorId output = node.outputs[0];
  if (node.pass != Pass::forward || is_shared(output) || !fields_[output].empty()) return;
  const bool are_all_known = std::ranges::all_of(node.inputs, [&](TensorId id) {
    return !fields_[id].empty() || is_shared(id) || side_branches_.contains(id);
  });
  for (const TensorId input : node.inputs) {
    if (fields_[input].empty()) continue;
    const std::optional<TokenRows> rows = are_all_known ? token_rows_after(node, input) : std::nullopt;
    if (rows) token_rows_[output] = *rows;
    if (rows || node.primitive->name == "Concat" || (are_all_known && can_be_undone(node, input)))
      fields_[output] = fields_[input];
  }
  if (fields_[output].empty() && are_all_known && is_linear(node)) side_branches_.insert(output);
}

/// For each tensor, whether all that it has of the data is which tokens are padding.
std::vector<bool> padding_masks(const Graph& graph, const Dataset& data) {
  std::vector<bool> is_mask(graph.tensors.size());
  const auto is_constant = [&](TensorId id) { return graph.tensors[id].role == Role::constant; };
  const auto finds_padding = [&](const Node& node) {
    if (node.primitive->name != "Equal" || !is_constant(node.inputs[1])) return false;
    const TensorInfo& tokens = graph.tensors[node.inputs[0]];
    const Tensor& sought = graph.tensors[node.inputs[1]].value;
    const Field* field = tokens.role == Role::input ? data.find(tokens.name) : nullptr;
    return field != nullptr && field->encoding.padding_id && sought.elements() == 1 &&
           sought.at(0) == static_cast<double>(*field->encoding.padding_id);
  };
  for (const Node& node : graph.nodes) {
    const bool has_no_more = finds_padding(node) || std::ranges::all_of(node.inputs, [&](TensorId id) {
                               return is_mask[id] || is_constant(id);
                             });
    for (const TensorId output : node.outputs) is_mask[output] = has_no_more;
  }
  return is_mask;
}

}  // namespace

Names trace_fields(const Graph& graph, const std::map<std::string, std::string>& origins, Trace trace) {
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
  if (trace == Trace::rearranged) return fields;
  WeightTracer tracer(graph, trace, fields);
  for (const Node& node : graph.nodes) tracer.visit(node);
  return fields;
}

std::optional<Leak> find_leak(const OwnStages& own, const std::set<std::string>& fields, const Dataset& data,
                              Trace trace) {
  const auto& [stages, replicas, counted] = own;
  std::map<size_t, std::map<std::string, std::string>> origins;  // by graph
  // What one of its stages passes to another may come before or after it, so go on until nothing is new.
  bool grew = true;
  while (grew) {
    grew = false;
    for (const StageProgram& stage : stages) {
      for (size_t index = 0; index < stage.graphs.size(); ++index) {
        for (const std::string& field : fields) origins[index].emplace(field, field);
        const Names traced = trace_fields(stage.graphs[index], origins[index], trace);
        const std::vector<bool> is_mask = padding_masks(stage.graphs[index], data);
        for (const Output& output : stage.graphs[index].outputs) {
          if (traced[output.tensor].empty() || is_mask[output.tensor] || counted.contains(output.name))
            continue;
          if (output.kind != OutputKind::send) return Leak{traced[output.tensor], Party::orchestrator()};
          for (const std::string& receiver : replicas.at(output.stage).devices) {
            if (receiver != replicas.at(stage.index).devices.at(stage.replica))
              return Leak{traced[output.tensor], Party::device(receiver)};
          }
          grew |= origins[index].emplace(output.name, traced[output.tensor]).second;
        }
      }
    }
  }
  return std::nullopt;
}

}  // namespace baton
