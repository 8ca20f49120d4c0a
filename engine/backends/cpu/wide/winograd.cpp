// Winograd's minimal filtering (Lavin and Gray, 2016), with the points 0, 1, -1, 2, -2 and infinity. A tile
// of 6 x 6 inputs and a filter are each taken to 36 points, multiplied point by point, and taken back to 4 x
// 4 outputs: a quarter of the multiplications. The weights' gradient runs the same steps transposed.
#include "baton/engine/backends/cpu/wide/vector.h"

namespace baton::cpu::BATON_ISA {

namespace {

template <size_t N>
using Line = std::array<Vector, N>;
constexpr int kSide = Winograd::kSide;
constexpr int kWide = 6;

Line<6> inputs_to_points(const Line<6>& d) {
  const Vector even = d[4] - (4 * d[2]);
  const Vector odd = d[3] - (4 * d[1]);
  const Vector near = d[4] - d[2];
  const Vector far = 2 * (d[3] - d[1]);
  return {(4 * (d[0] - d[2])) + near, even + odd, even - odd, near + far, near - far,
          (d[5] - d[3]) - (2 * far)};
}

Line<6> weights_to_points(const Line<3>& g) {
  const Vector even = (g[0] + g[2]) * (-1.0F / 6);
  const Vector odd = g[1] * (-1.0F / 6);
  const Vector wide_even = (g[0] * (1.0F / 24)) + (g[2] * (1.0F / 6));
  const Vector wide_odd = g[1] * (1.0F / 12);
  return {g[0] * 0.25F, even + odd, even - odd, wide_even + wide_odd, wide_even - wide_odd, g[2]};
}

Line<3> points_to_weights(const Line<6>& m) {
  const Vector near = (m[1] + m[2]) * (-1.0F / 6);
  const Vector far = m[3] + m[4];
  return {(m[0] * 0.25F) + near + (far * (1.0F / 24)),
          ((m[2] - m[1]) * (1.0F / 6)) + ((m[3] - m[4]) * (1.0F / 12)), near + (far * (1.0F / 6)) + m[5]};
}

Line<4> points_to_outputs(const Line<6>& m) {
  const Vector near_sum = m[1] + m[2];
  const Vector near_gap = m[1] - m[2];
  const Vector far_sum = m[3] + m[4];
  const Vector far_gap = m[3] - m[4];
  return {m[0] + near_sum + far_sum, near_gap + (2 * far_gap), near_sum + (4 * far_sum),
          near_gap + (8 * far_gap) + m[5]};
}

Line<6> outputs_to_points(const Line<4>& y) {
  const Vector even = y[0] + y[2];
  const Vector odd = y[1] + y[3];
  const Vector wide_even = y[0] + (4 * y[2]);
  const Vector wide_odd = (2 * y[1]) + (8 * y[3]);
  return {y[0], even + odd, even - odd, wide_even + wide_odd, wide_even - wide_odd, y[3]};
}

/// Applies a rule along both axes of a square, from `get(row, column)` to `put(row, column, value)`.
template <size_t From, size_t To, typename Get, typename Put>
[[gnu::always_inline]] inline void transform(Line<To> (*rule)(const Line<From>&), const Get& get,
                                             const Put& put) {
  std::array<Line<To>, From> half;
  Line<From> line;
  BATON_UNROLL
  for (int row = 0; row < int{From}; ++row) {
    BATON_UNROLL
    for (int column = 0; column < int{From}; ++column) line[column] = get(row, column);
    half[row] = rule(line);
  }
  BATON_UNROLL
  for (int column = 0; column < int{To}; ++column) {
    BATON_UNROLL
    for (int row = 0; row < int{From}; ++row) line[row] = half[row][column];
    const Line<To> result = rule(line);
    BATON_UNROLL
    for (int row = 0; row < int{To}; ++row) put(row, column, result[row]);
  }
}

/// One tile's place in a batch of pictures. It may reach over the edges.
struct Patch {
  Patch(int64_t height, int64_t width, int64_t channels, int64_t sample, int64_t top, int64_t left)
      : start(((((sample * height) + top) * width) + left) * channels),
        row_step(width * channels),
        step(channels),
        rows(inside(top, height)),
        columns(inside(left, width)) {}

  /// A bit for each of the places from `first` on that are within `size`.
  static unsigned inside(int64_t first, int64_t size) {
    const auto below = [=](int64_t end) {
      return end <= first ? 0U : (1U << lesser(end - first, kWide)) - 1;
    };
    return below(size) & ~below(0);
  }
  bool has(int row, int column) const { return (rows >> row & 1U) != 0 && (columns >> column & 1U) != 0; }
  int64_t at(int row, int column) const { return start + (row * row_step) + (column * step); }

  int64_t start, row_step, step;
  unsigned rows, columns;
};

/// Calls `visit(index, sample, top, left)` for a block of tiles.
template <typename Visit>
void for_places(const Winograd& task, int64_t first, int64_t count, const Visit& visit) {
  const int64_t across = (task.out_width + kSide - 1) / kSide;
  const int64_t down = (task.out_height + kSide - 1) / kSide;
  int64_t sample = first / across / down;
  int64_t top = first / across % down * kSide;
  int64_t left = first % across * kSide;
  for (int64_t index = 0; index < count; ++index) {
    visit(index, sample, top, left);
    left += kSide;
    if (left < task.out_width) continue;
    left = 0;
    top += kSide;
    if (top < task.out_height) continue;
    top = 0;
    ++sample;
  }
}

/// A block of tiles at each point: 36 matrices of [tile, channel].
struct Points {
  float* data;
  int64_t channels;

