// A model: ONNX operators over named tensors, with its weights. It has no batch size and no training mode;
// lowering gives it both and turns it into a graph of primitives.
#pragma once

#include <map>
#include <string>
#include <vector>

#include <optional>
#include <set>
#include "baton/engine/base/attributes.h"
#include "baton/engine/base/spelling.h"
#include "baton/engine/graph/graph.h"

namespace baton {

/// The version of ONNX's operator set that layers are written in.
inline constexpr int kLayerOpset = 20;
inline constexpr size_t kMaxOperations = 200'000;

enum class Mode : uint8_t { training, evaluation };

struct Operation {
  std::string type;
  /// An empty name is an optional input or output that is left out.
  Names inputs;
  Names outputs;
  Attributes attributes;
  /// How errors name it, such as "layer 'hidden' (dense)".
  std::string label;
  SourceLocation where;
  /// The name of its ONNX node, if it has one.
  std::string name;
  /// The weight, behind its second input, whose adapter it also applies. Empty if there is none.
  std::string adapted;
  /// It runs as in evaluation even while other operations train.
  bool evaluates = false;
  /// The standard deviation of the noise that a run adds to its output, from the device's secret.
  float noise = 0;
};

struct ModelWeight {
  /// In a model that was only outlined, all but the constants may be references: see load_weights().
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

/// What a model's file says of an input.
struct DeclaredInput {
  DType dtype = DType::f32;
  /// With -1 for an axis of any size. Nothing if even the rank is open.
  std::optional<Shape> shape;
  /// For each axis of the shape; empty where it has no name.
  Names axis_names;

  /// "float32 [batch, 3, 224, 224]".
  std::string text() const;
};

/// LoRA: a weight acts as itself plus `scale` * up * down, where up is [outputs, rank] and down [rank,
/// inputs].
struct Adapter {
  std::string down;
  std::string up;
  float scale = 1;
  /// The weight is stored as [inputs, outputs].
  bool transposed = false;
  /// Of its input, in training.
  float dropout = 0;
};

struct Model {
  int opset = kLayerOpset;
  Names inputs;
  Names outputs;
  /// In an order that can be run. An operation's index is its position.
  std::vector<Operation> operations;
  std::map<std::string, ModelWeight> weights;
  /// They cover the operations, in order.
  std::vector<Layer> layers;
  /// The other layers that have a name: those inside a layer, and those that are listed by their parts.
  std::vector<Layer> inner_layers;
  /// An input that is not here takes any type that its operations accept.
  std::map<std::string, DeclaredInput> declared;
  /// By the name of the weight.
  std::map<std::string, Adapter> adapters;

  /// Null if there is none.
  const Layer* find_layer(std::string_view name) const;
  const Operation* producer_of(std::string_view tensor) const;
  /// The layer, ONNX node or tensor of that name, as a layer.
  std::optional<Layer> locate(std::string_view name) const;
  /// The names that locate() knows.
  Names place_names() const;
  /// Adds a constant under a new name that starts with `stem`, and returns that name.
  std::string add_constant(const std::string& stem, Tensor value);
  /// Drops the weights that no operation reads and that are no output.
  void drop_unread_weights();

  /// The parameters, statistics and frozen weights, sharing their memory.
  TensorMap state() const;
  /// What a run stores: the state, or with adapters only what training changes.
  TensorMap result() const;
  int64_t parameter_count() const;
  /// The frozen weights that are stored in q8 or q4.
  std::set<std::string> quantized_weights() const;
};

/// Brings all of a model's weights into memory. Throws if they would take more than the machine has.
void load_weights(Model& model);
/// The same if they take under half of the memory that is free. Otherwise they stay references. Narrow
/// weights come into memory as they are stored, and stay references to that.
void load_weights_if_room(Model& model);
/// The bytes that loading them would add.
size_t referred_bytes(const Model& model);

/// Replaces the model's state. Throws, naming the tensor, if one is misshapen, or missing and not `optional`.
/// Returns the names that the model has no use for.
Names assign_weights(Model& model, const TensorMap& values, const std::set<std::string>& optional = {});

}  // namespace baton
