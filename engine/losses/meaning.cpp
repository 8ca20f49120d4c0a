#include "baton/engine/losses/meaning.h"

#include <algorithm>
#include <cmath>
#include <set>
#include "baton/engine/base/random.h"
#include "baton/engine/graph/evaluate.h"
#include "baton/engine/graph/primitive.h"
#include "baton/engine/losses/items.h"

namespace baton {
namespace {

bool is_named_any_of(const Node& node, std::initializer_list<std::string_view> primitives) {
  return std::ranges::count(primitives, node.primitive->name) > 0;
}

/// The nodes that lead to a tensor from the last weights or products before it.
std::set<int> tail_of(const Graph& graph, TensorId output) {
  constexpr size_t kMostNodes = 48;
  std::set<int> nodes;
  // The latest first, so that the limit cuts off what is farthest from the output.
  std::set<int, std::greater<>> open = {graph.tensors[output].producer};
  while (!open.empty() && *open.begin() >= 0 && nodes.size() < kMostNodes) {
    const int index = open.extract(open.begin()).value();
    const Node& node = graph.nodes[index];
    const auto cannot_be_drawn = [&](TensorId id) {
      const TensorInfo& input = graph.tensors[id];
      const bool is_index = input.type.dtype == DType::i64 && input.role != Role::constant;
      // The shares of a mixture are often the sigmoid or softmax of a weight.
      return (is_state(input.role) && !is_named_any_of(node, {"Sigmoid", "Softmax"})) || is_index;
    };
    if (is_named_any_of(node, {"MatMul", "Conv", "AddNoise", "Dropout"}) ||
        std::ranges::any_of(node.inputs, cannot_be_drawn))
      continue;
    nodes.insert(index);
    for (const TensorId id : node.inputs) open.insert(graph.tensors[id].producer);
  }
  return nodes;
}

Tensor run_on_wild_inputs(const Graph& graph, const std::set<int>& nodes, TensorId output, int64_t trial) {
  // Far enough for a sigmoid to reach both ends, and near enough for exp() to stay finite.
  constexpr double kReach = 20;
  std::map<TensorId, Tensor> values;
  const auto value_of = [&](TensorId id) {
    const TensorInfo& tensor = graph.tensors[id];
    if (tensor.role == Role::constant) return tensor.value;
    if (values.contains(id)) return values.at(id);
    const Tensor drawn({DType::f32, tensor.type.shape});
    const RandomStream stream(id, "meaning", trial);
    uint64_t index = 0;
    for (float& value : drawn.values<float>())
      value = static_cast<float>(kReach * ((2 * stream.uniform(index++)) - 1));
    return values[id] = drawn.cast(tensor.type.dtype);
  };
  for (const int index : nodes) {
    const Node& node = graph.nodes[index];
    std::vector<Tensor> inputs;
    for (const TensorId id : node.inputs) inputs.push_back(value_of(id));
    const std::vector<Tensor> outputs =
        only_renames(graph, node) ? std::vector{inputs[0].reshaped(graph.type(node.outputs[0]).shape)}
                                  : evaluate(*node.primitive, node.attributes, inputs);
    for (size_t place = 0; place < outputs.size(); ++place) values[node.outputs[place]] = outputs[place];
  }
  return values.at(output);
}

Meaning meaning_of_values(const Tensor& tensor, int64_t class_axis, double slack) {
  const std::span<const float> values = tensor.values<float>();
  if (!std::ranges::all_of(values, [&](float value) { return value >= 0 && value <= 1 + slack; }))
    return Meaning::logits;
  const int64_t classes = tensor.shape()[class_axis];
  const int64_t stride = strides_of(tensor.shape())[class_axis];
  std::vector<double> sums(values.size() / classes);
  for (int64_t at = 0; at < std::ssize(values); ++at)
    sums[(at / (classes * stride) * stride) + (at % stride)] += values[at];
  const bool add_up =
      classes > 1 && std::ranges::all_of(sums, [&](double sum) { return std::abs(sum - 1) < slack; });
  return add_up ? Meaning::probabilities : Meaning::separate_probabilities;
}

/// A probability of 0 gives about -69, and no gradient.
Value safe_log(const Value& probabilities) { return ops::log(ops::clip(probabilities, 1e-30F, INFINITY)); }

}  // namespace

Meaning meaning_of(const Value& output, int64_t class_axis) {
  constexpr int64_t kLeastValues = 64;
  const Graph& graph = output.builder().graph();
  if (output.dtype() != DType::f32 || output.rank() == 0 || output.elements() == 0) return Meaning::logits;
  const std::set<int> nodes = tail_of(graph, output.id());
  const auto may_bound = [&](int index) {
    const Node& node = graph.nodes[index];
    if (node.primitive->name == "Div") return graph.tensors[node.inputs[1]].role != Role::constant;
    return is_named_any_of(node, {"Softmax", "Sigmoid", "Exp", "Clip"});
  };
  // Most models end in a product, and their output, which may be large, need not be drawn.
  if (std::ranges::none_of(nodes, may_bound)) return Meaning::logits;

  Meaning meaning = Meaning::probabilities;
  for (int64_t trial = 0; trial * output.elements() < kLeastValues; ++trial) {
    const Meaning seen = meaning_of_values(run_on_wild_inputs(graph, nodes, output.id(), trial),
                                           output.axis(class_axis), 1e-3);
    if (seen == Meaning::logits) return seen;
    if (seen == Meaning::separate_probabilities) meaning = seen;
  }
  return meaning;
}

Meaning meaning_of(const Field& field) {
  constexpr int64_t kRows = 16;
  // They may have been saved with two decimals.
  constexpr double kRounding = 0.05;
  if (!field.is_here() || field.samples() == 0 || field.values.dtype() != DType::f32 || field.pictures)
    return Meaning::logits;
  const Tensor rows = field.gather(ops::count_to(std::min(kRows, field.samples())));
  // Small logits may well lie between 0 and 1, but hardly add up to 1.
  const bool add_up =
      meaning_of_values(rows, std::ssize(rows.shape()) - 1, kRounding) == Meaning::probabilities;
  return add_up ? Meaning::probabilities : Meaning::logits;
}

Value as_logits(const Loss& loss, const Value& tensor, Meaning meaning) {
  if (meaning == Meaning::logits) return tensor;
  if (loss.is_binary) {
    const Value yes = safe_log(tensor);
    return yes - safe_log(1 - tensor);
  }
  // A softmax takes the logarithms of probabilities back to those. Sigmoids have no such logits.
  return meaning == Meaning::probabilities ? safe_log(tensor) : tensor;
}

Value as_probabilities(const Loss& loss, const Value& tensor, Meaning meaning) {
  if (meaning != Meaning::logits || tensor.dtype() != DType::f32) return tensor;
  if (loss.is_binary) return ops::map("Sigmoid", {tensor});
  return ops::softmax(tensor, class_axis_of(loss));
}

}  // namespace baton
