// Turns a model's operations into primitives, for one micro-batch size and one mode.
#pragma once

#include <map>
#include <set>
#include <string>

#include "baton/engine/graph/builder.h"
#include "baton/engine/model/model.h"

namespace baton {

class Lowering {
 public:
  /// Nodes go to the builder's current lane. The model may still grow at its end.
  Lowering(Builder& builder, const Model& model, Mode mode, Precision precision = Precision::float32)
      : builder_(builder), model_(model), mode_(mode), precision_(precision) {}

  /// Gives an input its value, converted to the declared element type. Throws if its shape is not as
  /// declared.
  void bind(const std::string& name, const Value& value);
  /// Lowers the operations that are not lowered yet. An error names the operation and its place.
  /// `read_later` names tensors that the caller will read, which keeps them from being computed twice.
  void run(const Names& read_later = {});
  /// An input, a weight, or an output of a lowered operation.
  Value value(const std::string& name);

  /// Lowers an operation that need not be the model's. Its outputs replace any tensors of their names.
  void lower(const Operation& operation);

 private:
  Value low_rank_term(const Operation& operation, const Values& inputs);
  /// The positions of the current operation, and of the earlier ones whose results reach nothing else.
  std::set<int> private_positions() const;

  Builder& builder_;
  const Model& model_;
  Mode mode_;
  Precision precision_;
  size_t next_ = 0;
  std::map<std::string, Value> values_;
  /// How often the operations and the caller read each tensor's values.
  std::map<std::string, int> readings_;
};

/// The tensors whose values decide a shape or a mode, and so must be constants when the model is lowered.
std::set<std::string> structural_tensors(const Model& model);

}  // namespace baton
