// What a layer's definition works with: its settings and inputs, and ways to add weights and operations to
// the model.
#pragma once

#include <string>
#include <vector>

#include <optional>
#include "baton/engine/layers/layers.h"
#include "baton/engine/model/initializer.h"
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
  LayerCall(Draft& draft, Setting& layer_settings, std::string prefix, std::string full_name, Names inputs)
      : settings(layer_settings),
        name(std::move(full_name)),
        draft_(draft),
        prefix_(std::move(prefix)),
        inputs_(std::move(inputs)) {}

  /// Refuses keys other than these and those that every layer has.
  void allow(Names keys) const;
  const Names& inputs() const { return inputs_; }
  /// The only input, converted.
  std::string input(DType dtype = DType::f32);
  /// An input as floats. Throws unless it is [batch, steps, features].
  std::string as_sequence(const std::string& tensor);
  std::string as_type(const std::string& tensor, DType dtype);
  std::string as_floats(const std::string& tensor) { return as_type(tensor, DType::f32); }
  const Shape& shape(const std::string& tensor) const { return draft_.lowering.value(tensor).shape(); }

  /// Adds "NAME.suffix" and returns that name.
  std::string weight(const std::string& suffix, const Shape& shape, Distribution distribution,
                     Role role = Role::parameter);
  /// The `init` setting for a weight of this shape. `usual` is what `init: default` means, if not a dense
  /// layer's.
  Initialization initialization(const Shape& shape, std::optional<Initialization> usual = std::nullopt);
  /// Adds "NAME.PARTweight", and "NAME.PARTbias" if the `bias` setting asks for it, as the `init` setting
  /// says.
  Names weight_and_bias(const Shape& shape, const std::string& part = "",
                        std::optional<Initialization> usual = std::nullopt);
  /// The weight of the earlier layer that `setting` names.
  std::string weight_of(const Setting& setting) const;
  /// The earlier layer's output, or the data field, that `setting` names.
  std::string source(const Setting& setting) const;

  std::string constant(Tensor value);
  std::string number(double value) { return constant(Tensor::floats({}, {static_cast<float>(value)})); }
  std::string integers(const Ints& values) {
    return constant(Tensor::integers({std::ssize(values)}, values));
  }

  /// Adds an ONNX operation and returns its output, the first unless `output` says otherwise.
  std::string add(const std::string& type, Names inputs, Attributes attributes = {}, size_t output = 0);
  /// Gives the last operation's output noise of this standard deviation.
  void add_noise(float deviation) { draft_.model.operations.back().noise = deviation; }
  std::string transpose(const std::string& x, const Ints& order) {
    return add("Transpose", {x}, {{"perm", order}});
  }
  /// As in ONNX, 0 keeps an axis and -1 takes the rest, so that no batch size is written down.
  std::string reshape(const std::string& x, const Ints& shape) {
    return add("Reshape", {x, integers(shape)});
  }
  /// x times the transposed weight, plus the bias if there is one.
  std::string linear(const std::string& x, const Names& weight_and_bias);

  /// Builds a nested list of layers, named "NAME.KEY.0" and so on, and returns its output.
  std::string nest(const std::string& key, const std::string& input);
  /// Builds `layers` as "NAME.INDEX.0" and so on. At the top level, "NAME.INDEX" is listed as a layer.
  std::string repetition(int64_t index, const std::string& input);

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
  std::string prefix_;
  Names inputs_;
  int operations_ = 0;
};

struct LayerType {
  std::string name;
  /// Returns the layer's output.
  std::string (*build)(LayerCall&);
};

std::vector<LayerType> basic_layers();
std::vector<LayerType> spatial_layers();
std::vector<LayerType> sequence_layers();
std::vector<LayerType> recurrent_layers();
std::vector<LayerType> detection_layers();

/// Normalises the last axis, with "NAME.PARTweight" and "NAME.PARTbias" and the `eps` setting.
std::string layer_norm(LayerCall& layer, const std::string& x, const std::string& part);

/// The full name of the layer that `name` means within `prefix`: an earlier sibling, or one in the lists
/// around it.
std::optional<std::string> find_in_scope(const Draft& draft, const std::string& name, std::string prefix);
/// The tensor of such a layer, of the model that the layers follow, or of a data field.
std::string resolve_source(Draft& draft, const Setting& source, const std::string& prefix);

/// Builds layers whose names start with `prefix`; the first reads `input` by default. Returns the last one's
/// output.
std::string build_layers(Draft& draft, Setting& layers, const std::string& prefix, std::string input);

}  // namespace baton
