// Convolution and pooling. ONNX has channels first and the primitives have them last.
#include <algorithm>

#include "baton/engine/operators/operator.h"
#include "baton/engine/ops/window.h"

namespace baton {
namespace {

using Call = const OperatorCall&;

Value to_channels_last(const Value& x) {
  if (x.rank() < 3 || x.rank() > 5) {
    throw error(Code::shape, "needs [batch, channels] and one to three spatial axes, but gets {}",
                to_string(x.shape()));
  }
  return ops::move_axis(x, 1, -1);
}

Value to_channels_first(const Value& x) { return ops::move_axis(x, -1, 1); }

/// Splits each axis's total padding; `extra_first` says which side takes an odd element.
Ints split_padding(const Ints& totals, bool extra_first) {
  Ints pads(2 * totals.size());
  for (size_t axis = 0; axis < totals.size(); ++axis) {
    pads[axis] = extra_first ? totals[axis] - (totals[axis] / 2) : totals[axis] / 2;
    pads[axis + totals.size()] = totals[axis] - pads[axis];
  }
  return pads;
}

std::string padding_mode(Call call) {
  std::string mode = call.attributes.text("auto_pad", "NOTSET");
  if (mode != "NOTSET" && mode != "VALID" && mode != "SAME_UPPER" && mode != "SAME_LOWER") {
    throw error(Code::value, "auto_pad '{}' is unknown", mode);
  }
  return mode;
}

/// The attributes of Window, before any automatic padding.
Attributes stated_window(Call call, const Ints& kernel) {
  const size_t rank = call[0].shape().size() - 2;
  const Ints none(2 * rank, 0);
  Attributes attributes{{"kernel", kernel},
                        {"strides", call.attributes.ints("strides", Ints(rank, 1))},
                        {"dilations", call.attributes.ints("dilations", Ints(rank, 1))},
                        {"pads", padding_mode(call) == "NOTSET" ? call.attributes.ints("pads", none) : none}};
  check_window_attributes(attributes, rank);
  return attributes;
}

Attributes window(Call call, const Ints& kernel) {
  Attributes attributes = stated_window(call, kernel);
  const std::string mode = padding_mode(call);
  if (mode == "NOTSET" || mode == "VALID") {
    attributes.set("ceil", call.attributes.integer("ceil_mode", 0));
    return attributes;
  }
  Ints totals;
  for (size_t axis = 0; axis < kernel.size(); ++axis) {
    const int64_t size = call[0].shape()[axis + 2];
    const int64_t stride = attributes.ints("strides")[axis];
    const int64_t span = (attributes.ints("dilations")[axis] * (kernel[axis] - 1)) + 1;
    totals.push_back(std::max<int64_t>(0, ((ceil_div(size, stride) - 1) * stride) + span - size));
  }
  attributes.set("pads", split_padding(totals, mode == "SAME_LOWER"));
  return attributes;
}

Ints kernel_of(Call call) {
  if (call[1].rank() != call[0].rank()) {
    throw error(Code::shape, "the input is {}, but the weights are {}", to_string(call[0].shape()),
                to_string(call[1].shape()));
  }
  return {call[1].shape().begin() + 2, call[1].shape().end()};
}

Values conv(Call call) {
  Values inputs = {to_channels_last(call[0]), call[1]};
  if (call.has(2)) inputs.push_back(call[2]);
  Attributes attributes = window(call, kernel_of(call));
  attributes.set("groups", call.attributes.integer("group", 1));
  return {to_channels_first(call.builder.add("Conv", inputs, attributes)[0])};
}

Values pool(std::string_view primitive, Call call) {
  const Value x = to_channels_last(call[0]);
  Attributes attributes = window(call, call.attributes.ints("kernel_shape"));
  attributes.set("count_padding", call.attributes.integer("count_include_pad", 0));
  return {to_channels_first(call.builder.add(primitive, {x}, attributes)[0])};
}

}  // namespace

std::vector<Operator> window_operators() {
  return {
      {"Conv", conv},
      {"MaxPool", [](Call call) { return pool("MaxPool", call); }},
      {"AveragePool", [](Call call) { return pool("AveragePool", call); }},
      {"GlobalAveragePool",
       [](Call call) -> Values { return {ops::mean(call[0], ops::axes_from(call[0], 2))}; }},
  };
}

}  // namespace baton
