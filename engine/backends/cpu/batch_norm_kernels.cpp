// Batch normalisation. In both directions, one pass sums two terms down each column, and one writes.
#include <cmath>
#include <utility>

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

/// `function(element, column)` reads the `sources` at the element's index. `then(element)` follows it.
template <typename Function, typename Then, typename... Floats>
void write_rows(const ChannelSums& sums, Machine machine, const KernelCall& call, const Function& function,
                const Then& then, const Floats*... sources) {
  // The kernels that follow find so many elements in the first cache, while the next are on their way.
  constexpr int64_t kPieceElements = 2048;
  for_ranges(*machine.pool, sums.rows, sums.width,
             [=, &call, out = call.out(), width = sums.width](int64_t begin, int64_t end) {
               int64_t announced = begin * width;
               for (int64_t at = begin * width; at < end * width;) {
                 for_streaming(
                     true, width,
                     [=](int64_t column) {
                       out[at + column] = function(at + column, column);
                       then(at + column);
                     },
                     out + at, sources + at...);
                 at += width;
                 if (at - announced >= kPieceElements || at == end * width)
                   call.finished(std::exchange(announced, at), at);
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
  Kernel kernel;
  if (request.inputs.size() > 3) {
    kernel.run = [=](const KernelCall& call) {
      std::copy_n(call.in(3), sums.columns, call.out(1));
      std::copy_n(call.in(4), sums.columns, call.out(2));
    };
  } else {
    kernel = sums.kernel([](const KernelCall& /*call*/) {},
                         [=](const KernelCall& call, int64_t tile) { find_tile_moments(sums, call, tile); },
                         [=](const KernelCall& call) { join_moments(sums, call); });
  }
  const auto run_with = [=, find_moments = kernel.run](auto tail) {
    return [=](const KernelCall& call) {
      find_moments(call);
      find_scales(sums, call, epsilon);
      const float* x = call.in(0);
      const auto normalized = [=, centre = sums.own_vector(call, 0), scale = sums.own_vector(call, 1),
                               shift = sums.own_vector(call, 2)](int64_t i, int64_t c) {
        return ((x[i] - centre[c]) * scale[c]) + shift[c];
      };
      write_rows(sums, machine, call, normalized, tail.bind(call.joined), x);
    };
  };
  kernel.run = run_with(Tail<>());
  kernel.join = [=](std::span<const KernelRequest> followers) { return join_tail(followers, run_with); };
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
    write_rows(
        sums, machine, call,
        [=](int64_t i, int64_t c) {
          return (g[i] - mean_gradient[c] - ((x[i] - mean[c]) * slope[c])) * scale[c];
        },
        Tail<>().bind({}), g, x);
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
