// The products and convolutions of the back end `eigen`. They are written plainly and share no loop with the
// tuned ones, which they serve to check. Their tiles follow from the shapes, so threads change no bit.
#include "baton/engine/backends/cpu/kernels.h"
#include "baton/engine/backends/cpu/packed_matrix.h"
#include "baton/engine/backends/cpu/taps.h"
#include "baton/engine/backends/cpu/tiling.h"
#include "baton/engine/runtime/convolution_shape.h"

namespace baton::cpu {
namespace {

constexpr int64_t kEigenRows = 480;

Kernel eigen_product(const KernelRequest& request, Machine machine) {
  return {[=, product = product_of(request)](const KernelCall& call) {
    const Range all{0, product.rows};
    if (product.depth == 0 || product.columns == 0)
      return static_cast<void>(std::fill_n(call.out(), product.batch * product.rows * product.columns, 0.0F));
    machine.pool->for_each(product.batch * all.parts(kEigenRows), [&](int64_t tile, int /*thread*/) {
      const auto [batch, height, columns, depth, transpose_a, transpose_b] = product;
      const int64_t item = tile % batch;
      const Range rows = all.part(tile / batch, kEigenRows);
      machine.routines->eigen_gemm(
          {.rows = rows.size,
           .columns = columns,
           .depth = depth,
           .a = corner({call.in(0) + (item * height * depth), transpose_a ? height : depth, transpose_a},
                       rows.first, 0),
           .b = {call.in(1) + (item * depth * columns), transpose_b ? depth : columns, transpose_b},
           .out = call.out() + (((item * height) + rows.first) * columns),
           .out_stride = columns,
           .accumulate = false});
    });
  }};
}

/// Works on the windows of some positions of one sample and group, copied to [position, channel * tap].
class PlainConvolution {
 public:
  PlainConvolution(const KernelRequest& request, Machine machine)
      : shape_(request),
        taps_(shape_.window),
        machine_(machine),
        rows_(std::min(taps_.output_positions, std::max<int64_t>(16, 4 * kTileElements / shape_.patch()))),
        parts_(count_parts(taps_.samples, 1)),
        sum_(*machine.pool, parts_, shape_.weight_count()) {}

  size_t scratch_bytes() const {
    const bool sums = shape_.direction == ConvolutionShape::Direction::to_weights;
    return float_bytes(windows_floats(machine_.pool->threads()) + (sums ? sum_.scratch_floats() : 0));
  }

  void run(const KernelCall& call) const {
    if (shape_.direction != ConvolutionShape::Direction::to_weights) {
      return machine_.pool->for_each(
          taps_.samples, [&](int64_t sample, int thread) { take(call, sample, thread, call.out()); });
    }
    sum_.run(call.out(), call.scratch_floats() + windows_floats(machine_.pool->threads()),
             [&](int64_t part, int thread, float* out) {
               std::fill_n(out, shape_.weight_count(), 0.0F);
               for (int64_t sample = part; sample < taps_.samples; sample += parts_)
                 take(call, sample, thread, out);
             });
  }

 private:
  int64_t windows_floats(int64_t threads) const { return threads * padded_floats(rows_ * shape_.patch()); }

  /// Calls `visit(place in the windows, place in the input or -1)`.
  template <typename Visit>
  void for_each_tap(int64_t sample, int64_t group, Range rows, const Visit& visit) const {
    const int64_t channels = taps_.channels / shape_.groups;
    for (int64_t row = 0; row < rows.size; ++row) {
      for (int64_t tap = 0; tap < taps_.count; ++tap) {
        const int64_t position = taps_.at(rows.first + row)[tap];
        const int64_t first =
            (((sample * taps_.input_positions) + position) * taps_.channels) + (group * channels);
        for (int64_t channel = 0; channel < channels; ++channel)
          visit((((row * channels) + channel) * taps_.count) + tap, position < 0 ? -1 : first + channel);
      }
    }
  }

  void take(const KernelCall& call, int64_t sample, int thread, float* out) const {
    using Direction = ConvolutionShape::Direction;
    const int64_t patch = shape_.patch();
    const int64_t filters = shape_.filters;
    const int64_t width = filters / shape_.groups;
    const int64_t input_size = taps_.input_positions * taps_.channels;
    const auto multiply = machine_.routines->eigen_gemm;
    float* windows = call.scratch_floats() + windows_floats(thread);
    if (shape_.direction == Direction::to_input) std::fill_n(out + (sample * input_size), input_size, 0.0F);
    const Range all{0, taps_.output_positions};
    for (int64_t index = 0; index < all.parts(rows_) * shape_.groups; ++index) {
      const int64_t group = index % shape_.groups;
      const Range rows = all.part(index / shape_.groups, rows_);
      const int64_t first = (((sample * all.size) + rows.first) * filters) + (group * width);
      const int64_t weights = group * width * patch;
      const auto unfold = [&](const float* x) {
        for_each_tap(sample, group, rows,
                     [=](int64_t to, int64_t from) { windows[to] = from < 0 ? 0 : x[from]; });
      };
      if (shape_.direction == Direction::forward) {
        unfold(call.in(0));
        for (int64_t row = 0; shape_.has_bias && row < rows.size; ++row)
          std::copy_n(call.in(2) + (group * width), width, out + first + (row * filters));
        multiply({rows.size,
                  width,
                  patch,
                  {windows, patch},
                  {call.in(1) + weights, patch, true},
                  out + first,
                  filters,
                  shape_.has_bias});
      } else if (shape_.direction == Direction::to_input) {
        multiply({rows.size,
                  patch,
                  width,
                  {call.in(0) + first, filters},
                  {call.in(1) + weights, patch},
                  windows,
                  patch,
                  false});
        for_each_tap(sample, group, rows, [=](int64_t from, int64_t to) {
          if (to >= 0) out[to] += windows[from];
        });
      } else {
        unfold(call.in(1));
        multiply({width,
                  patch,
                  rows.size,
                  {call.in(0) + first, filters, true},
                  {windows, patch},
                  out + weights,
                  patch,
                  true});
      }
    }
  }

  ConvolutionShape shape_;
  Taps taps_;
  Machine machine_;
  int64_t rows_;
  int64_t parts_;
  OrderedSum sum_;
};

Kernel eigen_convolution(const KernelRequest& request, Machine machine) {
  const PlainConvolution plain(request, machine);
  return {[plain](const KernelCall& call) { plain.run(call); }, plain.scratch_bytes()};
}

}  // namespace

KernelTable eigen_kernels() {
  return {{"MatMul", eigen_product},
          {"Conv", eigen_convolution},
          {"ConvInputGrad", eigen_convolution},
          {"ConvWeightGrad", eigen_convolution}};
}

}  // namespace baton::cpu
