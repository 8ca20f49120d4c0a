#include "baton/orchestrator/run/drawing.h"

#include <stb/stb_easy_font.h>
#include <algorithm>
#include <cmath>

namespace baton {
namespace {

using Colour = std::array<uint8_t, 3>;

void fill(Picture& picture, const Edges& edges, const Colour& colour) {
  const auto within = [](double at, int64_t size) {
    return std::clamp<int64_t>(convert_element<int64_t>(std::round(at)), 0, size);
  };
  const auto [height, width] = picture.size;
  for (int64_t y = within(edges[1], height); y < within(edges[3], height); ++y) {
    for (int64_t x = within(edges[0], width); x < within(edges[2], width); ++x)
      std::ranges::copy(colour, &picture.pixels[3 * ((y * width) + x)]);
  }
}

Picture enlarged(const Picture& small, int64_t times) {
  Picture large{{small.size.height * times, small.size.width * times}};
  for (int64_t y = 0; y < large.size.height; ++y) {
    for (int64_t x = 0; x < large.size.width; ++x)
      std::copy_n(&small.pixels[3 * ((y / times * small.size.width) + (x / times))], 3,
                  std::back_inserter(large.pixels));
  }
  return large;
}

void write_caption(Picture& picture, std::string text, double left, double top, double dot,
                   const Colour& ground) {
  struct Corner {
    float x, y, z, colour;
  };
  constexpr size_t kCornersForEach = 128;
  std::vector<Corner> corners(text.size() * kCornersForEach);
  const int quads = stb_easy_font_print(2, 2, text.data(), nullptr, corners.data(),
                                        static_cast<int>(corners.size() * sizeof(Corner)));
  fill(picture, {left, top, left + (dot * (stb_easy_font_width(text.data()) + 3)), top + (dot * 12)}, ground);
  for (int quad = 0; quad < quads; ++quad) {
    const Corner& a = corners[4 * quad];
    const Corner& b = corners[(4 * quad) + 2];
    fill(picture, {left + (dot * a.x), top + (dot * a.y), left + (dot * b.x), top + (dot * b.y)}, {0, 0, 0});
  }
}

}  // namespace

Picture with_boxes(Picture picture, const std::vector<DrawnBox>& boxes) {
  constexpr int64_t kLeastSide = 512;
  static constexpr std::array<Colour, 8> kColours = {{{255, 196, 0},
                                                      {80, 200, 255},
                                                      {120, 230, 110},
                                                      {255, 130, 190},
                                                      {255, 150, 80},
                                                      {190, 160, 255},
                                                      {90, 230, 210},
                                                      {235, 235, 130}}};
  const int64_t side = std::max(picture.size.height, picture.size.width);
  const int64_t times = ceil_div(kLeastSide, side);
  if (times > 1) picture = enlarged(picture, times);
  const auto dot = static_cast<double>(ceil_div(side * times, 2 * kLeastSide));
  // The best box is drawn last, so that it lies on top.
  for (auto box = boxes.rbegin(); box != boxes.rend(); ++box) {
    Edges edges = box->edges;
    for (double& edge : edges) edge *= static_cast<double>(times);
    const auto [left, top, right, bottom] = edges;
    const Colour& colour = kColours.at(box->label % kColours.size());
    const double line = 2 * dot;
    for (const Edges& part : {Edges{left, top, right, top + line},
                              {left, bottom - line, right, bottom},
                              {left, top, left + line, bottom},
                              {right - line, top, right, bottom}})
      fill(picture, part, colour);
    const bool is_ascii =
        std::ranges::all_of(box->name, [](unsigned char c) { return c >= ' ' && c <= '~'; });
    write_caption(picture,
                  fmt::format("{} {:.2f}", is_ascii ? box->name : std::to_string(box->label), box->score),
                  left, std::max(0.0, top - (12 * dot)), dot, colour);
  }
  return picture;
}

}  // namespace baton
