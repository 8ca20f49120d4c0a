// Convolution and pooling. ONNX has channels first and the primitives have them last.
#include <algorithm>

#include <utility>
#include "baton/engine/operators/operator.h"
#include "baton/engine/primitives/window.h"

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
  return call.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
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

Value conv(Call call) {
  Values inputs = {to_channels_last(call[0]), call[1]};
  if (call.has(2)) inputs.push_back(call[2]);
  Attributes attributes = window(call, kernel_of(call));
  attributes.set("groups", call.attributes.integer("group", 1));
  attributes.set("ceil", int64_t{0});
  return to_channels_first(call.builder.add("Conv", inputs, attributes)[0]);
}

// The input gradient of the convolution that leads from the output back to the input.
Value conv_transpose(Call call) {
  const Value x = to_channels_last(call[0]);
  Attributes attributes = stated_window(call, kernel_of(call));
  const size_t rank = x.shape().size() - 2;
  const Ints extra = call.attributes.ints("output_padding", Ints(rank, 0));
  const Ints stated = call.attributes.ints("output_shape", {});
  if (extra.size() != rank || (!stated.empty() && stated.size() < rank)) {
    throw error(Code::shape, "output_padding {} or output_shape {} does not fit {}", to_string(extra),
                to_string(stated), to_string(call[0].shape()));
  }
  element_count(extra);
  element_count(stated);
  const std::string mode = padding_mode(call);
  Ints whole;
  Ints totals;
  for (size_t axis = 0; axis < rank; ++axis) {
    const int64_t size = x.shape()[axis + 1];
    const int64_t stride = attributes.ints("strides")[axis];
    whole.push_back((stride * (size - 1)) +
                    (attributes.ints("dilations")[axis] * (attributes.ints("kernel")[axis] - 1)) + 1);
    totals.push_back(whole[axis] + extra[axis] -
                     (stated.empty() ? size * stride : stated[stated.size() - rank + axis]));
  }
  Ints pads = stated.empty() && !mode.starts_with("SAME") ? attributes.ints("pads")
                                                          : split_padding(totals, mode != "SAME_UPPER");

  // A negative padding adds places that no window reaches.
  const int64_t groups = call.attributes.integer("group", 1);
  Shape reached = x.shape();
  reached.back() = element_count(Shape{call[1].dim(1), groups});
  Shape shape = reached;
  Ints starts(shape.size(), 0);
  for (size_t axis = 0; axis < rank; ++axis) {
    if (totals[axis] < 0 && !stated.empty()) pads[rank + axis] += std::exchange(pads[axis], 0);
    int64_t& before = pads[axis];
    int64_t& after = pads[rank + axis] -= extra[axis];
    shape[axis + 1] = whole[axis] - before - after;
    starts[axis + 1] = std::max<int64_t>(-before, 0);
    before = std::max<int64_t>(before, 0);
    after = std::max<int64_t>(after, 0);
    reached[axis + 1] = whole[axis] - before - after;
  }
  attributes.set("pads", pads);
  attributes.set("groups", groups);
  attributes.set("input_shape", reached);
  const Value spread = call.builder.add("ConvInputGrad", {x, call[1]}, attributes)[0];
  const Value y = to_channels_first(ops::unslice(spread, starts, Ints(shape.size(), 1), shape));
  return call.has(2) ? y + along_channels(call[2], y) : y;
}

Value pooled(std::string_view primitive, Call call, const Value& x, bool count_padding) {
  const Value input = to_channels_last(ops::cast(x, DType::f32));
  Attributes attributes = window(call, call.attributes.ints("kernel_shape"));
  attributes.set("count_padding", int64_t{count_padding});
  return ops::cast(to_channels_first(call.builder.add(primitive, {input}, attributes)[0]), x.dtype());
}

Value max_pool(Call call) { return pooled("MaxPool", call, call[0], false); }
Value average_pool(Call call) {
  return pooled("AveragePool", call, call[0], call.attributes.flag("count_include_pad"));
}
Value global_average_pool(Call call) { return ops::mean(call[0], ops::axes_from(call[0], 2)); }
Value global_max_pool(Call call) { return ops::reduce("ReduceMax", call[0], ops::axes_from(call[0], 2)); }

}  // namespace

std::vector<Operator> window_operators() {
  return {
      {"Conv", single<conv>},
      {"ConvTranspose", single<conv_transpose>},
      {"MaxPool", single<max_pool>, {}, "no output of indices"},
      {"AveragePool", single<average_pool>},
      {"GlobalAveragePool", single<global_average_pool>},
      {"GlobalMaxPool", single<global_max_pool>},
  };
}

}  // namespace baton
