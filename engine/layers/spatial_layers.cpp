// Convolution and pooling layers. The input's rank decides whether they work in one, two or three dimensions.
#include <algorithm>

#include "baton/engine/layers/layer_call.h"

namespace baton {
namespace {

constexpr Range kExtent{.low = 1, .high = 1 << 20};

size_t spatial_rank(LayerCall& layer, const std::string& x) {
  const Shape& shape = layer.shape(x);
  if (shape.size() < 3 || shape.size() > 5) {
    throw layer.fault(Code::shape,
                      "takes [batch, channels, height, width], or one or three spatial axes, but gets {}",
                      to_string(shape));
  }
  return shape.size() - 2;
}

/// Reads kernel, stride, dilation (if `dilates`) and padding.
Attributes read_window(LayerCall& layer, size_t rank, Setting default_stride, bool dilates) {
  Setting& settings = layer.settings;
  const Ints kernel = settings.at("kernel").integers(rank, kExtent);
  const Ints dilations = dilates ? settings.get("dilation", 1).integers(rank, kExtent) : Ints(rank, 1);
  Attributes attributes{
      {"kernel_shape", kernel},
      {"strides", settings.get("stride", std::move(default_stride)).integers(rank, kExtent)}};
  if (dilates) attributes.set("dilations", dilations);

  const Setting& padding = settings.get("padding", 0);
  Ints pads(2 * rank, 0);
  if (padding.is_scalar() && !padding.text().empty() &&
      std::isalpha(static_cast<unsigned char>(padding.text()[0])) != 0) {
    const bool same = padding.choice({"same", "valid"}) == "same";
    for (size_t axis = 0; same && axis < rank; ++axis) {
      const int64_t total = dilations[axis] * (kernel[axis] - 1);
      pads[axis] = total / 2;
      pads[rank + axis] = total - pads[axis];
    }
  } else {
    const Ints sides = padding.integers(rank, {.low = 0, .high = kExtent.high});
    std::ranges::copy(sides, std::ranges::copy(sides, pads.begin()).out);
  }
  attributes.set("pads", pads);
  return attributes;
}

std::string conv(LayerCall& layer) {
  layer.allow({"filters", "kernel", "stride", "padding", "dilation", "groups", "bias", "init"});
  const int64_t filters = layer.settings.at("filters").integer();
  const std::string x = layer.input();
  Attributes attributes = read_window(layer, spatial_rank(layer, x), 1, true);
  const int64_t groups = layer.settings.get("groups", 1).integer();
  const int64_t channels = layer.shape(x)[1];
  if (channels % groups != 0 || filters % groups != 0) {
    throw layer.fault(Code::shape,
                      "{} groups must divide both the {} channels of its input {} and its {} filters", groups,
                      channels, to_string(layer.shape(x)), filters);
  }
  attributes.set("group", groups);
  Shape weight = attributes.ints("kernel_shape");
  weight.insert(weight.begin(), {filters, channels / groups});
  Names operands = layer.weight_and_bias(weight);
  operands.insert(operands.begin(), x);
  return layer.add("Conv", operands, attributes);
}

std::string pool(LayerCall& layer, bool maximum) {
  layer.allow({"kernel", "stride", "padding", "ceil_mode", maximum ? "dilation" : "count_include_pad"});
  const std::string x = layer.input();
  const size_t rank = spatial_rank(layer, x);
  Attributes attributes = read_window(layer, rank, layer.settings.at("kernel"), maximum);
  for (size_t axis = 0; axis < rank; ++axis) {
    if (attributes.ints("pads")[axis] < attributes.ints("kernel_shape")[axis]) continue;
    throw layer.fault(Code::shape, "its padding {} must be smaller than its kernel {}",
                      to_string(attributes.ints("pads")), to_string(attributes.ints("kernel_shape")));
  }
  attributes.set("ceil_mode", int64_t{layer.settings.get("ceil_mode", false).boolean()});
  if (!maximum)
    attributes.set("count_include_pad", int64_t{layer.settings.get("count_include_pad", true).boolean()});
  return layer.add(maximum ? "MaxPool" : "AveragePool", {x}, attributes);
}

// Turns a feature map into a sequence, [batch, places, channels].
std::string tokens(LayerCall& layer) {
  layer.allow({});
  const std::string x = layer.input();
  Ints order = {0};
  for (size_t axis = 0; axis < spatial_rank(layer, x); ++axis)
    order.push_back(static_cast<int64_t>(axis) + 2);
  order.push_back(1);
  return layer.reshape(layer.transpose(x, order), {0, -1, layer.shape(x)[1]});
}

// Gives [batch, channels], so a dense layer can follow with or without a flatten.
std::string global_avg_pool(LayerCall& layer) {
  layer.allow({});
  const std::string x = layer.input();
  spatial_rank(layer, x);
  return layer.add("Flatten", {layer.add("GlobalAveragePool", {x})});
}

}  // namespace

std::vector<LayerType> spatial_layers() {
  return {
      {"conv", conv},
      {"max_pool", [](LayerCall& layer) { return pool(layer, true); }},
      {"avg_pool", [](LayerCall& layer) { return pool(layer, false); }},
      {"global_avg_pool", global_avg_pool},
      {"tokens", tokens},
  };
}

}  // namespace baton
