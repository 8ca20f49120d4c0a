// Batch normalisation, and the kernels in which a team takes a row: standardisation, softmax and
// cross-entropy.
#include "baton/engine/backends/gpu/plain/folding.h"
#include "baton/engine/primitives/formulas.h"

namespace baton::gpu::BATON_TARGET {
namespace {

struct Two {
  float first;
  float second;

  BATON_DEVICE Two operator+(Two other) const { return {first + other.first, second + other.second}; }
};

Folding columns_of(Request request) {
  const Shape& shape = request.inputs[0].shape;
  return Folding(middle_of(shape, 0, std::ssize(shape) - 1));
}

Kernel normalized_batch(Request request, Machine machine) {
  const Folding folding = columns_of(request);
  const float epsilon = request.attributes.real("epsilon");
  const int64_t width = folding.results;
  const auto count = static_cast<float>(folding.middle.length);
  const auto run = [=](Call call) {
    const float* x = in(call, 0);
    const float* gain = in(call, 1);
    const float* bias = in(call, 2);
    float* y = out(call, 0);
    float* mean = out(call, 1);
    float* variance = out(call, 2);
    folding.run(
        *machine.queue, at(call.scratch), 0.0F,
        [=] BATON_DEVICE(int64_t c, int64_t row) { return x[(row * width) + c]; }, Plus{},
        [=] BATON_DEVICE(int64_t c, float sum) { mean[c] = sum / count; });
    // The second pass also mends the rounding of the first.
    folding.run(
        *machine.queue, at<Two>(call.scratch), Two{},
        [=] BATON_DEVICE(int64_t c, int64_t row) {
          const float distance = x[(row * width) + c] - mean[c];
          return Two{distance, distance * distance};
        },
        Plus{},
        [=] BATON_DEVICE(int64_t c, Two sums) {
          const float offset = sums.first / count;
          variance[c] = formula::max(0.0F, (sums.second / count) - (offset * offset));
          mean[c] += offset;
        });
    for_each(*machine.queue, folding.middle.length * width, [=] BATON_DEVICE(int64_t i) {
      const int64_t c = Parts(i, width).rest;
      y[i] = ((x[i] - mean[c]) * (gain[c] / std::sqrt(variance[c] + epsilon))) + bias[c];
    });
  };
  return {.run = run, .scratch_bytes = folding.scratch_bytes<Two>(), .in_place = true};
}

Kernel normalized_batch_gradient(Request request, Machine machine) {
  const Folding folding = columns_of(request);
  const float epsilon = request.attributes.real("epsilon");
  const int64_t width = folding.results;
  const auto count = static_cast<float>(folding.middle.length);
  const auto run = [=](Call call) {
    const float* g = in(call, 0);
    const float* x = in(call, 1);
    const float* gain = in(call, 2);
    const float* mean = in(call, 3);
    const float* variance = in(call, 4);
    float* to_x = out(call, 0);
    float* to_gain = out(call, 1);
    float* to_bias = out(call, 2);
    folding.run(
        *machine.queue, at<Two>(call.scratch), Two{},
        [=] BATON_DEVICE(int64_t c, int64_t row) {
          const int64_t i = (row * width) + c;
          return Two{g[i], g[i] * (x[i] - mean[c])};
        },
        Plus{},
        [=] BATON_DEVICE(int64_t c, Two sums) {
          to_bias[c] = sums.first;
          to_gain[c] = sums.second / std::sqrt(variance[c] + epsilon);
        });
    for_each(*machine.queue, folding.middle.length * width, [=] BATON_DEVICE(int64_t i) {
      const int64_t c = Parts(i, width).rest;
      const float inverse = 1 / std::sqrt(variance[c] + epsilon);
      to_x[i] = (g[i] - (to_bias[c] / count) - ((x[i] - mean[c]) * (to_gain[c] * inverse / count))) *
                (gain[c] * inverse);
    });
  };
  return {.run = run, .scratch_bytes = folding.scratch_bytes<Two>(), .in_place = true};
}

/// One row of the first two inputs and of the first output, and its one value in the others that have one.
struct Row {
  int64_t index;
  int64_t width;
  const float* x;
  const float* second;
  const float* third;
  float* y;
  float* extra;

