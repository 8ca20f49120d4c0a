#include "baton/engine/pretrained/encoder_blocks.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "baton/engine/model/initializer.h"

namespace baton {

void EncoderBlocks::read_shape(int64_t usual_width, double usual_epsilon) {
  shape.blocks = config.count("num_hidden_layers", 12);
  shape.width = config.count("hidden_size", usual_width);
  shape.inner_width = config.count("intermediate_size", 3072);
  shape.epsilon = static_cast<float>(config.number("layer_norm_eps", usual_epsilon));
  count_heads("num_attention_heads");
}

void EncoderBlocks::count_heads(const std::string& key) {
  shape.heads = shape.shared_heads = config.count(key, 12);
  shape.head_size = shape.width / shape.heads;
  if (shape.width % shape.heads != 0) throw config.refusal(key);
}

// Lowering finds this pattern, and makes one kernel of it.
std::string EncoderBlocks::attention(const AttentionModules& modules, const std::string& x,
                                     const std::string& mask, double dropped) {
  const auto project = [&](size_t index, const Ints& order) {
    const std::string all =
        linear(modules.query_key_value.at(index), x, {shape.width, shape.width}, modules.has_bias);
    return add("Transpose", {split_heads(all)}, {{"perm", order}});
  };
  const auto number = [&](float value) { return constant(Tensor::floats({}, {value})); };
  const std::string query = project(0, {0, 2, 1, 3});
  const std::string key = project(1, {0, 2, 3, 1});
  const std::string value = project(2, {0, 2, 1, 3});
  enter(modules.whole);
  std::string scores = add("MatMul", {query, key});
  scores = add("Mul", {scores, number(1 / std::sqrt(static_cast<float>(shape.head_size)))});
  if (!mask.empty()) scores = add("Where", {mask, scores, number(-FLT_MAX)});
  std::string mixed = add("MatMul", {dropout(add("Softmax", {scores}), dropped), value});
  mixed = add("Transpose", {mixed}, {{"perm", Ints{0, 2, 1, 3}}});
  mixed = add("Reshape", {mixed, integers({0, 0, shape.width})});
  return linear(modules.output, mixed, {shape.width, shape.width}, true);
}

std::string EncoderBlocks::mlp(const std::string& first, const std::string& second, const std::string& x,
                               const std::string& activation_key) {
  std::string y = linear(first, x, {shape.inner_width, shape.width}, true);
  const std::string activation = config.text(activation_key, "gelu");
  if (activation == "relu") {
    y = add("Relu", {y});
  } else if (activation == "gelu" || activation == "gelu_new" || activation == "gelu_pytorch_tanh") {
    y = add("Gelu", {y}, {{"approximate", std::string(activation == "gelu" ? "none" : "tanh")}});
  } else {
    throw config.refusal(activation_key);
  }
  return linear(second, y, {shape.width, shape.inner_width}, true);
}

std::string EncoderBlocks::first_token(const std::string& x) {
  return add("Gather", {x, constant(Tensor::integers({}, {0}))}, {{"axis", int64_t{1}}});
}

void EncoderBlocks::draw_linear(const std::string& module, const Shape& weight_shape) {
  const Distribution spread{Distribution::Kind::normal, config.number("initializer_range", 0.02)};
  unread()[module + ".weight"] = draw(spread, weight_shape, options.seed, module + ".weight");
  unread()[module + ".bias"] = Tensor::zeros({DType::f32, {weight_shape[0]}});
  result().new_weights.insert({module + ".weight", module + ".bias"});
}

std::string EncoderBlocks::head_linear(const std::string& module, const std::string& x) {
  if (find_stored(module + ".weight") == unread().end()) draw_linear(module, {shape.width, shape.width});
  result().outer_weights.insert(module + ".weight");
  return linear(module, x, {shape.width, shape.width}, true);
}

void EncoderBlocks::take_rows_of(const std::string& name) {
  const auto found = unread().find(name);
  // Reading a weight that is missing or misshapen says so.
  if (found == unread().end() || found->second.shape().empty() || found->second.shape()[0] != options.outputs)
    return;
  const Tensor stored = found->second.clone();
  found->second = Tensor(stored.type());
  for (int64_t row = 0; row < options.outputs; ++row)
    found->second.rows(row, 1).assign(stored.rows(options.stored_rows.at(row), 1));
}

void EncoderBlocks::classifier(const std::string& module, const std::string& x, int64_t width) {
  if (options.stored_rows.empty()) {
    draw_linear(module, {options.outputs, width});
  } else if (!std::ranges::is_sorted(options.stored_rows)) {
    take_rows_of(module + ".weight");
    take_rows_of(module + ".bias");
  }
  result().outer_weights.insert(module + ".weight");
  result().model.outputs = {
      end_layer("classifier", "linear", linear(module, x, {options.outputs, width}, true))};
}

}  // namespace baton
