// Appends nodes to a graph. The builder works out each node's lane and pass, and folds nodes over constants.
// The functions in primitives/ops.h are the usual way to call it.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "baton/engine/graph/graph.h"
#include "baton/engine/graph/precision.h"

namespace baton {

class Builder;

/// A tensor in a graph under construction. A default Value is empty: an input left out, or a zero gradient.
class Value {
 public:
  Value() = default;
  Value(Builder& builder, TensorId id) : builder_(&builder), id_(id) {}

  explicit operator bool() const { return builder_ != nullptr; }
  Builder& builder() const;
  TensorId id() const { return id_; }
  const TensorInfo& info() const;
  const TensorType& type() const { return info().type; }
  DType dtype() const { return type().dtype; }
  const Shape& shape() const { return type().shape; }
  int64_t rank() const { return std::ssize(shape()); }
  int64_t elements() const { return type().elements(); }
  /// Turns an axis that may count from the end into one from 0. Throws if there is no such axis.
  int64_t axis(int64_t axis) const;
  int64_t dim(int64_t index) const { return shape()[axis(index)]; }
  /// The node that computes this value, if it is a `primitive`.
  const Node* made_by(std::string_view primitive) const;

 private:
  Builder* builder_ = nullptr;
  TensorId id_ = -1;
};

using Values = std::vector<Value>;

class Builder {
 public:
  explicit Builder(std::vector<Lane> lanes = {{}});
  /// Goes on with a graph that has all its state.
  explicit Builder(Graph graph) : graph_(std::move(graph)) {}
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

  /// Where the nodes and inputs that follow belong.
  struct Cursor {
    int lane = 0;
    Pass pass = Pass::forward;
    int position = 0;
    /// Of their products.
    Precision precision = Precision::float32;
  };
  Cursor& cursor() { return cursor_; }
  const Graph& graph() const { return graph_; }

  Value input(std::string name, TensorType type);
  Value constant(Tensor value);
  /// Makes it only the first time that this key is asked for.
  Value shared_constant(const std::string& key, const std::function<Tensor()>& make);
  /// One name gives one tensor, however often it is asked for.
  Value state(const std::string& name, const TensorType& type, Role role);
  Values add(std::string_view primitive, const Values& inputs, Attributes attributes = {});
  /// The primitive may be a back end's own.
  Values add(const Primitive& primitive, const Values& inputs, Attributes attributes);

  /// What the statistic will be after the step, which at first is the statistic itself. finish() makes it an
  /// output.
  Value& next_value(const Value& statistic);
  /// Moves the node that computes `value` to the last pass of the step.
  void postpone_to_finish(const Value& value);
  void output(OutputKind kind, std::string name, const Value& value);

  /// The pruned graph.
  Graph finish();

 private:
  Values fold(const Node& node);

  Graph graph_;
  Cursor cursor_;
  std::map<std::string, TensorId> state_;
  std::map<std::string, Value> shared_constants_;
  std::map<std::string, Value> next_statistics_;
};

}  // namespace baton
