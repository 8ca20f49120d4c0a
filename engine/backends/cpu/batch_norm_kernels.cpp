// Batch normalisation. In both directions, one pass sums two terms down each column, and one writes.
#include <cmath>

#include "baton/engine/backends/cpu/column_sums.h"
#include "baton/engine/backends/cpu/joined_followers.h"

namespace baton::cpu {
namespace {

using ChannelSums = ColumnSums<2>;

ChannelSums channel_sums(const KernelRequest& request, Machine machine) {
  const TensorType& type = request.inputs[0];
  return {type.elements() / type.shape.back(), type.shape.back(), *machine.pool};
}

float values_per_channel(const ChannelSums& sums) {
  const int64_t count = sums.rows * sums.width / sums.columns;
  return static_cast<float>(count);
}

/// Calls `write(first, column, count)`, vectorised, for the part of each row that is in a range of elements.
template <typename Write>
void for_row_parts(const ChannelSums& sums, int64_t begin, int64_t end, const Write& write) {
  vectorized([=, width = sums.width] {
    for (int64_t first = begin, column = begin % width; first < end; column = 0) {
      const int64_t count = std::min(width - column, end - first);
      write(first, column, count);
      first += count;
    }
  });
}

/// Calls `write(begin, end)` for all elements, and announces them.
template <typename Write>
void write_all(const ChannelSums& sums, Machine machine, const KernelCall& call, const Write& write) {
  // The kernels that follow find so many elements in the first cache, while the next are on their way.
  constexpr int64_t kPieceElements = 2048;
  const int64_t piece = ceil_div(kPieceElements, sums.width) * sums.width;
  const int64_t tile = items_per_tile(sums.width) * sums.width;
  const int64_t all = sums.rows * sums.width;
  machine.pool->for_each(ceil_div(all, tile), [&](int64_t index, int /*thread*/) {
    const int64_t last = std::min(all, (index + 1) * tile);
    for (int64_t begin = index * tile; begin < last; begin += piece) {
      write(begin, std::min(last, begin + piece));
      call.finished(begin, std::min(last, begin + piece));
    }
  });
}

/// Leaves each column's mean, and the sum of its squared distances from that. One pass gives both. Measuring
/// from the first row keeps the squares from cancelling.
void find_tile_moments(const ChannelSums& sums, const KernelCall& call, int64_t tile) {
  const float* x = call.in(0);
  const float* centre = x + sums.start_of(tile);
  const auto distance = [=](int64_t i, int64_t c) { return x[i] - centre[c]; };
  sums.sum_tile(call, tile, distance, [=](int64_t i, int64_t c) { return distance(i, c) * distance(i, c); });
  vectorized([=, width = sums.width, count = static_cast<float>(sums.rows_in(tile)),
              means = sums.result(call, tile, 0), squares = sums.result(call, tile, 1)] {
    BATON_SIMD
    for (int64_t c = 0; c < width; ++c) {
      const float offset = means[c] / count;
      const float spread = squares[c] - (means[c] * offset);
      squares[c] = spread < 0 ? 0 : spread;
      means[c] = centre[c] + offset;
    }
  });
}

/// Writes each channel's mean and biased variance to the call's second and third output.
void join_moments(const ChannelSums& sums, const KernelCall& call) {
  float* total = sums.own_vector(call, 0);
  float* mean = sums.own_vector(call, 1);
  const float count = values_per_channel(sums);
  const auto squares = sums.results(call, 1);
  const auto rows_in = [sums](int64_t tile) { return static_cast<float>(sums.rows_in(tile)); };
  const auto distance = [=, means = sums.results(call, 0)](int64_t tile, int64_t c) {
    return means(tile, c) - mean[c];
  };
  // From the first tile's mean, so that a large one loses no precision.
  std::copy_n(sums.result(call, 0, 0), sums.columns, mean);
  sums.spread({mean});
  sums.add_tiles(total, [=](int64_t tile, int64_t c) { return rows_in(tile) * distance(tile, c); });
  add_to(mean, sums.columns, [=](int64_t c) { return total[c] / count; });
  sums.spread({mean});
  sums.add_tiles(total, [=](int64_t tile, int64_t c) {
    return squares(tile, c) + (rows_in(tile) * distance(tile, c) * distance(tile, c));
  });
  std::copy_n(mean, sums.columns, call.out(1));
  generate(call.out(2), sums.columns, [=](int64_t c) { return total[c] / count; });
}

/// Leaves the centres, scales and shifts, by the moments in the call's second and third output.
void find_scales(const ChannelSums& sums, const KernelCall& call, float epsilon) {
  float* centre = sums.own_vector(call, 0);
  float* scale = sums.own_vector(call, 1);
  float* shift = sums.own_vector(call, 2);
  vectorized([=, columns = sums.columns, gain = call.in(1), bias = call.in(2), mean = call.out(1),
              variance = call.out(2)] {
    BATON_SIMD
    for (int64_t c = 0; c < columns; ++c) {
      centre[c] = mean[c];
      scale[c] = gain[c] / std::sqrt(variance[c] + epsilon);
      shift[c] = bias[c];
    }
  });
  sums.spread({centre, scale, shift});
}

Kernel batch_norm(const KernelRequest& request, Machine machine) {
  const ChannelSums sums = channel_sums(request, machine);
  const float epsilon = request.attributes.real("epsilon");
  // With given moments it is element-wise, and can follow another kernel. With one value for each channel it
  // must not, since its vectors could then be results of that chain, and would be read before they are there.
  const bool has_moments = request.inputs.size() > 3;
  const bool can_follow = has_moments && values_per_channel(sums) > 1;
  Kernel kernel;
  std::function<void(const KernelCall&)> start;
  if (has_moments) {
    start = kernel.start_ranges = [=](const KernelCall& call) {
      std::copy_n(call.in(3), sums.columns, call.out(1));
      std::copy_n(call.in(4), sums.columns, call.out(2));
      find_scales(sums, call, epsilon);
    };
  } else {
    kernel = sums.kernel([](const KernelCall& /*call*/) {},
                         [=](const KernelCall& call, int64_t tile) { find_tile_moments(sums, call, tile); },
                         [=](const KernelCall& call) {
                           join_moments(sums, call);
                           find_scales(sums, call, epsilon);
                         });
    start = kernel.run;
  }
  const auto joined_with = [=](auto tail) {
    const auto write = [=](const KernelCall& call, int64_t begin, int64_t end, bool goes_on) {
      const auto normalize = [goes_on, x = call.in(0), centre = sums.own_vector(call, 0),
                              scale = sums.own_vector(call, 1), shift = sums.own_vector(call, 2),
                              finish = tail.bind(call)](int64_t first, int64_t c, int64_t count) {
        finish(goes_on, first, count, x + first,
               [=](int64_t i) { return ((x[first + i] - centre[c + i]) * scale[c + i]) + shift[c + i]; });
      };
      for_row_parts(sums, begin, end, normalize);
    };
    JoinedKernel joined{tail.kNodes, [=](const KernelCall& call) {
                          start(call);
                          write_all(sums, machine, call,
                                    [&](int64_t begin, int64_t end) { write(call, begin, end, true); });
                        }};
    if (can_follow) {
      joined.run_range = [=](const KernelCall& call, int64_t begin, int64_t end) {
        write(call, begin, end, end - begin >= kLongRange);
      };
    }
    return joined;
  };
  const JoinedKernel alone = joined_with(Tail<>{});
  kernel.run = alone.run;
  kernel.run_range = alone.run_range;
  kernel.join = [=](std::span<const ChainedNode> nodes) { return join_tail(nodes, joined_with); };
  kernel.scratch_bytes = float_bytes(sums.scratch_floats(3));
  kernel.in_place = kernel.announces = true;
  return kernel;
}

Kernel batch_norm_gradient(const KernelRequest& request, Machine machine) {
  const ChannelSums sums = channel_sums(request, machine);
  const float epsilon = request.attributes.real("epsilon");
  const auto spread_mean = [=](const KernelCall& call) {
    std::copy_n(call.in(3), sums.columns, sums.own_vector(call, 0));
    sums.spread({sums.own_vector(call, 0)});
  };
  const auto sum_tile = [=](const KernelCall& call, int64_t tile) {
    const float* g = call.in(0);
    sums.sum_tile(
        call, tile, [=](int64_t i, int64_t /*c*/) { return g[i]; },
        [=, x = call.in(1), mean = sums.own_vector(call, 0)](int64_t i, int64_t c) {
          return g[i] * (x[i] - mean[c]);
        });
  };
  const auto write = [=](const KernelCall& call) {
    const float* g = call.in(0);
    const float* x = call.in(1);
    const float* mean = sums.own_vector(call, 0);
    float* scale = sums.own_vector(call, 1);
    float* mean_gradient = sums.own_vector(call, 2);
    float* slope = sums.own_vector(call, 3);
    sums.add_tiles(mean_gradient, sums.results(call, 0));
    sums.add_tiles(slope, sums.results(call, 1));
    vectorized([=, columns = sums.columns, count = values_per_channel(sums), gain = call.in(2),
                variance = call.in(4), to_gain = call.out(1), to_bias = call.out(2)] {
      BATON_SIMD
      for (int64_t c = 0; c < columns; ++c) {
        const float inverse = 1 / std::sqrt(variance[c] + epsilon);
        to_gain[c] = slope[c] * inverse;
        to_bias[c] = mean_gradient[c];
        scale[c] = gain[c] * inverse;
        mean_gradient[c] = to_bias[c] / count;
        slope[c] = to_gain[c] * inverse / count;
      }
    });
    sums.spread({scale, mean_gradient, slope});
    const auto write_part = [=, out = call.out()](int64_t first, int64_t c, int64_t count) {
      const auto of_input = [=](int64_t i) {
        return (g[first + i] - mean_gradient[c + i] - ((x[first + i] - mean[c + i]) * slope[c + i])) *
               scale[c + i];
      };
      generate_streaming(out + first, count, of_input, g + first, x + first);
    };
    write_all(sums, machine, call,
              [&](int64_t begin, int64_t end) { for_row_parts(sums, begin, end, write_part); });
  };
  Kernel kernel = sums.kernel(spread_mean, sum_tile, write);
  kernel.scratch_bytes = float_bytes(sums.scratch_floats(4));
  kernel.in_place = kernel.announces = true;
  return kernel;
}

}  // namespace

KernelTable batch_norm_kernels() {
  return {{"BatchNorm", batch_norm}, {"BatchNormGrad", batch_norm_gradient}};
}

}  // namespace baton::cpu
