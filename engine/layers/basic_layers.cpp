// Layers that work on any tensor: dense, activations, normalisation, dropout, and those that join branches.
#include "baton/engine/layers/layer_call.h"

namespace baton {
namespace {

std::string plain(LayerCall& layer, const std::string& operation) {
  layer.allow({});
  return layer.add(operation, {layer.input()});
}

std::string number(LayerCall& layer, double value) {
  return layer.constant(Tensor::floats({}, {static_cast<float>(value)}));
}

std::string dense(LayerCall& layer) {
  layer.allow({"units", "inputs", "bias", "init"});
  const int64_t units = layer.settings.at("units").integer();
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
  Names operands = layer.weight_and_bias({units, shape.back()});
  if (shape.size() == 2) {
    operands.insert(operands.begin(), x);
    return layer.add("Gemm", operands, {{"transB", int64_t{1}}});
  }
  const std::string product =
      layer.add("MatMul", {x, layer.add("Transpose", {operands[0]}, {{"perm", Ints{1, 0}}})});
  return operands.size() == 1 ? product : layer.add("Add", {product, operands[1]});
}

std::string batch_norm(LayerCall& layer) {
  layer.allow({"momentum", "eps"});
  const std::string x = layer.input();
  if (layer.shape(x).size() < 2)
    throw layer.fault(Code::shape, "needs a channel axis, but gets {}", to_string(layer.shape(x)));
  const Shape channels = {layer.shape(x)[1]};
  constexpr Distribution kOnes{.scale = 1};
  return layer.add(
      "BatchNormalization",
      {x, layer.weight("weight", channels, kOnes), layer.weight("bias", channels, {}),
       layer.weight("running_mean", channels, {}, Role::statistic),
       layer.weight("running_var", channels, kOnes, Role::statistic)},
      {{"epsilon", static_cast<float>(layer.settings.get("eps", 1e-5).number(kPositive))},
       {"momentum", static_cast<float>(1 - layer.settings.get("momentum", 0.1).number(kFraction))}});
}

std::string dropout(LayerCall& layer) {
  layer.allow({"p"});
  return layer.add("Dropout", {layer.input(), number(layer, layer.settings.get("p", 0.5).number(kBelowOne))});
}

std::string relu6(LayerCall& layer) {
  layer.allow({});
  return layer.add("Clip", {layer.input(), number(layer, 0), number(layer, 6)});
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

std::string concat(LayerCall& layer) {
  layer.allow({"axis"});
  const Names inputs = joined_inputs(layer);
  const int64_t axis = layer.settings.get("axis", 1).integer({});
  if (axis == 0 || axis == -std::ssize(layer.shape(inputs[0])))
    throw layer.fault(Code::shape, "axis {} is the batch", axis);
  return layer.add("Concat", inputs, {{"axis", axis}});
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

std::vector<LayerType> basic_layers() {
  return {
      {"dense", dense},
      {"batch_norm", batch_norm},
      {"dropout", dropout},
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
  };
}

}  // namespace baton