  BATON_DEVICE float highest() const {
    return Team().fold(
        width, -INFINITY, [&](int64_t i) { return x[i]; }, [](float a, float b) { return b > a ? b : a; });
  }
  BATON_DEVICE float sum_of_powers(float top) const {
    return Team().sum(width, [&](int64_t i) { return formula::exp(x[i] - top); });
  }
  template <typename Term>
  BATON_DEVICE float mean(Term term) const {
    return Team().sum(width, term) / static_cast<float>(width);
  }
  template <typename Value>
  BATON_DEVICE void write(Value value) const {
    Team().each(width, [&](int64_t i) { y[(index * width) + i] = value(i); });
  }
  BATON_DEVICE float other(int64_t i) const { return second[(index * width) + i]; }
  BATON_DEVICE int64_t label() const { return reinterpret_cast<const int64_t*>(second)[index]; }
};

template <typename Function>
Kernel by_rows(Request request, Machine machine, Function function) {
  const int64_t width = request.inputs[0].shape.back();
  const int64_t rows = width == 0 ? 0 : request.inputs[0].elements() / width;
  return {[=](Call call) {
    const size_t last = call.inputs.size() - 1;
    const Row first{0,
                    width,
                    in(call, 0),
                    in(call, std::min<size_t>(1, last)),
                    in(call, last),
                    out(call),
                    out(call, call.outputs.size() - 1)};
    for_teams(*machine.queue, rows, [=] BATON_DEVICE(int64_t index) {
      Row row = first;
      row.index = index;
      row.x += index * width;
      function(row);
    });
  }};
}

Kernel standardized(Request request, Machine machine) {
  const float epsilon = request.attributes.real("epsilon");
  return by_rows(request, machine, [=] BATON_DEVICE(const Row& row) {
    const float mean = row.mean([&](int64_t i) { return row.x[i]; });
    const float variance = row.mean([&](int64_t i) { return (row.x[i] - mean) * (row.x[i] - mean); });
    const float inverse = 1 / std::sqrt(variance + epsilon);
    Team().once([&] { row.extra[row.index] = inverse; });
    row.write([&](int64_t i) { return (row.x[i] - mean) * inverse; });
  });
}

Kernel standardized_gradient(Request request, Machine machine) {
  return by_rows(request, machine, [] BATON_DEVICE(const Row& row) {
    const float mean = row.mean([&](int64_t i) { return row.x[i]; });
    const float slope = row.mean([&](int64_t i) { return row.x[i] * row.other(i); });
    row.write([&](int64_t i) { return (row.x[i] - mean - (row.other(i) * slope)) * row.third[row.index]; });
  });
}

Kernel softened(Request request, Machine machine) {
  const bool logarithm = request.primitive == "LogSoftmax";
  return by_rows(request, machine, [=] BATON_DEVICE(const Row& row) {
    const float top = row.highest();
    const float sum = row.sum_of_powers(top);
    const float log_sum = std::log(sum);
    row.write([&](int64_t i) {
      if (logarithm) return row.x[i] - top - log_sum;
      // As in PyTorch's attention, a row that is masked as a whole gives zeros.
      return top == -INFINITY && row.x[i] == top ? 0.0F : formula::exp(row.x[i] - top) / sum;
    });
  });
}

Kernel softened_gradient(Request request, Machine machine) {
  return by_rows(request, machine, [] BATON_DEVICE(const Row& row) {
    const float shared = Team().sum(row.width, [&](int64_t i) { return row.x[i] * row.other(i); });
    // A row that is masked as a whole has no softmax. If nothing has used it, it has no gradient either.
    const bool is_unused =
        std::isnan(shared) && Team().sum(row.width, [&](int64_t i) { return std::fabs(row.x[i]); }) == 0;
    row.write([&](int64_t i) { return is_unused ? 0.0F : (row.x[i] - shared) * row.other(i); });
  });
}

Kernel entropy(Request request, Machine machine) {
  const int64_t ignore = request.attributes.integer("ignore");
  const float smoothing = request.attributes.real("smoothing");
  Fault* fault = fault_of(machine);
  return by_rows(request, machine, [=] BATON_DEVICE(const Row& row) {
    float loss = 0;
    if (const int64_t label = row.label();
        label != ignore && is_within(fault, Fault::Kind::label, label, 0, row.width)) {
      const float top = row.highest();
      const float log_sum = std::log(row.sum_of_powers(top));
      loss = log_sum - (row.x[label] - top);
      if (smoothing > 0)
        loss = ((1 - smoothing) * loss) +
               (smoothing * (log_sum - row.mean([&](int64_t i) { return row.x[i] - top; })));
    }
    Team().once([&] { row.y[row.index] = loss; });
  });
}

Kernel entropy_gradient(Request request, Machine machine) {
  const int64_t ignore = request.attributes.integer("ignore");
  const float smoothing = request.attributes.real("smoothing");
  Fault* fault = fault_of(machine);
  return by_rows(request, machine, [=] BATON_DEVICE(const Row& row) {
    const int64_t label = row.label();
    const bool counts = label != ignore && is_within(fault, Fault::Kind::label, label, 0, row.width);
    const float top = row.highest();
    const float sum = row.sum_of_powers(top);
    const float floor = smoothing / static_cast<float>(row.width);
    row.write([&](int64_t i) {
      const float excess = (formula::exp(row.x[i] - top) / sum) - (i == label ? 1 - smoothing : 0) - floor;
      return counts ? excess * row.third[row.index] : 0;
    });
  });
}

}  // namespace

KernelTable normalization_kernels() {
  return {{"BatchNorm", normalized_batch},
          {"BatchNormGrad", normalized_batch_gradient},
          {"Standardize", standardized},
          {"StandardizeGrad", standardized_gradient},
          {"Softmax", softened},
          {"SoftmaxGrad", softened_gradient},
          {"LogSoftmax", softened},
          {"CrossEntropy", entropy},
          {"CrossEntropyGrad", entropy_gradient}};
}

}  // namespace baton::gpu::BATON_TARGET