  int64_t stride() const { return (Winograd::kBlock * channels) + Winograd::kSkew; }
  float* at(int64_t point) const { return data + (point * stride()); }
};

// These two take one vector of channels. In a loop, the compiler would first work out and store all
// addresses.
template <size_t From, Line<6> (*Rule)(const Line<From>&)>
[[gnu::noinline, gnu::flatten]] void to_points(const Patch& patch, const float* values, float* points,
                                               int64_t stride) {
  // What the tiles a little further on will read.
  constexpr int kAhead = 8;
  transform(
      Rule,
      [&](int row, int column) {
        if (column < kSide) __builtin_prefetch(values + patch.at(row, column + kAhead));
        return patch.has(row, column) ? load(values + patch.at(row, column)) : Vector{};
      },
      [&](int row, int column, Vector value) { store(points + (((row * kWide) + column) * stride), value); });
}

[[gnu::noinline, gnu::flatten]] void to_outputs(const Patch patch, const float* points, int64_t stride,
                                                Vector bias, float* out) {
  transform(
      points_to_outputs,
      [&](int row, int column) { return load(points + (((row * kWide) + column) * stride)); },
      [&](int row, int column, Vector value) {
        if (patch.has(row, column)) store(out + patch.at(row, column), value + bias);
      });
}

/// Calls `visit(first_tile, count, inputs, outputs)` for each block, with its inputs at the points.
template <typename Visit>
void for_blocks(const Winograd& task, const float* x, const Visit& visit) {
  const Points inputs{task.scratch, task.channels};
  for (int64_t first = task.first_tile; first < task.end_tile; first += Winograd::kBlock) {
    const int64_t count = lesser(Winograd::kBlock, task.end_tile - first);
    for_places(task, first, count, [&](int64_t index, int64_t sample, int64_t top, int64_t left) {
      const Patch patch(task.in_height, task.in_width, task.channels, sample, top - task.pad_top,
                        left - task.pad_left);
      for (int64_t at = 0; at < task.channels; at += kLanes)
        to_points<6, inputs_to_points>(patch, x + at, inputs.data + (index * task.channels) + at,
                                       inputs.stride());
    });
    visit(first, count, inputs, Points{inputs.at(Winograd::kPoints), task.filters});
  }
}

int64_t weight_stride(const Winograd& task) { return (task.channels * task.filters) + Winograd::kSkew; }

}  // namespace

[[gnu::flatten]] void winograd_weights(const Winograd& task, const float* weights, bool flips,
                                       float* points) {
  const int64_t filters = task.filters;
  const int64_t stride = weight_stride(task);
  for (int64_t channel = 0; channel < task.channels; ++channel) {
    for (int64_t at = 0; at < filters; at += kLanes) {
      transform(
          weights_to_points,
          [&](int row, int column) {
            const int tap = (row * 3) + column;
            return load(weights + (((channel * 9) + (flips ? 8 - tap : tap)) * filters) + at);
          },
          [&](int row, int column, Vector value) {
            store(points + (((row * kWide) + column) * stride) + (channel * filters) + at, value);
          });
    }
  }
}

[[gnu::flatten]] void winograd_weight_gradient(const Winograd& task, const float* points, float* weights) {
  const int64_t filters = task.filters;
  const int64_t stride = weight_stride(task);
  for (int64_t channel = 0; channel < task.channels; ++channel) {
    for (int64_t at = 0; at < filters; at += kLanes) {
      transform(
          points_to_weights,
          [&](int row, int column) {
            return load(points + (((row * kWide) + column) * stride) + (channel * filters) + at);
          },
          [&](int row, int column, Vector value) {
            store(weights + (((channel * 9) + (row * 3) + column) * filters) + at, value);
          });
    }
  }
}

void winograd_filter(const Winograd& task, const float* x, const float* points, const float* bias,
                     float* out) {
  for_blocks(task, x, [&](int64_t first, int64_t count, Points inputs, Points outputs) {
    for (int64_t point = 0; point < Winograd::kPoints; ++point) {
      direct_gemm({count,
                   task.filters,
                   task.channels,
                   {inputs.at(point), task.channels, false},
                   {points + (point * weight_stride(task)), task.filters, false},
                   outputs.at(point),
                   task.filters,
                   false});
    }
    for_places(task, first, count, [&](int64_t index, int64_t sample, int64_t top, int64_t left) {
      const Patch patch(task.out_height, task.out_width, task.filters, sample, top, left);
      for (int64_t at = 0; at < task.filters; at += kLanes)
        to_outputs(patch, outputs.data + (index * task.filters) + at, outputs.stride(),
                   bias == nullptr ? Vector{} : load(bias + at), out + at);
    });
  });
}

void winograd_correlate(const Winograd& task, const float* x, const float* gradient, float* points) {
  for_blocks(task, x, [&](int64_t first, int64_t count, Points inputs, Points outputs) {
    for_places(task, first, count, [&](int64_t index, int64_t sample, int64_t top, int64_t left) {
      const Patch patch(task.out_height, task.out_width, task.filters, sample, top, left);
      for (int64_t at = 0; at < task.filters; at += kLanes)
        to_points<4, outputs_to_points>(patch, gradient + at, outputs.data + (index * task.filters) + at,
                                        outputs.stride());
    });
    for (int64_t point = 0; point < Winograd::kPoints; ++point) {
      direct_gemm({task.channels,
                   task.filters,
                   count,
                   {inputs.at(point), task.channels, true},
                   {outputs.at(point), task.filters, false},
                   points + (point * weight_stride(task)),
                   task.filters,
                   first > task.first_tile});
    }
  });
}

}  // namespace baton::cpu::BATON_ISA
