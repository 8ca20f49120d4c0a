#include "baton/orchestrator/audit/decoder.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "baton/engine/base/random.h"
#include "baton/engine/primitives/ops.h"

namespace baton {
namespace {

/// These keep a decoder within some seconds and 100 MiB.
constexpr int64_t kMostFeatures = 2048;
constexpr int64_t kMostWeights = 8 << 20;
constexpr int64_t kMostProducts = 40'000'000'000;
constexpr int64_t kMostRows = 100'000;
constexpr int64_t kLeastWanted = 32;

/// Which of so many features are used, for so many targets.
Ints choose_features(int64_t features, int64_t targets) {
  Ints chosen = RandomStream(0, "features").permutation(features);
  chosen.resize(std::min({features, kMostFeatures, std::max<int64_t>(kMostWeights / targets, 1)}));
  std::ranges::sort(chosen);
  return chosen;
}

/// Its shape, and the index of its first value.
std::pair<Shape, int64_t> largest_of(const std::vector<Shape>& cut) {
  const auto largest = std::ranges::max_element(cut, {}, [](const Shape& one) { return element_count(one); });
  int64_t first = 0;
  for (auto one = cut.begin(); one != largest; ++one) first += element_count(*one);
  return {*largest, first};
}

/// Values that are laid out by channel, row and column.
struct Grid {
  Shape size;
  Ints strides;
  int64_t first = 0;

  int64_t index(int64_t channel, int64_t row, int64_t column) const {
    if (row < 0 || row >= size[1] || column < 0 || column >= size[2]) return -1;
    return first + (channel * strides[0]) + (row * strides[1]) + (column * strides[2]);
  }
  /// The indices of a window, in all channels.
  Ints window(int64_t top, int64_t left, int64_t height, int64_t width) const {
    Ints indices;
    for (int64_t at = 0; at < size[0] * height * width; ++at)
      indices.push_back(index(at / (height * width), top + (at / width % height), left + (at % width)));
    return indices;
  }
};

std::optional<Grid> grid_of(const Shape& shape, int64_t first) {
  if (shape.size() == 3) return Grid{shape, strides_of(shape), first};
  if (shape.size() != 2) return std::nullopt;
  // A vision transformer may have one token more, at the front.
  const auto side = static_cast<int64_t>(std::sqrt(shape[0]));
  const int64_t extra = shape[0] - (side * side);
  if (extra > 1) return std::nullopt;
  return Grid{{shape[1], side, side}, {1, side * shape[1], shape[1]}, first + (extra * shape[1])};
}

}  // namespace

DecoderRows rows_of_whole(const std::vector<Shape>& cut, const Shape& field) {
  int64_t features = 0;
  for (const Shape& shape : cut) features += element_count(shape);
  const Ints chosen = choose_features(features, element_count(field));
  return {.features = chosen,
          .targets = ops::count_to(element_count(field)),
          .is_partial = std::ssize(chosen) < features};
}

std::optional<DecoderRows> rows_of_patches(const std::vector<Shape>& cut, const Shape& picture) {
  const auto [shape, first] = largest_of(cut);
  const std::optional<Grid> map = grid_of(shape, first);
  if (!map || picture.size() != 3 || map->size[1] * map->size[2] < 4 || map->size[1] > picture[1] ||
      map->size[2] > picture[2])
    return std::nullopt;
  const Grid pixels{picture, strides_of(picture)};
  // Layers without padding leave a margin, which no patch covers.
  const int64_t height = picture[1] / map->size[1];
  const int64_t width = picture[2] / map->size[2];
  const int64_t top = (picture[1] - (height * map->size[1])) / 2;
  const int64_t left = (picture[2] - (width * map->size[2])) / 2;
  // With many channels there is room only for the place itself, and not for its neighbours.
  const int64_t side = map->size[0] * 9 > 2 * kMostFeatures ? 1 : 3;
  const Ints chosen = choose_features(map->size[0] * side * side, picture[0] * height * width);
  DecoderRows rows{.count = map->size[1] * map->size[2],
                   .is_partial = std::ssize(chosen) < map->size[0] * side * side};
  for (int64_t place = 0; place < rows.count; ++place) {
    const int64_t row = place / map->size[2];
    const int64_t column = place % map->size[2];
    const Ints around = map->window(row - (side / 2), column - (side / 2), side, side);
    for (const int64_t feature : chosen) rows.features.push_back(around[feature]);
    std::ranges::copy(pixels.window(top + (row * height), left + (column * width), height, width),
                      std::back_inserter(rows.targets));
  }
  return rows;
}

std::optional<DecoderRows> rows_of_tokens(const std::vector<Shape>& cut, const Shape& field) {
  const auto [shape, first] = largest_of(cut);
  if (shape.size() != 2 || shape[0] != field[0]) return std::nullopt;
  const Ints chosen = choose_features(shape[1], field[1]);
  DecoderRows rows{.count = shape[0],
                   .targets = ops::count_to(element_count(field)),
                   .is_partial = std::ssize(chosen) < shape[1]};
  for (int64_t token = 0; token < rows.count; ++token) {
    for (const int64_t feature : chosen) rows.features.push_back(first + (token * shape[1]) + feature);
  }
  return rows;
}

int64_t CutDecoder::wanted_samples() const {
  const int64_t features = std::ssize(rows_.features) / rows_.count;
  const int64_t products = features * (features + (std::ssize(rows_.targets) / rows_.count));
  return std::max(std::min(kMostProducts / products, kMostRows) / rows_.count, kLeastWanted);
}

Tensor CutDecoder::gather(const Tensor& samples, const Ints& places) const {
  const Tensor rows({DType::f32, {samples.shape()[0] * rows_.count, std::ssize(places) / rows_.count}});
  float* out = rows.values<float>().data();
  for (int64_t sample = 0; sample < samples.shape()[0]; ++sample) {
    const std::span<const float> values = samples.rows(sample, 1).values<float>();
    for (const int64_t place : places) *out++ = place < 0 ? 0 : values[place];
  }
  return rows;
}

void CutDecoder::learn(const Tensor& cut, const Tensor& field, bool is_held_out) {
  int64_t& learned = learned_.at(is_held_out ? 1 : 0);
  const int64_t count =
      std::min(cut.shape()[0], (wanted_samples() / (is_held_out ? kHeldOutEvery : 1)) - learned);
  if (count <= 0) return;
  learned += count;
  const Tensor features = gather(cut.rows(0, count), rows_.features);
  const Tensor targets = gather(field.rows(0, count), rows_.targets);
  ridge_.add(features, targets, is_held_out);
  corrector_.add(features, targets, is_held_out);
}

void CutDecoder::solve() {
  ridge_.solve();
  corrector_.train(ridge_);
}

std::string CutDecoder::weakness() const {
  if (learned_[0] * rows_.count < 2 * std::ssize(rows_.features) / rows_.count) return "too few samples";
  return rows_.is_partial ? "only a part of the cut was read" : "";
}

void CutDecoder::decode(const Tensor& cut, const Tensor& field) const {
  const Tensor features = gather(cut, rows_.features);
  const Tensor predicted = ridge_.predict(features);
  corrector_.correct(features, predicted);
  const float* next = predicted.values<float>().data();
  for (int64_t sample = 0; sample < field.shape()[0]; ++sample) {
    const std::span<float> values = field.rows(sample, 1).values<float>();
    for (const int64_t place : rows_.targets) values[place] = *next++;
  }
}

}  // namespace baton
