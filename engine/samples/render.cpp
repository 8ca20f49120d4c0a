#include "baton/engine/samples/render.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace baton {
namespace {

/// For each place along one axis of the result, the source pixels that it mixes. Padding has none.
struct Taps {
  struct Span {
    int64_t first = 0;
    int64_t count = 0;
    size_t weights = 0;
  };

  Taps(const View& view, size_t axis, const Picture& source) {
    const int64_t stored = axis == 0 ? source.size.width : source.size.height;
    const double shrunk = 1 / static_cast<double>(source.shrunk_by);
    const auto overhang = static_cast<double>(axis == 0 ? source.overhang.width : source.overhang.height);
    const int64_t places = axis == 0 ? view.size.width : view.size.height;
    const double step =
        (view.shown.at(axis + 2) - view.shown.at(axis)) * shrunk / static_cast<double>(places);
    const double reach = std::max(step, 1.0);
    const double low = (view.visible.at(axis) + overhang) * shrunk;
    const double high =
        std::min((view.visible.at(axis + 2) + overhang) * shrunk, static_cast<double>(stored));
    spans.resize(places);
    for (int64_t place = 0; place < places; ++place) {
      const double centre =
          ((view.shown.at(axis) + overhang) * shrunk) + ((static_cast<double>(place) + 0.5) * step);
      if (centre < low || centre >= high) continue;
      const auto first = static_cast<int64_t>(std::max(std::floor(low), std::floor(centre - reach + 0.5)));
      const auto last = static_cast<int64_t>(std::min(std::ceil(high), std::ceil(centre + reach - 0.5)));
      const Span span = spans[view.mirrored && axis == 0 ? places - 1 - place : place] = {first, last - first,
                                                                                          weights.size()};
      for (int64_t at = first; at < last; ++at)
        weights.push_back(static_cast<float>(1 - (std::abs(static_cast<double>(at) + 0.5 - centre) / reach)));
      const auto own = std::span(weights).subspan(span.weights);
      const float sum = std::accumulate(own.begin(), own.end(), 0.0F);
      for (float& weight : own) weight /= sum;
      begin = std::min(begin, first);
      end = std::max(end, last);
    }
  }

  std::vector<Span> spans;
  std::vector<float> weights;
  int64_t begin = INT32_MAX;
  int64_t end = 0;
};

/// The result, plane by plane, with white at `top`.
class Canvas {
 public:
  /// It reads only the geometry of `source`.
  Canvas(const View& view, const Picture& source, const Tensor& out, float top)
      : view_(view),
        across_(view, 0, source),
        down_(view, 1, source),
        stored_width_(source.size.width),
        channels_(out.shape()[1]),
        plane_(view.size.height * view.size.width),
        top_(top),
        values_(channels_ * plane_) {
    BATON_CHECK(out.elements() == std::ssize(values_));
    paint({0, 0, static_cast<double>(view.size.width), static_cast<double>(view.size.height)}, view.fill);
  }

  /// Fills `kChannels` planes from pixels in which they alternate. Rows are mixed first, since that
  /// vectorises.
  template <int kChannels, typename T>
  void resample(const T* pixels, int64_t first_plane) {
    const int64_t length = std::max<int64_t>(across_.end - across_.begin, 0) * kChannels;
    std::vector<float> mixed(length);
    for (int64_t y = 0; y < view_.size.height && length > 0; ++y) {
      const Taps::Span& rows = down_.spans[y];
      if (rows.count == 0) continue;
      std::ranges::fill(mixed, 0.0F);
      for (int64_t tap = 0; tap < rows.count; ++tap) {
        const T* row = pixels + ((((rows.first + tap) * stored_width_) + across_.begin) * kChannels);
        // 65535 is 257 times 255.
        const float weight = down_.weights[rows.weights + tap] / (std::is_same_v<T, std::uint16_t> ? 257 : 1);
        float* sums = mixed.data();
#pragma omp simd
        for (int64_t i = 0; i < length; ++i) sums[i] += weight * static_cast<float>(row[i]);
      }
      mix_columns<kChannels>(mixed.data(), &values_[(first_plane * plane_) + (y * view_.size.width)]);
    }
  }

  void finish(const Tensor& out) {
    for (const auto& jitter : view_.jitters) recolour(jitter);
    for (const auto& [edges, fill] : view_.erased) paint(edges, fill);
    if (out.dtype() == DType::f32) {
      std::ranges::copy(values_, out.values<float>().begin());
    } else {
      std::ranges::transform(values_, out.values<uint8_t>().begin(), [](float value) {
        return static_cast<uint8_t>(std::clamp(value + 0.5F, 0.0F, 255.0F));
      });
    }
  }

