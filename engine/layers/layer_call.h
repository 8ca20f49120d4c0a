// What a layer's definition works with: its settings and inputs, and ways to add weights and operations to
// the model.
#pragma once

#include <string>
#include <vector>

#include "baton/engine/layers/initializer.h"
#include "baton/engine/layers/layers.h"
#include "baton/engine/model/lowering.h"

namespace baton {

/// A model under construction. Each operation is lowered as it is added, which gives its shapes and checks
/// them.
struct Draft {
  Draft(Model& built, const LayerOptions& layer_options);

  Model& model;
  const LayerOptions& options;
  Builder builder;
  Lowering lowering;
  /// The tensor that each layer gives, by its full name.
  std::map<std::string, std::string> layer_outputs;
};

class LayerCall {
 public:
  LayerCall(Draft& draft, Setting& layer_settings, std::string full_name, Names inputs)
      : settings(layer_settings), name(std::move(full_name)), draft_(draft), inputs_(std::move(inputs)) {}

  /// Refuses keys other than these and those that every layer has.
  void allow(Names keys) const;
  const Names& inputs() const { return inputs_; }
  /// The only input, as floats.
  std::string input();
  std::string as_floats(const std::string& tensor);
  const Shape& shape(const std::string& tensor) const { return draft_.lowering.value(tensor).shape(); }

  /// Adds "NAME.suffix" and returns that name.
  std::string weight(const std::string& suffix, const Shape& shape, Distribution distribution,
                     Role role = Role::parameter);
  /// Adds "NAME.weight", and "NAME.bias" if the `bias` setting asks for it, as the `init` setting says.
  Names weight_and_bias(const Shape& shape);
  std::string constant(Tensor value);
  /// Adds an ONNX operation and returns its output.
  std::string add(const std::string& type, Names inputs, Attributes attributes = {});
  /// Builds a nested list of layers, named "NAME.KEY.0" and so on, and returns its output.
  std::string nest(const std::string& key, const std::string& input);

  /// An error that names this layer and its place.
  template <typename... Args>
  [[nodiscard]] Error fault(Code code, fmt::format_string<Args...> format, Args&&... args) const {
    return error(code, format, std::forward<Args>(args)...).within(label()).at(settings.where());
  }

  Setting& settings;
  const std::string name;

 private:
  std::string label() const;

  Draft& draft_;
  Names inputs_;
  int operations_ = 0;
  int constants_ = 0;
};

struct LayerType {
  std::string name;
  /// Returns the layer's output.
  std::string (*build)(LayerCall&);
};

std::vector<LayerType> basic_layers();
std::vector<LayerType> spatial_layers();

/// Builds layers whose names start with `prefix`; the first reads `input` by default. Returns the last one's
/// output.
std::string build_layers(Draft& draft, Setting& layers, const std::string& prefix, std::string input);

}  // namespace baton
