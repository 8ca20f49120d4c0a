#include "baton/engine/layers/layer_call.h"
#include "baton/engine/operators/operator.h"

namespace baton {

Draft::Draft(Model& built, const LayerOptions& layer_options)
    : model(built), options(layer_options), lowering(builder, model, Mode::evaluation) {
  for (const auto& [name, type] : options.inputs) lowering.bind(name, builder.input(name, type));
  lowering.run();
}

std::string LayerCall::label() const {
  return fmt::format("layer '{}' ({})", name, settings.at("type").text());
}

void LayerCall::allow(Names keys) const {
  keys.insert(keys.end(), {"type", "name", "from"});
  settings.allow(keys);
}

std::string LayerCall::input(DType dtype) {
  if (inputs_.size() != 1) throw fault(Code::value, "takes one input, but 'from' lists {}", inputs_.size());
  return as_type(inputs_[0], dtype);
}

std::string LayerCall::as_type(const std::string& tensor, DType dtype) {
  return draft_.lowering.value(tensor).dtype() == dtype ? tensor
                                                        : add("Cast", {tensor}, {{"to", onnx_type(dtype)}});
}

std::string LayerCall::as_sequence(const std::string& tensor) {
  if (shape(tensor).size() == 3) return as_floats(tensor);
  throw fault(Code::shape, "takes [batch, steps, features], but gets {}", to_string(shape(tensor)))
      .hint("'embedding' makes that of token numbers, 'tokens' of a feature map, and 'reshape' of anything");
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

Initialization LayerCall::initialization(const Shape& shape, std::optional<Initialization> usual) {
  Setting& init = settings.get("init", draft_.options.init);
  const Initialization stated = read_initialization(init, shape);
  return usual && init.at("type").text() == "default" ? *usual : stated;
}

Names LayerCall::weight_and_bias(const Shape& shape, const std::string& part,
                                 std::optional<Initialization> usual) {
  const Initialization chosen = initialization(shape, usual);
  Names names = {weight(part + "weight", shape, chosen.weight)};
  if (settings.get("bias", true).boolean()) names.push_back(weight(part + "bias", {shape[0]}, chosen.bias));
  return names;
}

std::string LayerCall::weight_of(const Setting& setting) const {
  std::string found = find_in_scope(draft_, setting.text(), prefix_).value_or(setting.text()) + ".weight";
  if (draft_.model.weights.contains(found)) return found;
  throw setting.fault(Code::value, "there is no earlier weight '{}'", found)
      .hint(suggest(found, keys_of(draft_.model.state())));
}

std::string LayerCall::source(const Setting& setting) const {
  return resolve_source(draft_, setting, prefix_);
}

std::string LayerCall::constant(Tensor value) {
  return draft_.model.add_constant(name + "/constant", std::move(value));
}

// Tensors are named after their layer alone, because a name also selects dropout's random stream.
std::string LayerCall::add(const std::string& type, Names inputs, Attributes attributes, size_t output) {
  if (draft_.model.operations.size() >= kMaxOperations)
    throw fault(Code::limit, "the model passes the limit of {} operations", kMaxOperations);
  Names outputs(output);
  outputs.push_back(fmt::format("{}/{}{}", name, type, operations_++));
  draft_.model.operations.push_back(
      {type, std::move(inputs), outputs, std::move(attributes), label(), settings.where()});
  draft_.lowering.run();
  return outputs.back();
}

std::string LayerCall::linear(const std::string& x, const Names& weight_and_bias) {
  if (shape(x).size() == 2) {
    Names operands = weight_and_bias;
    operands.insert(operands.begin(), x);
    return add("Gemm", operands, {{"transB", int64_t{1}}});
  }
  const std::string product = add("MatMul", {x, transpose(weight_and_bias[0], {1, 0})});
  return weight_and_bias.size() == 1 ? product : add("Add", {product, weight_and_bias[1]});
}

std::string LayerCall::nest(const std::string& key, const std::string& input) {
  return build_layers(draft_, settings.get(key, Setting::list()), fmt::format("{}.{}.", name, key), input);
}

std::string LayerCall::repetition(int64_t index, const std::string& input) {
  const std::string part = fmt::format("{}.{}", name, index);
  std::string output = draft_.layer_outputs[part] =
      build_layers(draft_, settings.at("layers"), part + ".", input);
  Model& model = draft_.model;
  (prefix_.empty() ? model.layers : model.inner_layers)
      .push_back({part, "repeat", output, static_cast<int>(model.operations.size())});
  return output;
}

}  // namespace baton
