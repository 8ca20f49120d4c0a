// Resize, one axis at a time: each output is a weighted sum of a few gathered inputs.
#include <algorithm>
#include <cmath>

#include "baton/engine/operators/operator.h"

namespace baton {
namespace {

using Call = const OperatorCall&;

struct Axis {
  int64_t index = 0;
  int64_t input = 0;
  int64_t output = 0;
  double scale = 1;
  double roi_start = 0;
  double roi_end = 1;
};

std::vector<double> numbers(Call call, size_t input) {
  std::vector<double> values(call.has(input) ? call[input].elements() : 0);
  for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = call.constant(input).at(i);
  return values;
}

std::vector<Axis> read_axes(Call call) {
  const Value& x = call[0];
  const Ints indices = call.attributes.ints("axes", ops::axes_from(x, 0));
  for (size_t input = 1; input < call.inputs.size(); ++input) {
    if (call.has(input)) call.constant(input);
  }
  const std::vector<double> roi = numbers(call, 1);
  const std::vector<double> sizes = numbers(call, 3);
  const std::vector<double> targets = sizes.empty() ? numbers(call, 2) : sizes;
  if (targets.size() != indices.size() || x.elements() == 0 ||
      !std::ranges::all_of(targets, [](double n) { return n > 0 && n < 1e9; })) {
    throw error(Code::shape, "needs a positive scale or size for each of {} axes of {}", indices.size(),
                to_string(x.shape()));
  }
  call.choice("keep_aspect_ratio_policy", {"stretch"});
  std::vector<Axis> axes;
  for (size_t i = 0; i < indices.size(); ++i) {
    Axis& axis = axes.emplace_back(Axis{x.axis(indices[i]), x.dim(indices[i])});
    const auto size = static_cast<double>(axis.input);
    axis.scale = sizes.empty() ? targets[i] : targets[i] / size;
    // In single precision, as the scale is: 10 times 0.7F must give 7.
    axis.output =
        convert_element<int64_t>(sizes.empty() ? static_cast<float>(size * axis.scale) : targets[i]);
    if (roi.size() != 2 * indices.size()) continue;
    axis.roi_start = roi[i];
    axis.roi_end = roi[indices.size() + i];
  }
  return axes;
}

/// Where in the input an output lies.
double source(const std::string& mode, const Axis& axis, double at) {
  const auto last = static_cast<double>(axis.input - 1);
  const double width = axis.scale * (last + 1);
  const double centred = ((at + 0.5) / axis.scale) - 0.5;
  if (mode == "half_pixel") return centred;
  if (mode == "half_pixel_symmetric")
    return centred + ((last + 1) / 2 * (1 - (static_cast<double>(axis.output) / width)));
  if (mode == "pytorch_half_pixel") return axis.output > 1 ? centred : 0;
  if (mode == "tf_half_pixel_for_nn") return centred + 0.5;
  if (mode == "asymmetric") return at / axis.scale;
  // ONNX's reference divides by the width before it is rounded down. PyTorch and ONNX Runtime do not, so
  // that the corners do align, and models are trained with those.
  if (mode == "align_corners") return axis.output > 1 ? at * last / static_cast<double>(axis.output - 1) : 0;
  const double share = axis.output > 1 ? at / (width - 1) : 0.5;
  return (axis.roi_start + (share * (axis.roi_end - axis.roi_start))) * last;
}

double nearest(const std::string& mode, double at) {
  // A place that is whole or halfway but for rounding counts as exactly that.
  constexpr double kSlack = 1e-9;
  if (mode == "floor") return std::floor(at + kSlack);
  if (mode == "ceil") return std::ceil(at - kSlack);
  return mode == "round_prefer_ceil" ? std::floor(at + 0.5 + kSlack) : std::ceil(at - 0.5 - kSlack);
}

double cubic(double distance, double a) {
  if (distance <= 1) return ((((a + 2) * distance) - (a + 3)) * distance * distance) + 1;
  return distance < 2 ? a * (distance - 1) * (distance - 2) * (distance - 2) : 0;
}

Value resize_axis(Call call, const Value& x, const Axis& axis, const std::vector<double>& places) {
  const std::string mode = call.choice("mode", {"nearest", "linear", "cubic"});
  const auto last = static_cast<double>(axis.input - 1);
  const auto take = [&](const auto& index_of) {
    Ints indices;
    for (const double place : places)
      indices.push_back(convert_element<int64_t>(std::clamp(index_of(place), 0.0, last)));
    return ops::gather(x, ops::integers(call.builder, indices), axis.index);
  };
  if (mode == "nearest") {
    const std::string rounding =
        call.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
    return take([&](double place) { return nearest(rounding, place); });
  }

  const double squeeze = call.attributes.flag("antialias") ? std::min(axis.scale, 1.0) : 1;
  const auto reach = static_cast<int64_t>(std::ceil((mode == "linear" ? 1 : 2) / squeeze));
  const bool inside_only = call.attributes.flag("exclude_outside");
  const double a = call.attributes.real("cubic_coeff_a", -0.75F);
  const auto weight = [&](double place, int64_t tap) {
    const double at = std::floor(place) + static_cast<double>(tap);
    if (inside_only && (at < 0 || at > last)) return 0.0;
    const double distance = std::abs(at - place) * squeeze;
    return mode == "linear" ? std::max(0.0, 1 - distance) : cubic(distance, a);
  };
  ops::count_to(reach * std::ssize(places));
  std::vector<double> totals(places.size());
  for (int64_t tap = 1 - reach; tap <= reach; ++tap) {
    for (size_t i = 0; i < places.size(); ++i) totals[i] += weight(places[i], tap);
  }
  Values terms;
  for (int64_t tap = 1 - reach; tap <= reach; ++tap) {
    std::vector<float> weights;
    for (size_t i = 0; i < places.size(); ++i)
      weights.push_back(static_cast<float>(weight(places[i], tap) / totals[i]));
    const Value factors =
        ops::along(call.builder.constant(Tensor::floats({axis.output}, weights)), axis.index, x.rank());
    terms.push_back(
        ops::cast(take([&](double place) { return std::floor(place) + static_cast<double>(tap); }),
                  DType::f32) *
        factors);
  }
  return ops::add_all(terms);
}

Value resize(Call call) {
  const std::string mode =
      call.choice("coordinate_transformation_mode",
                  {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric",
                   "tf_half_pixel_for_nn", "tf_crop_and_resize"});
  Value x = call[0];
  Values outside;
  for (const Axis& axis : read_axes(call)) {
    if (axis.scale == 1 && (mode != "tf_crop_and_resize" || (axis.roi_start == 0 && axis.roi_end == 1)))
      continue;
    if (axis.output == 0)
      throw error(Code::shape, "the scale {} leaves nothing of {}", axis.scale, to_string(x.shape()));
    std::vector<double> places;
    Ints beyond;
    for (const int64_t at : ops::count_to(axis.output)) {
      const double place = places.emplace_back(source(mode, axis, static_cast<double>(at)));
      beyond.push_back(place < 0 || place > static_cast<double>(axis.input - 1) ? 1 : 0);
    }
    x = resize_axis(call, x, axis, places);
    if (mode == "tf_crop_and_resize")
      outside.push_back(ops::along(ops::integers(call.builder, beyond), axis.index, x.rank()));
  }
  if (!outside.empty()) {
    const Value filler = ops::scalar(x, call.attributes.real("extrapolation_value", 0));
    x = ops::where(ops::cast(ops::add_all(outside), DType::boolean), filler, x);
  }
  return ops::cast(x, call[0].dtype());
}

}  // namespace

std::vector<Operator> resize_operators() {
  return {{"Resize", single<resize>, {1, 2, 3}, "no `keep_aspect_ratio_policy`"}};
}

}  // namespace baton
