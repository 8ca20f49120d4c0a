// Convolutions and pooling that read their windows in place, through a table.
#include "baton/engine/backends/cpu/wide/tile.h"

namespace baton::cpu::BATON_ISA {

namespace {

template <typename AnyTile>
[[gnu::noinline, gnu::flatten]] void filter_tile(const Filtering& task, int64_t first, int64_t column,
                                                 int64_t columns) {
  const Windows in = task.windows;
  const int64_t weight_step = in.taps * task.weight_stride;
  AnyTile tile(columns);
  for (int64_t tap = 0; tap < in.taps; ++tap) {
    std::array<const float*, AnyTile::kRows> sources;
    std::int32_t all = -1;
    BATON_UNROLL
    for (int row = 0; row < AnyTile::kRows; ++row) {
      const std::int32_t position = in.table[((first + row) * in.taps) + tap];
      sources[row] = position < 0 ? task.zeros : in.data + (position * in.stride);
      all &= position;
    }
    if (all < 0) continue;
    const float* weights = task.weights + (tap * task.weight_stride) + column;
    for (int64_t channel = 0; channel < in.channels; ++channel, weights += weight_step)
      tile.add([&](int row) { return sources[row][channel]; }, tile.read(weights));
  }
  BATON_UNROLL
  for (int row = 0; row < AnyTile::kRows; ++row) {
    const int64_t place = task.out_rows == nullptr ? first + row : task.out_rows[first + row];
    tile.write(row, task.out + (place * task.out_stride) + column,
               task.bias == nullptr ? nullptr : task.bias + column);
  }
}

template <typename AnyTile>
[[gnu::noinline, gnu::flatten]] void correlate_tile(const Correlation& task, int64_t tap, int64_t channel,
                                                    int64_t column, int64_t columns) {
  const Windows in = task.windows;
  const int64_t stride = task.stride;
  AnyTile tile(columns);
  const float* gradient = task.gradient + column;
  for (int64_t row = 0; row < in.rows; ++row, gradient += stride) {
    const std::int32_t position = in.table[(row * in.taps) + tap];
    if (position < 0) continue;
    tile.add([x = in.data + (position * in.stride) + channel](int i) { return x[i]; }, tile.read(gradient));
  }
  BATON_UNROLL
  for (int i = 0; i < AnyTile::kRows; ++i) {
    float* out = task.out + ((((channel + i) * in.taps) + tap) * stride) + column;
    tile.write(i, out, out);
  }
}

/// Few enough that what they read stays in the first cache while all taps or panels pass over it.
constexpr int64_t kDepthwiseRows = 32;

/// Fetches what the window a little after this one is the first to read.
template <typename AnyTile>
[[gnu::always_inline]] inline void prefetch_inputs(const Windows& in, int64_t row, int64_t column) {
  const std::int32_t last = in.table[((row + 1) * in.taps) - 1];
  if (last >= 0) AnyTile::prefetch(in.data + ((last + kDepthwiseRows) * in.stride) + column);
}

}  // namespace

void filter(const Filtering& task) {
  for_panels(task.filters, [&]<int Vectors>(int64_t column, int64_t columns) {
    for_tiles<Vectors>(task.windows.rows, [&]<typename AnyTile>(int64_t row) {
      filter_tile<AnyTile>(task, row, column, columns);
    });
  });
}

void correlate(const Correlation& task) {
  for_panels(task.filters, [&]<int Vectors>(int64_t column, int64_t columns) {
    for (int64_t tap = 0; tap < task.windows.taps; ++tap) {
      for_tiles<Vectors>(task.windows.channels, [&]<typename AnyTile>(int64_t channel) {
        correlate_tile<AnyTile>(task, tap, channel, column, columns);
      });
    }
  });
}

[[gnu::flatten]] void filter_depthwise(const Filtering& task) {
  const Windows in = task.windows;
  const float* weights = task.weights;
  const float* bias = task.bias;
  float* out = task.out;
  for (int64_t first = 0; first < in.rows; first += kDepthwiseRows / 4) {
    for_panels(in.channels, [&]<int Vectors>(int64_t column, int64_t columns) {
      for (int64_t row = first; row < lesser(first + (kDepthwiseRows / 4), in.rows); ++row) {
        Tile<1, Vectors> tile(columns);
        prefetch_inputs<decltype(tile)>(in, row, column);
        tile.prefetch(out + ((row + (kDepthwiseRows / 2)) * in.stride) + column);
        for (int64_t tap = 0; tap < in.taps; ++tap) {
          const std::int32_t position = in.table[(row * in.taps) + tap];
          if (position >= 0)
            tile.add_products(0, tile.read(in.data + (position * in.stride) + column),
                              tile.read(weights + (tap * in.stride) + column));
        }
        tile.write(0, out + (row * in.stride) + column, bias == nullptr ? nullptr : bias + column);
      }
    });
  }
}

// Three taps at a time share each load of the gradient.
[[gnu::flatten]] void correlate_depthwise(const Correlation& task) {
  constexpr int kTaps = 3;
  const Windows in = task.windows;
  const float* gradient = task.gradient;
  for (int64_t first = 0; first < in.rows; first += kDepthwiseRows) {
    for_panels(in.channels, [&]<int Vectors>(int64_t column, int64_t columns) {
      for (int64_t tap = 0; tap < in.taps; tap += kTaps) {
        Tile<kTaps, Vectors> tile(columns);
        for (int64_t row = first; row < lesser(first + kDepthwiseRows, in.rows); ++row) {
          const auto line = tile.read(gradient + (row * in.stride) + column);
          if (tap == 0) tile.prefetch(gradient + ((row + kDepthwiseRows) * in.stride) + column);
          if (tap == kTaps) prefetch_inputs<decltype(tile)>(in, row, column);
          BATON_UNROLL
          for (int i = 0; i < kTaps; ++i) {
            const std::int32_t position = tap + i < in.taps ? in.table[(row * in.taps) + tap + i] : -1;
            if (position >= 0)
              tile.add_products(i, tile.read(in.data + (position * in.stride) + column), line);
          }
        }
        BATON_UNROLL
        for (int i = 0; i < kTaps; ++i) {
          if (tap + i == in.taps) break;
          float* out = task.out + ((tap + i) * in.stride) + column;
          tile.write(i, out, out);
        }
      }
    });
  }
}

void max_pool(const Windows& windows, float* out) {
  const Windows in = windows;
  for (int64_t row = 0; row < in.rows; ++row) {
    for (int64_t column = 0; column < in.channels; column += kLanes) {
      const Part part(in.channels - column);
      Vector best = broadcast(-__builtin_inff());
      for (int64_t tap = 0; tap < in.taps; ++tap) {
        const std::int32_t position = in.table[(row * in.taps) + tap];
        if (position < 0) continue;
        const Vector x = part.load(in.data + (position * in.stride) + column);
        best = x > best ? x : best;
        best = x == x ? best : x;  // NOLINT(misc-redundant-expression): a NaN wins
      }
      part.store(out + (row * in.stride) + column, best);
    }
  }
}

void max_unpool(const Windows& windows, const float* maxima, const float* gradient, float* out) {
  const Windows in = windows;
  for (int64_t row = 0; row < in.rows; ++row) {
    for (int64_t column = 0; column < in.channels; column += kLanes) {
      const Part part(in.channels - column);
      const Vector best = part.load(maxima + (row * in.stride) + column);
      Vector unclaimed = part.load(gradient + (row * in.stride) + column);
      for (int64_t tap = 0; tap < in.taps; ++tap) {
        const std::int32_t position = in.table[(row * in.taps) + tap];
        if (position < 0) continue;
        const int64_t at = (position * in.stride) + column;
        const Lanes wins = part.load(in.data + at) == best;
        part.store(out + at, part.load(out + at) + (wins ? unclaimed : Vector{}));
        unclaimed = wins ? Vector{} : unclaimed;
      }
    }
  }
}

}  // namespace baton::cpu::BATON_ISA
