// LSTM and GRU, with the parameter names and layout of PyTorch's modules, and the batch first.
#include <cmath>
#include "baton/engine/layers/layer_call.h"

namespace baton {
namespace {

struct CellType {
  const char* operation;
  /// For each of ONNX's gates, its place among PyTorch's.
  Ints gates;
};

/// ONNX's operands W, R and B for one level of the stack.
Names operands(LayerCall& layer, const CellType& cell, int64_t level, int64_t inputs, const Names& suffixes) {
  const int64_t units = layer.settings.at("units").integer();
  const int64_t gates = std::ssize(cell.gates);
  const Distribution usual{Distribution::Kind::uniform, 1 / std::sqrt(static_cast<double>(units))};
  const auto joined = [&](const std::string& stem, const Shape& shape) {
    const Initialization chosen =
        layer.initialization({gates * units, shape.back()}, Initialization{usual, usual});
    Names directions;
    for (const std::string& suffix : suffixes) {
      const std::string weight = layer.weight(fmt::format("{}_l{}{}", stem, level, suffix), shape,
                                              shape.size() == 1 ? chosen.bias : chosen.weight);
      directions.push_back(
          layer.add("Gather", {layer.reshape(weight, {gates, -1}), layer.integers(cell.gates)}));
    }
    Shape all = shape;
    all.insert(all.begin(), std::ssize(suffixes));
    return layer.reshape(layer.add("Concat", directions, {{"axis", int64_t{0}}}), all);
  };
  Names names = {joined("weight_ih", {gates * units, inputs}), joined("weight_hh", {gates * units, units})};
  if (!layer.settings.get("bias", true).boolean()) return names;
  names.push_back(layer.add("Concat",
                            {joined("bias_ih", {gates * units}), joined("bias_hh", {gates * units})},
                            {{"axis", int64_t{1}}}));
  return names;
}

std::string recurrent(LayerCall& layer, const CellType& cell) {
  layer.allow({"units", "depth", "bidirectional", "last", "dropout", "bias", "init"});
  Setting& settings = layer.settings;
  const int64_t depth = settings.get("depth", 1).integer({.low = 1, .high = 1000});
  const bool both_ways = settings.get("bidirectional", false).boolean();
  const bool last = settings.get("last", false).boolean();
  const double dropout = settings.get("dropout", 0).number(kBelowOne);
  Attributes attributes{{"hidden_size", settings.at("units").integer()},
                        {"direction", both_ways ? "bidirectional" : "forward"}};
  if (cell.gates.size() == 3) attributes.set("linear_before_reset", int64_t{1});

  // Steps first, which is the only layout that all runtimes have.
  std::string x = layer.transpose(layer.as_sequence(layer.input()), {1, 0, 2});
  for (int64_t level = 0; level < depth; ++level) {
    if (level > 0 && dropout > 0) x = layer.add("Dropout", {x, layer.number(dropout)});
    Names inputs =
        operands(layer, cell, level, layer.shape(x)[2], both_ways ? Names{"", "_reverse"} : Names{""});
    inputs.insert(inputs.begin(), x);
    if (last && level + 1 == depth)
      return layer.reshape(layer.transpose(layer.add(cell.operation, inputs, attributes, 1), {1, 0, 2}),
                           {0, -1});
    x = layer.reshape(layer.transpose(layer.add(cell.operation, inputs, attributes), {0, 2, 1, 3}),
                      {0, 0, -1});
  }
  return layer.transpose(x, {1, 0, 2});
}

std::string lstm(LayerCall& layer) { return recurrent(layer, {"LSTM", {0, 3, 1, 2}}); }
std::string gru(LayerCall& layer) { return recurrent(layer, {"GRU", {1, 0, 2}}); }

}  // namespace

std::vector<LayerType> recurrent_layers() { return {{"lstm", lstm}, {"gru", gru}}; }

}  // namespace baton
