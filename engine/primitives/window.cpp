#include "baton/engine/primitives/window.h"

#include <algorithm>

namespace baton {
namespace {

constexpr int64_t kMaxExtent = 1 << 24;

void check(const Attributes& attributes, std::string_view name, size_t count, int64_t lowest) {
  const Ints& values = attributes.ints(name);
  if (values.size() != count ||
      std::ranges::any_of(values, [&](int64_t value) { return value < lowest || value > kMaxExtent; })) {
    throw error(Code::shape, "{} must be {} numbers from {} to {}, but is {}", name, count, lowest,
                kMaxExtent, to_string(values));
  }
}

}  // namespace

void check_window_attributes(const Attributes& attributes, size_t rank) {
  for (const char* name : {"kernel", "strides", "dilations"}) check(attributes, name, rank, 1);
  check(attributes, "pads", 2 * rank, 0);
}

Window::Window(const Shape& input_shape, const Attributes& attributes) {
  if (input_shape.size() < 3 || input_shape.size() > 5) {
    throw error(Code::shape, "needs a batch, channels and one to three spatial axes, but gets {} axes",
                input_shape.size());
  }
  if (element_count(input_shape) == 0) throw error(Code::shape, "cannot slide a window over an empty tensor");
  samples = input_shape.front();
  channels = input_shape.back();
  input.assign(input_shape.begin() + 1, input_shape.end() - 1);
  const size_t rank = input.size();
  check_window_attributes(attributes, rank);
  kernel = attributes.ints("kernel");
  strides = attributes.ints("strides");
  dilations = attributes.ints("dilations");
  const Ints& pads = attributes.ints("pads");
  pads_begin.assign(pads.begin(), pads.begin() + std::ssize(input));
  pads_end.assign(pads.begin() + std::ssize(input), pads.end());

  for (size_t axis = 0; axis < rank; ++axis) {
    const int64_t span = (dilations[axis] * (kernel[axis] - 1)) + 1;
    const int64_t room = input[axis] + pads_begin[axis] + pads_end[axis] - span;
    if (room < 0) {
      throw error(Code::shape, "a window of {} with dilation {} and padding {} does not fit a map of {}",
                  to_string(kernel), to_string(dilations), to_string(pads), to_string(input));
    }
    int64_t count = (room / strides[axis]) + 1;
    // Rounding up adds a window, unless it would start in the padding.
    if (attributes.flag("ceil") && room % strides[axis] != 0 &&
        count * strides[axis] < input[axis] + pads_begin[axis]) {
      ++count;
    }
    output.push_back(count);
  }
  if (element_count(Shape{output_positions(), taps()}) > INT32_MAX || input_positions() > INT32_MAX) {
    throw error(Code::limit, "a window of {} over a map of {} is too large", to_string(kernel),
                to_string(input));
  }
}

Shape Window::output_shape(int64_t output_channels) const {
  Shape shape = output;
  shape.insert(shape.begin(), samples);
  shape.push_back(output_channels);
  return shape;
}

}  // namespace baton
