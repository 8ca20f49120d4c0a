#include "baton/engine/graph/builder.h"

#include <algorithm>

#include "baton/engine/graph/evaluate.h"
#include "baton/engine/graph/primitive.h"

namespace baton {
namespace {

// Larger constant expressions run once a step instead, so that they do not swell the plan.
constexpr int64_t kMaxFoldedElements = 1 << 16;
constexpr size_t kMaxTensors = 1 << 20;

}  // namespace

Builder& Value::builder() const {
  if (builder_ == nullptr) throw error(Code::value, "a required input is missing");
  return *builder_;
}

const TensorInfo& Value::info() const { return builder().graph().tensors[id_]; }

int64_t Value::axis(int64_t axis) const {
  if (axis < -rank() || axis >= rank())
    throw error(Code::shape, "shape {} has no axis {}", to_string(shape()), axis);
  return axis < 0 ? axis + rank() : axis;
}

const Node* Value::made_by(std::string_view primitive) const {
  if (info().producer < 0) return nullptr;
  const Node& node = builder_->graph().nodes[info().producer];
  return node.primitive->name == primitive ? &node : nullptr;
}

Builder::Builder(std::vector<Lane> lanes) { graph_.lanes = std::move(lanes); }

Value Builder::input(std::string name, TensorType type) {
  return {*this,
          graph_.add_tensor({std::move(name), std::move(type), Role::input, cursor_.lane, cursor_.pass})};
}

Value Builder::constant(Tensor value) {
  TensorType type = value.type();
  return {*this,
          graph_.add_tensor({.type = std::move(type), .role = Role::constant, .value = std::move(value)})};
}

Value Builder::shared_constant(const std::string& key, const std::function<Tensor()>& make) {
  Value& value = shared_constants_[key];
  if (!value) value = constant(make());
  return value;
}

Value Builder::state(const std::string& name, const TensorType& type, Role role) {
  if (!state_.contains(name)) state_[name] = graph_.add_tensor({name, type, role});
  return {*this, state_[name]};
}

Values Builder::add(std::string_view primitive, const Values& inputs, Attributes attributes) {
  return add(find_primitive(primitive), inputs, std::move(attributes));
}

Values Builder::add(const Primitive& primitive, const Values& inputs, Attributes attributes) {
  if (graph_.tensors.size() > kMaxTensors)
    throw error(Code::limit, "the graph passes the limit of {} tensors", kMaxTensors);
  Node node{&primitive, std::move(attributes)};
  node.position = cursor_.position;
  // These must run for each micro-batch even on an input that is the same for all.
  bool in_lane = draws_random_words(primitive.name) || leaves_lane(node);
  bool constant = !in_lane;
  for (const Value& input : inputs) {
    const TensorInfo& tensor = input.info();
    node.inputs.push_back(input.id());
    node.pass = std::max(node.pass, tensor.ready);
    in_lane = in_lane || tensor.lane != kOncePerStep;
    constant = constant && tensor.role == Role::constant;
  }
  // Tables of constants and outer products, such as the angles of rotary positions, need all their bits, and
  // would be no faster without them.
  const bool is_outer =
      primitive.name == "MatMul" && inputs[0].dim(node.attributes.flag("transpose_a") ? -2 : -1) == 1;
  if (!constant && !is_outer) set_precision(node, cursor_.precision);
  if (in_lane) {
    node.lane = cursor_.lane;
    node.pass = cursor_.pass;
  }
  Values outputs = constant ? fold(node) : Values{};
  if (!outputs.empty()) return outputs;
  for (const TensorId id : graph_.add_node(std::move(node)).outputs) outputs.emplace_back(*this, id);
  return outputs;
}

Values Builder::fold(const Node& node) {
  const auto types = node.primitive->infer({graph_.types(node.inputs), node.attributes});
  if (types[0].elements() > kMaxFoldedElements) return {};
  std::vector<Tensor> inputs;
  inputs.reserve(node.inputs.size());
  for (const TensorId id : node.inputs) inputs.push_back(graph_.tensors[id].value);
  Values outputs;
  for (Tensor& tensor : evaluate(*node.primitive, node.attributes, inputs)) {
    outputs.push_back(constant(std::move(tensor)));
  }
  return outputs;
}

Value& Builder::next_value(const Value& statistic) {
  BATON_CHECK(statistic.info().role == Role::statistic);
  return next_statistics_.try_emplace(statistic.info().name, statistic).first->second;
}

void Builder::postpone_to_finish(const Value& value) {
  TensorInfo& tensor = graph_.tensors[value.id()];
  tensor.ready = Pass::finish;
  graph_.nodes.at(tensor.producer).pass = Pass::finish;
}

void Builder::output(OutputKind kind, std::string name, const Value& value) {
  graph_.outputs.push_back({kind, std::move(name), value.id()});
}

Graph Builder::finish() {
  for (const auto& [name, value] : next_statistics_) output(OutputKind::statistic, name, value);
  next_statistics_.clear();
  return prune(graph_);
}

}  // namespace baton