 private:
  template <int kChannels>
  void mix_columns(const float* mixed, float* out) const {
    for (int64_t x = 0; x < view_.size.width; ++x) {
      const Taps::Span& columns = across_.spans[x];
      if (columns.count == 0) continue;
      std::array<float, kChannels> sums{};
      for (int64_t tap = 0; tap < columns.count; ++tap) {
        for (int channel = 0; channel < kChannels; ++channel)
          sums[channel] += across_.weights[columns.weights + tap] *
                           mixed[((columns.first - across_.begin + tap) * kChannels) + channel];
      }
      for (int channel = 0; channel < kChannels; ++channel) out[(channel * plane_) + x] = sums[channel];
    }
  }

  void paint(const Edges& edges, const std::vector<float>& fill) {
    for (int64_t channel = 0; channel < channels_; ++channel) {
      for (auto y = static_cast<int64_t>(edges[1]); y < static_cast<int64_t>(edges[3]); ++y)
        std::fill_n(&values_[(channel * plane_) + (y * view_.size.width) + static_cast<int64_t>(edges[0])],
                    static_cast<int64_t>(edges[2] - edges[0]), top_ * fill[channel % fill.size()]);
    }
  }

  float grey(int64_t at) const {
    return channels_ == 3 ? (0.2989F * values_[at]) + (0.587F * values_[plane_ + at]) +
                                (0.114F * values_[(2 * plane_) + at])
                          : values_[at];
  }
  float blend(float value, float other, float factor) const {
    return std::clamp((factor * value) + ((1 - factor) * other), 0.0F, top_);
  }

  void recolour(const std::array<float, 4>& jitter) {
    for (float& value : values_) value = blend(value, 0, jitter[0]);
    double sum = 0;
    for (int64_t at = 0; at < plane_; ++at) sum += grey(at);
    const auto mean = static_cast<float>(sum / static_cast<double>(plane_));
    for (float& value : values_) value = blend(value, mean, jitter[1]);
    for (int64_t at = 0; channels_ == 3 && at < plane_; ++at) {
      const float own = grey(at);
      for (int64_t channel = 0; channel < 3; ++channel)
        values_[(channel * plane_) + at] = blend(values_[(channel * plane_) + at], own, jitter[2]);
    }
    for (int64_t at = 0; channels_ == 3 && jitter[3] != 0 && at < plane_; ++at) turn_hue(at, jitter[3]);
  }

  void turn_hue(int64_t at, float turn) {
    const float red = values_[at];
    const float green = values_[plane_ + at];
    const float blue = values_[(2 * plane_) + at];
    const float most = std::max({red, green, blue});
    const float chroma = most - std::min({red, green, blue});
    if (chroma <= 0) return;
    const float sixths = (6 * turn) + (most == red ? (green - blue) / chroma
                                                   : (most == green ? 2 + ((blue - red) / chroma)
                                                                    : 4 + ((red - green) / chroma)));
    for (int channel = 0; channel < 3; ++channel) {
      float phase = sixths + static_cast<float>(11 - (2 * channel));
      phase -= 6 * static_cast<float>(static_cast<int>(phase / 6));
      values_[(channel * plane_) + at] = most - (chroma * std::clamp(std::min(phase, 4 - phase), 0.0F, 1.0F));
    }
  }

  const View& view_;
  Taps across_;
  Taps down_;
  int64_t stored_width_;
  int64_t channels_;
  int64_t plane_;
  float top_;
  std::vector<float> values_;
};

}  // namespace

void render(const View& view, const Picture& picture, const Tensor& out) {
  Canvas canvas(view, picture, out, 255);
  if (picture.is_deep) {
    canvas.resample<3>(reinterpret_cast<const std::uint16_t*>(picture.pixels.data()), 0);
  } else {
    canvas.resample<3>(picture.pixels.data(), 0);
  }
  canvas.finish(out);
}

void render(const View& view, const Tensor& planes, const Tensor& out) {
  const Shape& shape = planes.shape();
  Canvas canvas(view, {.size = {shape[2], shape[3]}}, out, out.dtype() == DType::f32 ? 1 : 255);
  for (int64_t channel = 0; channel < shape[1]; ++channel) {
    const int64_t first = channel * shape[2] * shape[3];
    planes.dtype() == DType::f32 ? canvas.resample<1>(&planes.values<float>()[first], channel)
                                 : canvas.resample<1>(&planes.values<uint8_t>()[first], channel);
  }
  canvas.finish(out);
}

}  // namespace baton
