#include "baton/engine/samples/picture_steps.h"

#include <algorithm>
#include <cmath>
#include "baton/engine/base/elementary.h"
#include "baton/engine/base/random.h"

namespace baton {
namespace {

using Kind = PictureStep::Kind;
constexpr Range kSide{.low = 1, .high = 1 << 14};

PictureStep::Interval read_interval(const Setting& setting, Range range) {
  const std::list<Setting>& ends = setting.children();
  if (!setting.is_list() || ends.size() != 2 || ends.front().number(range) > ends.back().number(range))
    throw setting.fault(Code::value, "'{}' must be [least, most]", setting.key());
  return {ends.front().number(), ends.back().number()};
}

/// The random numbers of one step for one sample. Fields with the same steps get the same, so a mask follows
/// its picture.
class Dice {
 public:
  Dice(const Draw& draw, Kind kind, int occurrence, int64_t row)
      : stream_(draw.seed + occurrence, picture_step_names().at(static_cast<size_t>(kind)), draw.epoch),
        next_(row * kMostThrows) {}

  double between(double low, double high) { return low + ((high - low) * stream_.uniform(next_++)); }
  /// From 0 to `most`, which may be negative.
  int64_t up_to(int64_t most) {
    return static_cast<int64_t>(between(0, static_cast<double>(std::abs(most) + 1))) * (most < 0 ? -1 : 1);
  }

 private:
  static constexpr int64_t kMostThrows = 64;

