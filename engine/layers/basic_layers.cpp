// Layers that work on any tensor: dense, activations, normalisation, dropout, and those that join branches.
#include <numeric>
#include "baton/engine/layers/layer_call.h"

namespace baton {
namespace {

std::string plain(LayerCall& layer, const std::string& operation) {
  layer.allow({});
  return layer.add(operation, {layer.input()});
}

/// The weight of an earlier layer, and a bias of its own.
Names tied_weight_and_bias(LayerCall& layer, const Setting& tie, int64_t inputs) {
  Names operands = {layer.weight_of(tie)};
  const Shape shape = layer.shape(operands[0]);
  const Shape needed = {layer.settings.get("units", shape.empty() ? 1 : shape[0]).integer(), inputs};
  if (shape != needed)
    throw layer.fault(Code::shape, "needs a weight of {}, but '{}' is {}", to_string(needed), operands[0],
                      to_string(shape));
  if (layer.settings.get("bias", true).boolean())
    operands.push_back(layer.weight("bias", {shape[0]}, layer.initialization(shape).bias));
  return operands;
}

std::string dense(LayerCall& layer) {
  layer.allow({"units", "inputs", "bias", "init", "tie"});
  const std::string x = layer.input();
  const Shape shape = layer.shape(x);
  if (shape.size() != 2 && shape.size() != 3) {
    throw layer
        .fault(Code::shape, "takes [batch, features] or [batch, steps, features], such as {}, but gets {}",
               to_string(Shape{shape[0], element_count(shape) / shape[0]}), to_string(shape))
        .hint("put a 'flatten' before it");
  }
  if (const Setting* stated = layer.settings.find("inputs");
      stated != nullptr && stated->integer() != shape.back()) {
    Shape expected = shape;
    expected.back() = stated->integer();
    throw layer.fault(Code::shape, "expects {}, but gets {}", to_string(expected), to_string(shape))
        .hint("'inputs' can be left out; it is only checked");
  }
  if (const Setting* tie = layer.settings.find("tie"))
    return layer.linear(x, tied_weight_and_bias(layer, *tie, shape.back()));
  return layer.linear(x, layer.weight_and_bias({layer.settings.at("units").integer(), shape.back()}));
}

constexpr Distribution kOnes{.scale = 1};

Attributes epsilon(LayerCall& layer) {
  return {{"epsilon", static_cast<float>(layer.settings.get("eps", 1e-5).number(kPositive))}};
}

int64_t channels_of(LayerCall& layer, const std::string& x) {
  if (layer.shape(x).size() < 2)
    throw layer.fault(Code::shape, "needs a channel axis, but gets {}", to_string(layer.shape(x)));
  return layer.shape(x)[1];
}

std::string batch_norm(LayerCall& layer) {
  layer.allow({"momentum", "eps"});
  const std::string x = layer.input();
  const Shape channels = {channels_of(layer, x)};
  Attributes attributes = epsilon(layer);
  attributes.set("momentum", static_cast<float>(1 - layer.settings.get("momentum", 0.1).number(kFraction)));
  return layer.add("BatchNormalization",
                   {x, layer.weight("weight", channels, kOnes), layer.weight("bias", channels, {}),
                    layer.weight("running_mean", channels, {}, Role::statistic),
                    layer.weight("running_var", channels, kOnes, Role::statistic)},
                   attributes);
}

std::string last_axis_norm(LayerCall& layer) {
  layer.allow({"eps"});
  const std::string x = layer.input();
  channels_of(layer, x);
  return layer_norm(layer, x, "");
}

// ONNX's GroupNormalization changed its meaning with opset 21, so runtimes agree better on this form.
std::string group_norm(LayerCall& layer) {
  layer.allow({"groups", "eps"});
  const std::string x = layer.input();
  const int64_t channels = channels_of(layer, x);
  const int64_t groups = layer.settings.at("groups").integer();
  if (channels % groups != 0)
    throw layer.fault(Code::shape, "{} groups do not divide the {} channels of {}", groups, channels,
                      to_string(layer.shape(x)));
  const auto filled = [&](float value) {
    return layer.constant(Tensor::floats({groups}, std::vector<float>(groups, value)));
  };
  const std::string grouped = layer.add(
      "InstanceNormalization", {layer.reshape(x, {0, groups, -1}), filled(1), filled(0)}, epsilon(layer));
  const std::string normalized = layer.add("Reshape", {grouped, layer.add("Shape", {x})});
  Shape along(layer.shape(x).size() - 1, 1);
  along[0] = channels;
  const std::string scaled =
      layer.add("Mul", {normalized, layer.reshape(layer.weight("weight", {channels}, kOnes), along)});
  return layer.add("Add", {scaled, layer.reshape(layer.weight("bias", {channels}, {}), along)});
}

std::string dropout(LayerCall& layer) {
  layer.allow({"p"});
  return layer.add("Dropout", {layer.input(), layer.number(layer.settings.get("p", 0.5).number(kBelowOne))});
}

/// Shrinks each sample to a length of at most `clip`, and adds Gaussian noise.
std::string noise(LayerCall& layer) {
  layer.allow({"clip", "std"});
  const std::string x = layer.input();
  const double clip = layer.settings.at("clip").number({.low = 1e-15, .high = 1e15});
  Ints axes(layer.shape(x).size() - 1);
  std::iota(axes.begin(), axes.end(), 1);
  if (axes.empty())
    throw layer.fault(Code::shape, "needs samples of at least one axis, but gets {}",
                      to_string(layer.shape(x)));
  const std::string squares = layer.add("ReduceSumSquare", {x, layer.integers(axes)});
  const std::string length = layer.add("Sqrt", {layer.add("Max", {squares, layer.number(clip * clip)})});
  std::string clipped = layer.add("Mul", {x, layer.add("Div", {layer.number(clip), length})});
  layer.add_noise(static_cast<float>(layer.settings.at("std").number(kNonNegative)));
  return clipped;
}

std::string relu6(LayerCall& layer) {
  layer.allow({});
  return layer.add("Clip", {layer.input(), layer.number(0), layer.number(6)});
}

std::string leaky_relu(LayerCall& layer) {
  layer.allow({"slope"});
  return layer.add("LeakyRelu", {layer.input()},
                   {{"alpha", static_cast<float>(layer.settings.get("slope", 0.01).number())}});
}

std::string silu(LayerCall& layer) {
  layer.allow({});
  const std::string x = layer.input();
  return layer.add("Mul", {x, layer.add("Sigmoid", {x})});
}

std::string softmax(LayerCall& layer) {
  layer.allow({"axis"});
  return layer.add("Softmax", {layer.input()}, {{"axis", layer.settings.get("axis", -1).integer({})}});
}

Names joined_inputs(LayerCall& layer) {
  if (layer.inputs().size() < 2)
    throw layer.fault(Code::value, "needs two or more inputs").hint("list them in 'from: [A, B]'");
  Names inputs;
  for (const std::string& input : layer.inputs()) inputs.push_back(layer.as_floats(input));
  return inputs;
}

std::string add(LayerCall& layer) {
  layer.allow({});
  std::string sum;
  for (const std::string& input : joined_inputs(layer)) {
    // Broadcasting across ranks would line a batch axis up with a feature axis.
    if (!sum.empty() && layer.shape(sum).size() != layer.shape(input).size()) {
      throw layer.fault(Code::shape, "cannot add {} and {}", to_string(layer.shape(sum)),
                        to_string(layer.shape(input)));
    }
    sum = sum.empty() ? input : layer.add("Add", {sum, input});
  }
  return sum;
}

/// The `axis` setting, which must not be the batch.
int64_t sample_axis(LayerCall& layer, const std::string& x) {
  const int64_t axis = layer.settings.get("axis", 1).integer({});
  if (axis == 0 || axis == -std::ssize(layer.shape(x)))
    throw layer.fault(Code::shape, "axis {} is the batch", axis);
  return axis;
}

std::string mean(LayerCall& layer) {
  layer.allow({"axis"});
  const std::string x = layer.input();
  return layer.add("ReduceMean", {x, layer.integers({sample_axis(layer, x)})}, {{"keepdims", int64_t{0}}});
}

std::string select_index(LayerCall& layer) {
  layer.allow({"axis", "index"});
  const std::string x = layer.input();
  const std::string index = layer.constant(Tensor::integers({}, {layer.settings.at("index").integer({})}));
  return layer.add("Gather", {x, index}, {{"axis", sample_axis(layer, x)}});
}

std::string reshape(LayerCall& layer) {
  layer.allow({"shape"});
  const std::string x = layer.input();
  Ints shape = {0};
  for (const Setting& size : layer.settings.at("shape").items())
    shape.push_back(size.integer({}) == -1 ? -1 : size.integer());
  return layer.reshape(x, shape);
}

std::string concat(LayerCall& layer) {
  layer.allow({"axis"});
  const Names inputs = joined_inputs(layer);
  return layer.add("Concat", inputs, {{"axis", sample_axis(layer, inputs[0])}});
}

std::string repeat(LayerCall& layer) {
  layer.allow({"times", "layers"});
  const int64_t times = layer.settings.at("times").integer({.low = 1, .high = 10'000});
  if (layer.settings.at("layers").items().empty()) throw layer.fault(Code::value, "has no layers to repeat");
  std::string x = layer.input();
  for (int64_t index = 0; index < times; ++index) x = layer.repetition(index, x);
  return x;
}

std::string residual(LayerCall& layer) {
  layer.allow({"layers", "shortcut"});
  layer.settings.at("layers");
  const std::string x = layer.input();
  const std::string body = layer.nest("layers", x);
  const std::string shortcut = layer.nest("shortcut", x);
  if (layer.shape(body) != layer.shape(shortcut)) {
    throw layer
        .fault(Code::shape, "its layers give {}, but its shortcut gives {}", to_string(layer.shape(body)),
               to_string(layer.shape(shortcut)))
        .hint("give it a 'shortcut' that changes the shape too, such as a conv with kernel 1");
  }
  return layer.add("Add", {body, shortcut});
}

}  // namespace

std::string layer_norm(LayerCall& layer, const std::string& x, const std::string& part) {
  const Shape features = {layer.shape(x).back()};
  return layer.add(
      "LayerNormalization",
      {x, layer.weight(part + "weight", features, kOnes), layer.weight(part + "bias", features, {})},
      epsilon(layer));
}

std::vector<LayerType> basic_layers() {
  return {
      {"dense", dense},
      {"batch_norm", batch_norm},
      {"layer_norm", last_axis_norm},
      {"group_norm", group_norm},
      {"dropout", dropout},
      {"noise", noise},
      {"flatten", [](LayerCall& layer) { return plain(layer, "Flatten"); }},
      {"relu", [](LayerCall& layer) { return plain(layer, "Relu"); }},
      {"relu6", relu6},
      {"leaky_relu", leaky_relu},
      {"gelu", [](LayerCall& layer) { return plain(layer, "Gelu"); }},
      {"silu", silu},
      {"sigmoid", [](LayerCall& layer) { return plain(layer, "Sigmoid"); }},
      {"tanh", [](LayerCall& layer) { return plain(layer, "Tanh"); }},
      {"softmax", softmax},
      {"add", add},
      {"concat", concat},
      {"residual", residual},
      {"repeat", repeat},
      {"mean", mean},
      {"select", select_index},
      {"reshape", reshape},
  };
}

}  // namespace baton
