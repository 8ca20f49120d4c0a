// Embeddings, attention and transformer blocks, with the parameter names of PyTorch's modules.
#include <cmath>
#include "baton/engine/layers/layer_call.h"

namespace baton {
namespace {

std::string embedding(LayerCall& layer) {
  layer.allow({"vocabulary", "units", "init"});
  const Shape shape = {layer.settings.at("vocabulary").integer(), layer.settings.at("units").integer()};
  const std::string table = layer.weight(
      "weight", shape, layer.initialization(shape, Initialization{{Distribution::Kind::normal, 1}}).weight);
  return layer.add("Gather", {table, layer.input(DType::i64)});
}

std::string sizes(LayerCall& layer, const std::string& x, int64_t first, int64_t end) {
  return layer.add("Shape", {x}, {{"start", first}, {"end", end}});
}

std::string position_embedding(LayerCall& layer) {
  layer.allow({"length", "init"});
  const std::string x = layer.as_sequence(layer.input());
  const Shape shape = {layer.settings.get("length", layer.shape(x)[1]).integer(), layer.shape(x)[2]};
  if (shape[0] < layer.shape(x)[1])
    throw layer.fault(Code::shape, "has {} positions, but gets {}", shape[0], to_string(layer.shape(x)));
  const std::string table =
      layer.weight("weight", shape,
                   layer.initialization(shape, Initialization{{Distribution::Kind::normal, 0.02}}).weight);
  return layer.add("Add", {x, layer.add("Slice", {table, layer.integers({0}), sizes(layer, x, 1, 2)})});
}

std::string thinned(LayerCall& layer, const std::string& x, double probability) {
  return probability == 0 ? x : layer.add("Dropout", {x, layer.number(probability)});
}

/// Takes the scores of [batch, heads, asking, asked] that `causal` and `mask` forbid to minus infinity.
std::string masked(LayerCall& layer, std::string scores) {
  if (layer.settings.get("causal", false).boolean()) {
    const std::string never = layer.add("ConstantOfShape", {sizes(layer, scores, 2, 4)},
                                        {{"value", Tensor::floats({1}, {-INFINITY})}});
    scores =
        layer.add("Add", {scores, layer.add("Trilu", {never, layer.constant(Tensor::integers({}, {1}))})});
  }
  const Setting* setting = layer.settings.find("mask");
  if (setting == nullptr) return scores;
  const std::string mask = layer.source(*setting);
  if (const Shape needed = {layer.shape(scores)[0], layer.shape(scores)[3]}; layer.shape(mask) != needed) {
    throw layer.fault(Code::shape, "its mask must be {}, but is {}", to_string(needed),
                      to_string(layer.shape(mask)));
  }
  // Finite, so that a sample that is all padding gives numbers.
  return layer.add("Where", {layer.reshape(layer.as_type(mask, DType::boolean), {0, 1, 1, -1}), scores,
                             layer.number(-1e30)});
}

/// torch.nn.MultiheadAttention, in which `asking` attends to `asked`.
std::string attend(LayerCall& layer, const std::string& asking, const std::string& asked,
                   const std::string& part, double dropout) {
  const int64_t width = layer.shape(asking)[2];
  const int64_t heads = layer.settings.at("heads").integer();
  if (width % heads != 0 || layer.shape(asked)[2] != width) {
    throw layer.fault(
        Code::shape,
        "its inputs need the same number of features, which its {} heads divide, but are {} and {}", heads,
        to_string(layer.shape(asking)), to_string(layer.shape(asked)));
  }
  const int64_t head_size = width / heads;
  const double bound = 1 / std::sqrt(static_cast<double>(width));
  const Names packed =
      layer.weight_and_bias({3 * width, width}, part + "in_proj_",
                            Initialization{{Distribution::Kind::uniform, std::sqrt(1.5) * bound}});
  const auto third = [&](const std::string& whole, int64_t index, int64_t axis) {
    return layer.add("Slice", {whole, layer.integers({index * width}), layer.integers({(index + 1) * width}),
                               layer.integers({axis})});
  };
  const std::string from_asking = layer.linear(asking, packed);
  const std::string from_asked = asked == asking ? from_asking : layer.linear(asked, packed);
  const auto by_head = [&](const std::string& all, int64_t index) {
    return layer.transpose(layer.reshape(third(all, index, 2), {0, 0, heads, head_size}), {0, 2, 1, 3});
  };
  const std::string query = layer.add(
      "Mul", {by_head(from_asking, 0), layer.number(1 / std::sqrt(static_cast<double>(head_size)))});
  const std::string key = layer.transpose(by_head(from_asked, 1), {0, 1, 3, 2});
  const std::string shares =
      thinned(layer, layer.add("Softmax", {masked(layer, layer.add("MatMul", {query, key}))}), dropout);
  const std::string mixed = layer.add("MatMul", {shares, by_head(from_asked, 2)});
  const std::string joined = layer.reshape(layer.transpose(mixed, {0, 2, 1, 3}), {0, 0, width});
  return layer.linear(joined, layer.weight_and_bias({width, width}, part + "out_proj.",
                                                    Initialization{{Distribution::Kind::uniform, bound}}));
}

std::string attention(LayerCall& layer) {
  layer.allow({"heads", "causal", "mask", "dropout", "bias", "init"});
  const Names& inputs = layer.inputs();
  if (inputs.empty() || inputs.size() > 2)
    throw layer.fault(Code::value, "takes one or two inputs, but 'from' lists {}", inputs.size());
  const std::string asking = layer.as_sequence(inputs[0]);
  const std::string asked = inputs.size() == 1 ? asking : layer.as_sequence(inputs[1]);
  return attend(layer, asking, asked, "", layer.settings.get("dropout", 0).number(kBelowOne));
}

/// torch.nn.TransformerEncoderLayer.
std::string transformer(LayerCall& layer) {
  layer.allow(
      {"heads", "hidden", "activation", "norm_first", "causal", "mask", "dropout", "eps", "bias", "init"});
  Setting& settings = layer.settings;
  const double dropout = settings.get("dropout", 0.1).number(kBelowOne);
  const bool norm_first = settings.get("norm_first", false).boolean();
  const auto block = [&](const std::string& x, const std::string& norm, const auto& branch) {
    const std::string sum =
        layer.add("Add", {x, thinned(layer, branch(norm_first ? layer_norm(layer, x, norm) : x), dropout)});
    return norm_first ? sum : layer_norm(layer, sum, norm);
  };
  const std::string attended = block(layer.as_sequence(layer.input()), "norm1.", [&](const std::string& x) {
    return attend(layer, x, x, "self_attn.", dropout);
  });
  return block(attended, "norm2.", [&](const std::string& x) {
    const int64_t width = layer.shape(x)[2];
    const int64_t hidden = settings.get("hidden", 2048).integer();
    const char* activation =
        settings.get("activation", "relu").choice({"relu", "gelu"}) == "relu" ? "Relu" : "Gelu";
    const std::string wide =
        layer.add(activation, {layer.linear(x, layer.weight_and_bias({hidden, width}, "linear1."))});
    const std::string kept = thinned(layer, wide, dropout);
    return layer.linear(kept, layer.weight_and_bias({width, hidden}, "linear2."));
  });
}

}  // namespace

std::vector<LayerType> sequence_layers() {
  return {{"embedding", embedding},
          {"position_embedding", position_embedding},
          {"attention", attention},
          {"transformer", transformer}};
}

}  // namespace baton
