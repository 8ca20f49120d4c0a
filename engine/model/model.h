// A model: ONNX operators over named tensors, with its weights. It has no batch size and no training mode;
// lowering gives it both and turns it into a graph of primitives.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "baton/engine/base/attributes.h"
#include "baton/engine/base/spelling.h"
#include "baton/engine/graph/graph.h"

namespace baton {

/// The version of ONNX's operator set that layers are written in.
inline constexpr int kLayerOpset = 20;

struct Operation {
  std::string type;
  /// An empty name is an optional input or output that is left out.
  Names inputs;
  Names outputs;
  Attributes attributes;
  /// How errors name it, such as "layer 'hidden' (dense)".
  std::string label;
  SourceLocation where;
};

struct ModelWeight {
  Tensor value;
  /// parameter, statistic, frozen or constant.
  Role role = Role::parameter;
};

/// A run of operations that users can name, and cut after.
struct Layer {
  std::string name;
  std::string type;
  std::string output;
  int end = 0;  ///< one past its last operation
};

struct Model {
  int opset = kLayerOpset;
  Names inputs;
  Names outputs;
  /// In an order that can be run. An operation's index is its position.
  std::vector<Operation> operations;
  std::map<std::string, ModelWeight> weights;
  std::vector<Layer> layers;

  /// Null if there is none.
  const Layer* find_layer(std::string_view name) const;
  const Operation* producer_of(std::string_view tensor) const;
  /// The parameters, statistics and frozen weights, sharing their memory.
  TensorMap state() const;
  int64_t parameter_count() const;
};

/// Replaces the model's state. Throws, naming the tensor, if one is missing or misshapen. Returns the names
/// that the model has no use for.
Names assign_weights(Model& model, const TensorMap& values);

}  // namespace baton
