#include "baton/engine/pretrained/module_blocks.h"

#include <fnmatch.h>

#include <algorithm>

namespace baton {

ModuleBlocks::ModuleBlocks(ModelConfig& settings, TensorMap stored, PretrainedModel& result)
    : config(settings),
      shape(result.shape),
      unread_(std::move(stored)),
      result_(result),
      model_(result.model) {}

std::string ModuleBlocks::constant(Tensor value) {
  return model_.add_constant(module_ + "/constant", std::move(value));
}

std::string ModuleBlocks::slice(const std::string& x, int64_t axis, int64_t first, int64_t count) {
  return add("Slice", {x, integers({first}), integers({first + count}), integers({axis})});
}

std::string ModuleBlocks::add(const std::string& type, const Names& inputs, const Attributes& attributes) {
  const std::string output = fmt::format("{}/{}", module_, model_.operations.size());
  model_.operations.push_back({.type = type,
                               .inputs = inputs,
                               .outputs = {output},
                               .attributes = attributes,
                               .label = fmt::format("module '{}'", module_)});
  return output;
}

std::string ModuleBlocks::end_module(const std::string& module, const std::string& type,
                                     const std::string& output) {
  model_.inner_layers.push_back({module, type, output, static_cast<int>(model_.operations.size())});
  return output;
}

std::string ModuleBlocks::end_layer(const std::string& module, const std::string& type,
                                    const std::string& output) {
  std::erase_if(model_.inner_layers, [&](const Layer& inner) { return inner.name == module; });
  model_.layers.push_back({module, type, output, static_cast<int>(model_.operations.size())});
  return output;
}

TensorMap::iterator ModuleBlocks::find_stored(const std::string& name) {
  // A model that was saved without its head, as GPT-2 was, lacks the first part of each name.
  const auto found = unread_.find(name);
  return found != unread_.end() ? found : unread_.find(name.substr(name.find('.') + 1));
}

std::string ModuleBlocks::weight(const std::string& name, const Shape& wanted) {
  const auto found = find_stored(name);
  if (found == unread_.end())
    throw error(Code::data, "its files lack the tensor '{}', which config.json calls for", name);
  if (found->second.type() != TensorType{DType::f32, wanted})
    throw error(Code::shape, "its tensor '{}' is {}, but config.json calls for floats of {}", name,
                to_string(found->second.type()), to_string(wanted));
  model_.weights[name] = {unread_.extract(found).mapped()};
  return name;
}

std::string ModuleBlocks::embedding(const std::string& module, int64_t rows, const std::string& indices) {
  enter(module);
  const std::string table = weight(module + ".weight", {rows, shape.width});
  result_.outer_weights.insert(table);
  return end_module(module, "embedding", add("Gather", {table, indices}));
}

std::string ModuleBlocks::linear(const std::string& module, const std::string& x, const Shape& weight_shape,
                                 bool has_bias, bool has_inputs_first) {
  enter(module);
  const std::string stored = weight(module + ".weight", weight_shape);
  std::string y = add("MatMul", {x, has_inputs_first ? stored : add("Transpose", {stored})});
  if (has_bias) y = add("Add", {y, weight(module + ".bias", {weight_shape[has_inputs_first ? 1 : 0]})});
  return end_module(module, "linear", y);
}

std::string ModuleBlocks::layer_norm(const std::string& module, const std::string& x) {
  enter(module);
  const Names inputs = {x, weight(module + ".weight", {shape.width}),
                        weight(module + ".bias", {shape.width})};
  return end_module(module, "layer_norm", add("LayerNormalization", inputs, {{"epsilon", shape.epsilon}}));
}

std::string ModuleBlocks::dropout(const std::string& x, double probability) {
  if (probability == 0) return x;
  return add("Dropout", {x, constant(Tensor::floats({}, {static_cast<float>(probability)}))});
}

std::string ModuleBlocks::split_heads(const std::string& x) {
  return add("Reshape", {x, integers({0, 0, -1, shape.head_size})});
}

double ModuleBlocks::probability(const std::string& key, double usual) {
  const double value = config.number(key, usual);
  if (value >= 1) throw config.refusal(key);
  return value;
}

void ModuleBlocks::check_all_read(const Names& needless) const {
  Names names = keys_of(unread_);
  std::erase_if(names, [&](const std::string& name) {
    return std::ranges::any_of(
        needless, [&](const std::string& pattern) { return fnmatch(pattern.c_str(), name.c_str(), 0) == 0; });
  });
  if (names.empty()) return;
  throw error(Code::unsupported, "its files have tensors that a '{}' model has no use for: {}", shape.family,
              quoted_list(names, 6))
      .hint("export the model to ONNX and name that file under 'onnx', as docs/onnx.md shows");
}

}  // namespace baton
