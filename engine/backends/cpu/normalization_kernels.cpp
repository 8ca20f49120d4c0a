// Standardisation, softmax and cross-entropy.
#include <limits>

#include "baton/engine/backends/cpu/kernels.h"
#include "baton/engine/backends/cpu/tiling.h"
#include "baton/engine/primitives/formulas.h"

namespace baton::cpu {
namespace {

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
