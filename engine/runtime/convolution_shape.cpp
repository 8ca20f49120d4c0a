#include "baton/engine/runtime/convolution_shape.h"

namespace baton {
namespace {

using Direction = ConvolutionShape::Direction;

Direction direction_of(std::string_view primitive) {
  if (primitive == "Conv") return Direction::forward;
  return primitive == "ConvInputGrad" ? Direction::to_input : Direction::to_weights;
}

}  // namespace

ConvolutionShape::ConvolutionShape(const KernelRequest& request)
    : direction(direction_of(request.primitive)),
      window((direction == Direction::to_input ? request.outputs[0]
                                               : request.inputs[direction == Direction::forward ? 0 : 1])
                 .shape,
             request.attributes),
      filters((direction == Direction::to_weights ? request.outputs[0] : request.inputs[1]).shape[0]),
      groups(request.attributes.integer("groups")),
      has_bias(request.inputs.size() == 3) {}

std::optional<Product> ConvolutionShape::as_product() const {
  if (groups > 1 || window.taps() > 1 || element_count(window.strides) > 1 || window.input != window.output)
    return std::nullopt;
  const int64_t positions = window.samples * window.input_positions();
  if (direction == Direction::forward) return Product{1, positions, filters, window.channels, false, true};
  if (direction == Direction::to_input) return Product{1, positions, window.channels, filters};
  return Product{1, filters, window.channels, positions, true, false};
}

}  // namespace baton
