#include "baton/engine/backends/gpu/library.h"

namespace baton::gpu {
namespace {

Ints in_two_or_more(Ints values, int64_t missing) {
  if (values.size() == 1) values.insert(values.begin(), missing);
  return values;
}

Shape with_ends(int64_t first, Shape spatial, int64_t last) {
  spatial.insert(spatial.begin(), first);
  spatial.push_back(last);
  return spatial;
}

}  // namespace

LibraryConvolution::LibraryConvolution(const ConvolutionShape& shape, DType type)
    : direction(shape.direction),
      dtype(type),
      samples(shape.window.samples),
      channels(shape.window.channels),
      filters(shape.filters),
      groups(shape.groups),
      input(in_two_or_more(shape.window.input, 1)),
      output(in_two_or_more(shape.window.output, 1)),
      kernel(in_two_or_more(shape.window.kernel, 1)),
      strides(in_two_or_more(shape.window.strides, 1)),
      dilations(in_two_or_more(shape.window.dilations, 1)),
      pads_begin(in_two_or_more(shape.window.pads_begin, 0)),
      pads_end(in_two_or_more(shape.window.pads_end, 0)) {}

std::array<Shape, 3> LibraryConvolution::shapes() const {
  return {with_ends(samples, input, channels), with_ends(filters, kernel, channels / groups),
          with_ends(samples, output, filters)};
}

}  // namespace baton::gpu
