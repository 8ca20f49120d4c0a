#include "baton/engine/layers/layer_call.h"

namespace baton {

Draft::Draft(Model& built, const LayerOptions& layer_options)
    : model(built), options(layer_options), lowering(builder, model, Mode::evaluation) {
  for (const auto& [name, type] : options.inputs) lowering.bind(name, builder.input(name, type));
}

std::string LayerCall::label() const {
  return fmt::format("layer '{}' ({})", name, settings.at("type").text());
}

void LayerCall::allow(Names keys) const {
  keys.insert(keys.end(), {"type", "name", "from"});
  settings.allow(keys);
}

std::string LayerCall::input() {
  if (inputs_.size() != 1) throw fault(Code::value, "takes one input, but 'from' lists {}", inputs_.size());
  return as_floats(inputs_[0]);
}

std::string LayerCall::as_floats(const std::string& tensor) {
  constexpr int64_t kOnnxFloat = 1;
  return draft_.lowering.value(tensor).dtype() == DType::f32 ? tensor
                                                             : add("Cast", {tensor}, {{"to", kOnnxFloat}});
}

std::string LayerCall::weight(const std::string& suffix, const Shape& shape, Distribution distribution,
                              Role role) {
  std::string full = name + "." + suffix;
  if (draft_.model.weights.contains(full))
    throw fault(Code::value, "the model already has a weight '{}'", full);
  try {
    draft_.model.weights[full] = {draw(distribution, shape, draft_.options.seed, full), role};
  } catch (const Error& failure) {
    throw failure.within(label()).at(settings.where());
  }
  return full;
}

Names LayerCall::weight_and_bias(const Shape& shape) {
  const Initialization initialization = read_initialization(settings.get("init", draft_.options.init), shape);
  Names names = {weight("weight", shape, initialization.weight)};
  if (settings.get("bias", true).boolean()) names.push_back(weight("bias", {shape[0]}, initialization.bias));
  return names;
}

std::string LayerCall::constant(Tensor value) {
  std::string tensor = fmt::format("{}/constant{}", name, constants_++);
  draft_.model.weights[tensor] = {std::move(value), Role::constant};
  return tensor;
}

// Tensors are named after their layer alone, because a name also selects dropout's random stream.
std::string LayerCall::add(const std::string& type, Names inputs, Attributes attributes) {
  std::string output = fmt::format("{}/{}{}", name, type, operations_++);
  draft_.model.operations.push_back(
      {type, std::move(inputs), {output}, std::move(attributes), label(), settings.where()});
  draft_.lowering.run();
  return output;
}

std::string LayerCall::nest(const std::string& key, const std::string& input) {
  return build_layers(draft_, settings.get(key, Setting::list()), fmt::format("{}.{}.", name, key), input);
}

}  // namespace baton
