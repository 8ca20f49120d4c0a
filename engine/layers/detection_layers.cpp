// The head of a single-shot detector.
#include <algorithm>
#include "baton/engine/layers/layer_call.h"
#include "baton/engine/primitives/boxes.h"

namespace baton {
namespace {

/// A setting is one for all feature maps, or a list of lists with one for each.
std::vector<double> numbers_for(const Setting& setting, size_t map, size_t maps, Range range) {
  const bool is_nested = std::ranges::any_of(setting.children(), &Setting::is_list);
  if (is_nested && setting.children().size() != maps)
    throw setting.fault(Code::value, "'{}' has {} lists, but there are {} feature maps", setting.key(),
                        setting.children().size(), maps);
  const Setting& own =
      is_nested ? *std::next(setting.children().begin(), static_cast<int64_t>(map)) : setting;
  std::vector<double> numbers;
  for (const Setting& item : own.is_list() ? own.children() : std::list{own})
    numbers.push_back(item.number(range));
  if (numbers.empty())
    throw own.fault(Code::value, "'{}' needs a number for each feature map", setting.key());
  return numbers;
}

/// As in the SSD paper: from 0.2 to 0.9 over the maps, each with a second size on the way to the next.
Setting usual_sizes(size_t maps) {
  const double step = 0.7 / static_cast<double>(std::max<size_t>(maps - 1, 1));
  Setting sizes = Setting::list();
  for (size_t map = 0; map < maps; ++map) {
    const double size = 0.2 + (step * static_cast<double>(map));
    sizes.append(
        Setting::list({fmt::format("{:.3f}", size), fmt::format("{:.3f}", std::sqrt(size * (size + step)))}));
  }
  return sizes;
}

// A 3 x 3 convolution on each feature map scores its priors. The priors are part of the output, so that an
// export needs nothing else.
std::string ssd(LayerCall& layer) {
  layer.allow({"classes", "sizes", "ratios", "steps", "clip", "bias", "init"});
  Setting& settings = layer.settings;
  const int64_t width = settings.at("classes").integer({.low = 1, .high = 1e5}) + 5;
  const size_t maps = layer.inputs().size();
  if (maps == 0) throw layer.fault(Code::value, "'from' names no feature map");
  Names heads;
  std::vector<float> priors;
  for (size_t map = 0; map < maps; ++map) {
    const std::string x = layer.as_floats(layer.inputs()[map]);
    const Shape shape = layer.shape(x);
    if (shape.size() != 4)
      throw layer.fault(Code::shape, "takes feature maps of [batch, channels, height, width], but gets {}",
                        to_string(shape));
    const std::vector<double> steps = numbers_for(settings.get("steps", 0), map, maps, {});
    const PriorGrid grid{
        shape[2],
        shape[3],
        numbers_for(settings.get("sizes", usual_sizes(maps)), map, maps,
                    {.low = 0, .high = 4, .low_open = true}),
        numbers_for(settings.get("ratios", Setting::list({1, 2, 0.5})), map, maps, kPositive),
        {steps.front(), steps.back()},
        settings.get("clip", false).boolean()};
    std::ranges::copy(prior_boxes(grid), std::back_inserter(priors));
    Names operands = layer.weight_and_bias(
        {(std::ssize(grid.sizes) + std::ssize(grid.ratios) - 1) * width, shape[1], 3, 3},
        fmt::format("{}.", map));
    operands.insert(operands.begin(), x);
    const std::string scores =
        layer.add("Conv", operands, {{"kernel_shape", Ints{3, 3}}, {"pads", Ints{1, 1, 1, 1}}});
    heads.push_back(layer.reshape(layer.transpose(scores, {0, 2, 3, 1}), {0, -1, width}));
  }
  const std::string all = layer.add("Concat", heads, {{"axis", int64_t{1}}});
  const std::string shape =
      layer.add("Concat", {layer.add("Shape", {all}, {{"end", int64_t{2}}}), layer.integers({4})},
                {{"axis", int64_t{0}}});
  const std::string edges =
      layer.add("Expand", {layer.constant(Tensor::floats({std::ssize(priors) / 4, 4}, priors)), shape});
  return layer.add("Concat", {all, edges}, {{"axis", int64_t{2}}});
}

}  // namespace

std::vector<LayerType> detection_layers() { return {{"ssd", ssd}}; }

}  // namespace baton
