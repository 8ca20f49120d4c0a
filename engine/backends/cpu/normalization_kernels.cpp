// Batch normalisation, standardisation, softmax and cross-entropy.
#include <limits>

#include "baton/engine/backends/cpu/kernels.h"
#include "baton/engine/backends/cpu/tiling.h"
#include "baton/engine/primitives/formulas.h"

namespace baton::cpu {
namespace {

/// What both directions of batch normalisation do: one pass that sums two terms down each column, and one
/// that writes.
class ColumnPasses {
 public:
  static constexpr int64_t kVectors = 6;

  ColumnPasses(const TensorType& type, Machine machine)
      : matrix(type.elements() / type.shape.back(), type.shape.back()),
        count(static_cast<float>(type.elements()) / static_cast<float>(matrix.columns)),
        pool_(machine.pool),
        stride_(padded_floats(matrix.width)),
        sum_(*pool_, matrix.tiles(), 2 * stride_) {}

  size_t scratch_bytes() const { return float_bytes((kVectors * stride_) + sum_.scratch_floats()); }
  /// A wide vector in the scratch. sum() writes numbers 0 and 1.
  float* vector(const KernelCall& call, int64_t index) const {
    return call.scratch_floats() + (index * stride_);
  }

  /// Each term is a function of an element and its column.
  template <typename First, typename Second>
  void sum(const KernelCall& call, const First& first_term, const Second& second_term) const {
    sum_.run(vector(call, 0), vector(call, kVectors), [&](int64_t tile, int /*thread*/, float* first) {
      vectorized([=, width = matrix.width, second = first + stride_, begin = matrix.tile_begin(tile),
                  end = matrix.tile_end(tile)] {
        std::fill(first, second + (second - first), 0.0F);
        for (int64_t row = begin; row < end; ++row) {
          BATON_SIMD
          for (int64_t column = 0; column < width; ++column) {
            const float one = first_term((row * width) + column, column);
            second[column] += second_term((row * width) + column, column);
            first[column] += one;
          }
        }
      });
    });
    matrix.gather(vector(call, 0));
    matrix.gather(vector(call, 1));
  }

  /// The function reads the `sources` at the element's index.
  template <typename Function, typename... Floats>
  void write(const KernelCall& call, const Function& function, const Floats*... sources) const {
    for_ranges(*pool_, matrix.rows, matrix.width,
               [=, &call, out = call.out(), width = matrix.width](int64_t begin, int64_t end) {
                 for (int64_t row = begin; row < end; ++row) {
                   generate_streaming(
                       out + (row * width), width,
                       [=](int64_t column) { return function((row * width) + column, column); },
                       sources + (row * width)...);
                 }
                 call.finished(begin * width, end * width);
               });
  }

  WideRows matrix;
  float count;