  RandomStream stream_;
  uint64_t next_;
};

struct Window {
  int64_t top = 0;
  int64_t left = 0;
  Extent size;
};

/// Halves go to the even side, as in torchvision.
Window centred(Extent whole, Extent size) {
  const auto half = [](int64_t spare) { return std::lrint(static_cast<double>(spare) / 2); };
  return {half(whole.height - size.height), half(whole.width - size.width), size};
}

/// Nothing if ten tries do not fit.
std::optional<Window> random_window(const PictureStep& step, Extent whole, Dice& dice) {
  for (int tries = 0; tries < 10; ++tries) {
    const double area =
        static_cast<double>(whole.height * whole.width) * dice.between(step.area[0], step.area[1]);
    const double ratio =
        elementary::exp(dice.between(elementary::log(step.ratio[0]), elementary::log(step.ratio[1])));
    const Extent size{std::lrint(std::sqrt(area / ratio)), std::lrint(std::sqrt(area * ratio))};
    if (size.height > 0 && size.width > 0 && size.height <= whole.height && size.width <= whole.width)
      return Window{dice.up_to(whole.height - size.height), dice.up_to(whole.width - size.width), size};
  }
  return std::nullopt;
}

Edges overlap(const Edges& a, const Edges& b) {
  return {std::max(a[0], b[0]), std::max(a[1], b[1]), std::min(a[2], b[2]), std::min(a[3], b[3])};
}

void resize(View& view, Extent size) {
  view.visible = overlap(view.visible, view.shown);
  view.size = size;
}

void crop(View& view, const Window& window) {
  const Edges& old = view.shown;
  const double across = (old[2] - old[0]) / static_cast<double>(view.size.width);
  const double down = (old[3] - old[1]) / static_cast<double>(view.size.height);
  const double left =
      old[0] + (across * static_cast<double>(view.mirrored ? view.size.width - window.left - window.size.width
                                                           : window.left));
  const double top = old[1] + (down * static_cast<double>(window.top));
  resize(view, window.size);
  view.shown = {left, top, left + (across * static_cast<double>(window.size.width)),
                top + (down * static_cast<double>(window.size.height))};
}

Extent with_shorter_side(Extent size, int64_t side) {
  const int64_t shorter = std::min(size.height, size.width);
  return {size.height * side / shorter, size.width * side / shorter};
}

/// The largest part of `whole` that has the shape of `wanted`.
Extent largest_like(Extent whole, Extent wanted) {
  return {std::clamp<int64_t>(whole.width * wanted.height / wanted.width, 1, whole.height),
          std::clamp<int64_t>(whole.height * wanted.width / wanted.height, 1, whole.width)};
}

void random_crop(View& view, const PictureStep& step, Dice* dice) {
  const Extent whole = view.size;
  if (step.scales) {
    const std::optional<Window> window = dice == nullptr ? std::nullopt : random_window(step, whole, *dice);
    crop(view, window.value_or(centred(whole, largest_like(whole, step.size))));
    return resize(view, step.size);
  }
  const auto start = [&](int64_t spare) { return dice->up_to(spare + (2 * step.padding)) - step.padding; };
  crop(view, dice == nullptr ? centred(whole, step.size)
                             : Window{start(whole.height - step.size.height),
                                      start(whole.width - step.size.width), step.size});
}

void change_at_random(View& view, const PictureStep& step, Dice& dice) {
  if (dice.between(0, 1) >= step.chance) return;
  if (step.kind == Kind::random_flip) {
    view.mirrored = !view.mirrored;
  } else if (step.kind == Kind::color_jitter) {
    std::array<float, 4>& jitter = view.jitters.emplace_back();
    for (size_t i = 0; i < 3; ++i)
      jitter.at(i) =
          static_cast<float>(dice.between(std::max(0.0, 1 - step.jitter.at(i)), 1 + step.jitter.at(i)));
    jitter[3] = static_cast<float>(dice.between(-step.jitter[3], step.jitter[3]));
  } else if (const auto window = random_window(step, view.size, dice)) {
    const auto left = static_cast<double>(window->left);
    const auto top = static_cast<double>(window->top);
    view.erased.emplace_back(Edges{left, top, left + static_cast<double>(window->size.width),
                                   top + static_cast<double>(window->size.height)},
                             step.fill);
  }
}

}  // namespace

const Names& picture_step_names() {
  static const Names names = {"resize",      "center_crop",  "random_crop",
                              "random_flip", "color_jitter", "random_erasing"};
  return names;
}

PictureStep read_picture_step(Setting& item, bool crop_follows) {
  const Names& names = picture_step_names();
  PictureStep step{static_cast<Kind>(std::ranges::find(names, item.type(names)) - names.begin())};
  static const std::array<Names, 6> own_keys = {{{"size"},
                                                 {"size"},
                                                 {"size", "padding", "scale", "ratio"},
                                                 {"p"},
                                                 {"brightness", "contrast", "saturation", "hue", "p"},
                                                 {"p", "scale", "ratio"}}};
  Names keys = own_keys.at(static_cast<size_t>(step.kind));
  keys.insert(keys.end(), {"type", "field"});
  item.allow(keys);
  if (step.kind <= Kind::random_crop) {
    const Ints size = item.at("size").integers(2, kSide);
    step.size = {size[0], size[1]};
  } else {
    step.chance = item.get("p", step.kind == Kind::color_jitter ? 1 : 0.5).number(kFraction);
  }
  if (step.kind == Kind::resize) step.scales = crop_follows && item.at("size").is_scalar();
  if (step.kind == Kind::random_crop) {
    step.scales = item.find("scale") != nullptr;
    if (const Setting* other = item.find(step.scales ? "padding" : "ratio"))
      throw other->fault(Code::key, "a random_crop takes either 'padding', or 'scale' and 'ratio'");
    if (!step.scales) step.padding = item.get("padding", 0).integer({.low = 0, .high = kSide.high});
  }
  if (step.kind == Kind::random_erasing || (step.kind == Kind::random_crop && step.scales)) {
    const bool erases = step.kind == Kind::random_erasing;
    step.area = read_interval(item.get("scale", Setting::list({0.02, 0.33})),
                              {.low = 0, .high = 1, .low_open = true});
    step.ratio =
        read_interval(item.get("ratio", erases ? Setting::list({0.3, 3.3}) : Setting::list({0.75, 1.3333})),
                      {.low = 0.01, .high = 100});
  }
  for (size_t i = 0; step.kind == Kind::color_jitter && i < 4; ++i)
    step.jitter.at(i) = item.get(keys[i], i < 3 ? 0.4 : 0).number({.low = 0, .high = i < 3 ? 10 : 0.5});
  return step;
}

std::optional<Extent> fixed_size(const PictureSteps& steps) {
  std::optional<Extent> size;
  for (const PictureStep& step : steps) {
    if (step.kind <= Kind::random_crop) size = step.size;
  }
  return size;
}

View choose_view(const PictureSteps& steps, Extent picture, const Draw& draw, int64_t row) {
  const Edges whole = {0, 0, static_cast<double>(picture.width), static_cast<double>(picture.height)};
  View view{picture, picture, whole, whole};
  std::array<int, 6> occurrences{};
  for (const PictureStep& step : steps) {
    Dice dice(draw, step.kind, occurrences.at(static_cast<size_t>(step.kind))++, row);
    if (step.kind == Kind::resize) {
      resize(view, step.scales ? with_shorter_side(view.size, step.size.width) : step.size);
    } else if (step.kind <= Kind::random_crop) {
      view.fill = step.fill;
      random_crop(view, step, step.is_random() && draw.epoch > 0 ? &dice : nullptr);
    } else if (step.kind != Kind::random_erasing && draw.epoch > 0) {
      change_at_random(view, step, dice);
    }
  }
  int erasings = 0;
  for (const PictureStep& step : steps) {
    if (step.kind != Kind::random_erasing || draw.epoch == 0) continue;
    Dice dice(draw, step.kind, erasings++, row);
    change_at_random(view, step, dice);
  }
  return view;
}

std::optional<Edges> View::to_result(const Edges& box) const {
  const Edges seen = overlap(visible, shown);
  Edges moved = overlap(box, seen);
  for (size_t axis = 0; axis < 2; ++axis) {
    const double centre = (box.at(axis) + box.at(axis + 2)) / 2;
    if (centre <= seen.at(axis) || centre >= seen.at(axis + 2)) return std::nullopt;
    for (const size_t edge : {axis, axis + 2})
      moved.at(edge) = (moved.at(edge) - shown.at(axis)) / (shown.at(axis + 2) - shown.at(axis));
  }
  return mirrored ? Edges{1 - moved[2], moved[1], 1 - moved[0], moved[3]} : moved;
}

Edges View::to_source(const Edges& box) const {
  Edges moved{};
  for (size_t edge = 0; edge < 4; ++edge) {
    const size_t axis = edge % 2;
    moved.at(edge) = std::clamp(shown.at(axis) + (box.at(edge) * (shown.at(axis + 2) - shown.at(axis))), 0.0,
                                static_cast<double>(axis == 0 ? source.width : source.height));
  }
  return moved;
}

}  // namespace baton
