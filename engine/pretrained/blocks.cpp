#include "baton/engine/pretrained/blocks.h"

#include <algorithm>
#include <cmath>

#include "baton/engine/base/checksum.h"
#include "baton/engine/operators/operator.h"

namespace baton {

DecoderBlocks::DecoderBlocks(ModelConfig& settings, TensorMap stored, Decoder& result)
    : config(settings),
      shape(result.shape),
      unread_(std::move(stored)),
      decoder_(result),
      model_(result.model) {}

std::string DecoderBlocks::add(const std::string& type, const Names& inputs, const Attributes& attributes) {
  const std::string output = fmt::format("{}/{}", module_, model_.operations.size());
  model_.operations.push_back({.type = type,
                               .inputs = inputs,
                               .outputs = {output},
                               .attributes = attributes,
                               .label = fmt::format("module '{}'", module_)});
  return output;
}

std::string DecoderBlocks::end_module(const std::string& module, const std::string& type,
                                      const std::string& output) {
  model_.inner_layers.push_back({module, type, output, static_cast<int>(model_.operations.size())});
  return output;
}

std::string DecoderBlocks::end_layer(const std::string& module, const std::string& type,
                                     const std::string& output) {
  std::erase_if(model_.inner_layers, [&](const Layer& inner) { return inner.name == module; });
  model_.layers.push_back({module, type, output, static_cast<int>(model_.operations.size())});
  return output;
}

TensorMap::iterator DecoderBlocks::find_stored(const std::string& name) {
  // A model that was saved without its head, as GPT-2 was, lacks the first part of each name.
  const auto found = unread_.find(name);
  return found != unread_.end() ? found : unread_.find(name.substr(name.find('.') + 1));
}

std::string DecoderBlocks::weight(const std::string& name, const Shape& wanted) {
  const auto found = find_stored(name);
  if (found == unread_.end())
    throw error(Code::data, "its files lack the tensor '{}', which config.json calls for", name);
  if (found->second.type() != TensorType{DType::f32, wanted})
    throw error(Code::shape, "its tensor '{}' is {}, but config.json calls for floats of {}", name,
                to_string(found->second.type()), to_string(wanted));
  model_.weights[name] = {unread_.extract(found).mapped()};
  return name;
}

std::string DecoderBlocks::embedding(const std::string& module, int64_t rows, const std::string& indices) {
  enter(module);
  const std::string table = weight(module + ".weight", {rows, shape.width});
  decoder_.outer_weights.insert(table);
  return end_module(module, "embedding", add("Gather", {table, indices}));
}

std::string DecoderBlocks::linear(const std::string& module, const std::string& x, const Shape& weight_shape,
                                  bool has_bias, bool has_inputs_first) {
  enter(module);
  const std::string stored = weight(module + ".weight", weight_shape);
  std::string y = add("MatMul", {x, has_inputs_first ? stored : add("Transpose", {stored})});
  if (has_bias) y = add("Add", {y, weight(module + ".bias", {weight_shape[has_inputs_first ? 1 : 0]})});
  return end_module(module, "linear", y);
}

std::string DecoderBlocks::rms_norm(const std::string& module, const std::string& x, int64_t width) {
  enter(module);
  const std::string scale = weight(module + ".weight", {width});
  return end_module(module, "rms_norm", add("RMSNormalization", {x, scale}, {{"epsilon", shape.epsilon}}));
}

std::string DecoderBlocks::layer_norm(const std::string& module, const std::string& x) {
  enter(module);
  const Names inputs = {x, weight(module + ".weight", {shape.width}),
                        weight(module + ".bias", {shape.width})};
  return end_module(module, "layer_norm", add("LayerNormalization", inputs, {{"epsilon", shape.epsilon}}));
}

std::string DecoderBlocks::dropout(const std::string& x, double probability) {
  if (probability == 0) return x;
  return add("Dropout", {x, model_.add_constant(module_ + "/ratio",
                                                Tensor::floats({}, {static_cast<float>(probability)}))});
}

std::string DecoderBlocks::columns(const std::string& x, int64_t first, int64_t count) {
  const auto constant = [&](int64_t value) {
    return model_.add_constant(module_ + "/bound", Tensor::integers({1}, {value}));
  };
  return add("Slice", {x, constant(first), constant(first + count), constant(-1)});
}

std::string DecoderBlocks::split_heads(const std::string& x) {
  return add("Reshape", {x, model_.add_constant(module_ + "/heads",
                                                Tensor::integers({4}, {0, 0, -1, shape.head_size}))});
}

std::string DecoderBlocks::attention(const Names& query_key_value, const AttentionOptions& options) {
  const double scale = options.scale.value_or(1 / std::sqrt(static_cast<double>(shape.head_size)));
  Attributes attributes{{"scale", static_cast<float>(scale)},
                        {"dropout", static_cast<float>(options.dropout)}};
  if (options.window > 0) {
    attributes.set("window", options.window);
    shape.window = shape.window == 0 ? options.window : std::min(shape.window, options.window);
  }
  if (!shape.rotation.frequencies.empty()) {
    attributes.set("frequencies", shape.rotation.frequencies);
    attributes.set("magnitude", shape.rotation.magnitude);
  }
  return add(kCausalAttention, query_key_value, attributes);
}

void DecoderBlocks::head(const std::string& x, const std::string& embedding, bool is_tied) {
  enter("lm_head");
  std::string table = embedding + ".weight";
  // Some files of tied models hold a copy. One that differs is the head that was trained.
  const auto own = unread_.find("lm_head.weight");
  if (is_tied && own != unread_.end()) {
    is_tied = Checksum().add(own->second).value() == Checksum().add(model_.weights.at(table).value).value();
    if (is_tied) unread_.erase(own);
  }
  if (!is_tied) table = weight("lm_head.weight", {shape.vocabulary, shape.width});
  decoder_.outer_weights.insert(table);
  model_.outputs = {end_layer("lm_head", "linear", add("MatMul", {x, add("Transpose", {table})}))};
}

double DecoderBlocks::probability(const std::string& key, double usual) {
  const double value = config.number(key, usual);
  if (value >= 1) throw config.refusal(key);
  return value;
}

void DecoderBlocks::check_all_read() const {
  Names names = keys_of(unread_);
  // Older versions of transformers saved these tables and masks.
  std::erase_if(names, [](const std::string& name) {
    return name.ends_with("rotary_emb.inv_freq") || name.ends_with(".attn.bias") ||
           name.ends_with(".masked_bias");
  });
  if (names.empty()) return;
  throw error(Code::unsupported, "its files have tensors that a '{}' model has no use for: {}", shape.family,
              quoted_list(names, 6))
      .hint("export the model to ONNX and name that file under 'onnx', as docs/onnx.md shows");
}

}  // namespace baton