 private:
  ThreadPool* pool_;
  int64_t stride_;
  OrderedSum sum_;
};

/// Writes each column's mean and biased variance to the call's second and third output.
void find_moments(const ColumnPasses& passes, const KernelCall& call) {
  const WideRows& matrix = passes.matrix;
  const float* x = call.in(0);
  float* centre = passes.vector(call, 2);
  // One pass gives both moments. Measuring from a rough mean keeps the variance from cancelling.
  constexpr int64_t kProbes = 16;
  const int64_t rows = matrix.rows * matrix.width / matrix.columns;
  const int64_t probes = std::min(kProbes, rows);
  const int64_t columns = matrix.columns;
  vectorized([=] {
    std::fill_n(centre, columns, 0.0F);
    for (int64_t probe = 0; probe < probes; ++probe) {
      const float* row = x + ((probe * (rows - 1) / std::max<int64_t>(probes - 1, 1)) * columns);
      add_to(centre, columns, [=](int64_t c) { return row[c] / static_cast<float>(probes); });
    }
  });
  matrix.spread({centre});
  passes.sum(
      call, [=](int64_t i, int64_t c) { return x[i] - centre[c]; },
      [=](int64_t i, int64_t c) { return (x[i] - centre[c]) * (x[i] - centre[c]); });
  vectorized([=, count = passes.count, sums = passes.vector(call, 0), squares = passes.vector(call, 1),
              mean = call.out(1), variance = call.out(2)] {
    BATON_SIMD
    for (int64_t c = 0; c < columns; ++c) {
      const float offset = sums[c] / count;
      variance[c] = formula::max(0.0F, (squares[c] / count) - (offset * offset));
      mean[c] = centre[c] + offset;
    }
  });
}

Kernel batch_norm(const KernelRequest& request, Machine machine) {
  const ColumnPasses passes(request.inputs[0], machine);
  const float epsilon = request.attributes.real("epsilon");
  const bool has_moments = request.inputs.size() > 3;
  const auto run = [=](const KernelCall& call) {
    const WideRows& matrix = passes.matrix;
    const float* x = call.in(0);
    float* centre = passes.vector(call, 2);
    float* scale = passes.vector(call, 3);
    float* shift = passes.vector(call, 4);
    if (has_moments) {
      std::copy_n(call.in(3), matrix.columns, call.out(1));
      std::copy_n(call.in(4), matrix.columns, call.out(2));
    } else {
      find_moments(passes, call);
    }
    vectorized([=, columns = matrix.columns, gain = call.in(1), bias = call.in(2), mean = call.out(1),
                variance = call.out(2)] {
      BATON_SIMD
      for (int64_t c = 0; c < columns; ++c) {
        centre[c] = mean[c];
        scale[c] = gain[c] / std::sqrt(variance[c] + epsilon);
        shift[c] = bias[c];
      }
    });
    matrix.spread({centre, scale, shift});
    passes.write(
        call, [=](int64_t i, int64_t c) { return ((x[i] - centre[c]) * scale[c]) + shift[c]; }, x);
  };
  return {.run = run, .scratch_bytes = passes.scratch_bytes(), .in_place = true, .announces = true};
}

Kernel batch_norm_gradient(const KernelRequest& request, Machine machine) {
  const ColumnPasses passes(request.inputs[0], machine);
  const float epsilon = request.attributes.real("epsilon");
  const auto run = [=](const KernelCall& call) {
    const WideRows& matrix = passes.matrix;
    const float* g = call.in(0);
    const float* x = call.in(1);
    float* mean = passes.vector(call, 2);
    float* scale = passes.vector(call, 3);
    float* mean_gradient = passes.vector(call, 4);
    float* slope = passes.vector(call, 5);
    std::copy_n(call.in(3), matrix.columns, mean);
    matrix.spread({mean});
    passes.sum(
        call, [=](int64_t i, int64_t) { return g[i]; },
        [=](int64_t i, int64_t c) { return g[i] * (x[i] - mean[c]); });
    vectorized([=, columns = matrix.columns, count = passes.count, sums = passes.vector(call, 0),
                products = passes.vector(call, 1), gain = call.in(2), variance = call.in(4),
                to_gain = call.out(1), to_bias = call.out(2)] {
      BATON_SIMD
      for (int64_t c = 0; c < columns; ++c) {
        const float inverse = 1 / std::sqrt(variance[c] + epsilon);
        to_gain[c] = products[c] * inverse;
        to_bias[c] = sums[c];
        scale[c] = gain[c] * inverse;
        mean_gradient[c] = sums[c] / count;
        slope[c] = to_gain[c] * inverse / count;
      }
    });
    matrix.spread({scale, mean_gradient, slope});
    passes.write(
        call,
        [=](int64_t i, int64_t c) {
          return (g[i] - mean_gradient[c] - ((x[i] - mean[c]) * slope[c])) * scale[c];
        },
        g, x);
  };
  return {.run = run, .scratch_bytes = passes.scratch_bytes(), .in_place = true, .announces = true};
}

/// A kernel that calls `function(call, begin, end, width)` for ranges of its first input's rows. An output of
/// the same type may take the place of an input.
template <typename Function>
Kernel in_rows(const KernelRequest& request, Machine machine, Function function) {
  const int64_t width = request.inputs[0].shape.back();
  const int64_t rows = width == 0 ? 0 : request.inputs[0].elements() / width;
  const auto range = [=](const KernelCall& call, int64_t begin, int64_t end) {
    vectorized([=, &call] { function(call, begin, end, width); });
  };
  return {.run = run_in_ranges(*machine.pool, rows, width, range),
          .in_place = true,
          .announces = request.outputs[0] == request.inputs[0]};
}

/// The same with `function(call, row, width)`.
template <typename Function>
Kernel rowwise(const KernelRequest& request, Machine machine, Function function) {
  return in_rows(request, machine, [=](const KernelCall& call, int64_t begin, int64_t end, int64_t width) {
    for (int64_t row = begin; row < end; ++row) function(call, row, width);
  });
}

Kernel standardize(const KernelRequest& request, Machine machine) {
  const float epsilon = request.attributes.real("epsilon");
  return rowwise(request, machine, [=](const KernelCall& call, int64_t row, int64_t width) {
    const float* x = call.in(0) + (row * width);
    const auto count = static_cast<float>(width);
    const float mean = sum_lanes(width, [=](int64_t i) { return x[i]; }) / count;
    const float variance = sum_lanes(width, [=](int64_t i) { return (x[i] - mean) * (x[i] - mean); }) / count;
    const float inverse = call.out(1)[row] = 1 / std::sqrt(variance + epsilon);
    generate(call.out() + (row * width), width, [=](int64_t i) { return (x[i] - mean) * inverse; });
  });
}

Kernel standardize_gradient(const KernelRequest& request, Machine machine) {
  return rowwise(request, machine, [](const KernelCall& call, int64_t row, int64_t width) {
    const float* g = call.in(0) + (row * width);
    const float* y = call.in(1) + (row * width);
    const auto count = static_cast<float>(width);
    const float mean = sum_lanes(width, [=](int64_t i) { return g[i]; }) / count;
    const float slope = sum_lanes(width, [=](int64_t i) { return g[i] * y[i]; }) / count;
    generate(call.out() + (row * width), width,
             [=, inverse = call.in(2)[row]](int64_t i) { return (g[i] - mean - (y[i] * slope)) * inverse; });
  });
}

float row_max(const float* x, int64_t width) {
  return fold_lanes(
      width, -std::numeric_limits<float>::infinity(), [=](int64_t i) { return x[i]; },
      [](float a, float b) { return b > a ? b : a; });
}

float log_sum_exp(const float* x, int64_t width, float highest) {
  return formula::rounded<elementary::log>(
      sum_lanes(width, [=](int64_t i) { return formula::exp(x[i] - highest); }));
}

void softmax_rows(const Routines& routines, int64_t rows, int64_t width, const float* x, float* out) {
  routines.subtract_maxima(rows, width, x, out);
  generate(out, rows * width, [=](int64_t i) { return formula::exp(out[i]); });
  routines.divide_by_sums(rows, width, out);
}

Kernel softmax(const KernelRequest& request, Machine machine) {
  return in_rows(request, machine, [=](const KernelCall& call, int64_t begin, int64_t end, int64_t width) {
    // As in PyTorch's attention, a row that is masked as a whole gives zeros. The output may replace the
    // input.
    Ints masked;
    for (int64_t row = begin; row < end; ++row) {
      const float* x = call.in(0) + (row * width);
      if (std::all_of(x, x + width, [](float value) { return value == -INFINITY; })) masked.push_back(row);
    }
    softmax_rows(*machine.routines, end - begin, width, call.in(0) + (begin * width),
                 call.out() + (begin * width));
    for (const int64_t row : masked) std::fill_n(call.out() + (row * width), width, 0.0F);
  });
}

Kernel softmax_gradient(const KernelRequest& request, Machine machine) {
  return in_rows(request, machine, [=](const KernelCall& call, int64_t begin, int64_t end, int64_t width) {
    const int64_t at = begin * width;
    machine.routines->softmax_gradient(end - begin, width, call.in(0) + at, call.in(1) + at, call.out() + at);
  });
}

Kernel log_softmax(const KernelRequest& request, Machine machine) {
  return rowwise(request, machine, [](const KernelCall& call, int64_t row, int64_t width) {
    const float* x = call.in(0) + (row * width);
    const float highest = row_max(x, width);
    const float log_sum = log_sum_exp(x, width, highest);
    generate(call.out() + (row * width), width, [=](int64_t i) { return x[i] - highest - log_sum; });
  });
}

[[gnu::noinline]] void check_label(int64_t label, int64_t classes) {
  if (label < 0 || label >= classes)
    throw error(Code::data, "label {} is outside the {} classes", label, classes);
}

Kernel cross_entropy(const KernelRequest& request, Machine machine) {
  const int64_t ignore = request.attributes.integer("ignore");
  const float smoothing = request.attributes.real("smoothing");
  return rowwise(request, machine, [=](const KernelCall& call, int64_t row, int64_t width) {
    const int64_t label = call.in<int64_t>(1)[row];
    float& loss = call.out()[row] = 0;
    if (label == ignore) return;
    check_label(label, width);
    const float* x = call.in(0) + (row * width);
    const float highest = row_max(x, width);
    const float log_sum = log_sum_exp(x, width, highest);
    loss = log_sum - (x[label] - highest);
    if (smoothing == 0) return;
    const float mean =
        sum_lanes(width, [=](int64_t i) { return x[i] - highest; }) / static_cast<float>(width);
    loss = ((1 - smoothing) * loss) + (smoothing * (log_sum - mean));
  });
}

Kernel cross_entropy_gradient(const KernelRequest& request, Machine machine) {
  const int64_t ignore = request.attributes.integer("ignore");
  const float smoothing = request.attributes.real("smoothing");
  return rowwise(request, machine, [=](const KernelCall& call, int64_t row, int64_t width) {
    const int64_t label = call.in<int64_t>(1)[row];
    float* out = call.out() + (row * width);
    if (label == ignore) return static_cast<void>(std::fill_n(out, width, 0.0F));
    check_label(label, width);
    softmax_rows(*machine.routines, 1, width, call.in(0) + (row * width), out);
    out[label] -= 1 - smoothing;
    const float floor = smoothing / static_cast<float>(width);
    generate(out, width, [=, g = call.in(2)[row]](int64_t i) { return flushed(out[i] - floor) * g; });
  });
}

}  // namespace

KernelTable normalization_kernels() {
  return {
      {"BatchNorm", batch_norm},
      {"BatchNormGrad", batch_norm_gradient},
      {"Standardize", standardize},
      {"StandardizeGrad", standardize_gradient},
      {"Softmax", softmax},
      {"SoftmaxGrad", softmax_gradient},
      {"LogSoftmax", log_softmax},
      {"CrossEntropy", cross_entropy},
      {"CrossEntropyGrad", cross_entropy_gradient},
  };
}

}  // namespace baton::cpu
