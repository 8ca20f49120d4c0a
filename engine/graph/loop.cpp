#include "baton/engine/graph/loop.h"

namespace baton {

std::vector<TensorType> Loop::output_types() const {
  std::vector<TensorType> types;
  for (const Output& output : body.outputs) {
    Shape& shape = types.emplace_back(body.type(output.tensor)).shape;
    if (&output != &body.outputs.back()) shape.insert(shape.begin(), turns);
  }
  return types;
}

double Loop::operation_count() const {
  double count = 0;
  for (const Node& node : body.nodes) count += baton::operation_count(body, node);
  return count * static_cast<double>(turns);
}

LoopBuilder::LoopBuilder(const Signature& node, bool is_reversed)
    : types_(node.inputs),
      accesses_(types_.size()),
      loop_{.is_reversed = is_reversed},
      precision_(precision_of(node.attributes)) {}

Value LoopBuilder::input(size_t index, Loop::Access access) {
  TensorType type = types_.at(index);
  accesses_[index] = access;
  if (access == Loop::Access::turn) {
    if (type.shape.empty() || type.shape[0] == 0 || (loop_.turns > 0 && type.shape[0] != loop_.turns))
      throw error(Code::shape, "a loop cannot take {} by turns", to_string(type));
    loop_.turns = type.shape[0];
    type.shape.erase(type.shape.begin());
  }
  return builder_.input(std::to_string(index), type);
}

Loop LoopBuilder::finish(const Values& stacked, const Value& carried) {
  for (const Value& value : stacked) builder_.output(OutputKind::result, "", value);
  builder_.output(OutputKind::result, "", carried);
  Graph& body = loop_.body = builder_.finish();
  // A turn is one task, even if it holds a backward pass.
  for (Node& node : body.nodes) {
    node.pass = std::min(node.pass, Pass::forward);
    set_precision(node, precision_);
  }
  for (TensorId id = 0; id < std::ssize(body.tensors); ++id) {
    TensorInfo& tensor = body.tensors[id];
    tensor.ready = std::min(tensor.ready, Pass::forward);
    if (tensor.role != Role::input) continue;
    // To the body they are state: they have no place in its arena, and no kernel may write over them.
    tensor.role = Role::frozen;
    const size_t index = std::stoul(tensor.name);
    BATON_CHECK(accesses_[index] != Loop::Access::carried || tensor.type == carried.type());
    loop_.inputs.push_back({.index = index, .access = accesses_[index], .tensor = id});
  }
  return std::move(loop_);
}

Loop expanded(const Signature& node, const Expansion& expand) {
  LoopBuilder builder(node, false);
  Values inputs;
  for (size_t index = 0; index < node.inputs.size(); ++index)
    inputs.push_back(builder.input(index, Loop::Access::whole));
  const Values outputs = expand(inputs, node.attributes);
  Loop loop = builder.finish({outputs.begin(), outputs.end() - 1}, outputs.back());
  loop.turns = 1;
  return loop;
}

Loop loop_of(const Primitive& primitive, const Signature& node) {
  if (primitive.loop != nullptr) return primitive.loop(node);
  Attributes plain = node.attributes;
  plain.erase(kBf16);
  return expanded({node.inputs, plain}, [&](Values inputs, const Attributes& attributes) {
    Builder& builder = inputs[0].builder();
    for (const size_t factor : {0, 1}) inputs[factor] = builder.add("RoundToBf16", {inputs[factor]})[0];
    return builder.add(primitive.name, inputs, attributes);
  });
}

std::set<std::string> needed_primitives(const Graph& graph, const Node& node) {
  if (only_renames(graph, node)) return {};
  std::set<std::string> names = {std::string(node.primitive->name)};
  if (node.primitive->loop == nullptr && !node.attributes.flag(kBf16)) return names;
  const Graph body = loop_of(*node.primitive, {graph.types(node.inputs), node.attributes}).body;
  for (const Node& inner : body.nodes) names.merge(needed_primitives(body, inner));
  return names;
}

}  // namespace baton
