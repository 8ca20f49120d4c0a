// Products and convolutions. BLAS takes the products and the pointwise convolutions if it can. Direct
// kernels, which are far slower, take the rest.
#include "baton/engine/backends/gpu/plain/folding.h"
#include "baton/engine/backends/gpu/plain/sliding.h"
#include "baton/engine/runtime/convolution_shape.h"

namespace baton::gpu::BATON_TARGET {
namespace {

Kernel direct_product(Machine machine, const Product& product) {
  return {[=](Call call) {
    const float* a = in(call, 0);
    const float* b = in(call, 1);
    float* y = out(call);
    for_each(*machine.queue, product.batch * product.rows * product.columns, [=] BATON_DEVICE(int64_t i) {
      const Parts column(i, product.columns);
      const Parts row(column.whole, product.rows);
      const float* left = a + (row.whole * product.rows * product.depth);
      const float* right = b + (row.whole * product.depth * product.columns);
      float sum = 0;
      for (int64_t k = 0; k < product.depth; ++k) {
        sum += left[product.transpose_a ? (k * product.rows) + row.rest : (row.rest * product.depth) + k] *
               right[product.transpose_b ? (column.rest * product.depth) + k
                                         : (k * product.columns) + column.rest];
      }
      y[i] = sum;
    });
  }};
}

/// Of the first two inputs.
Kernel multiplied(Machine machine, const Product& product) {
  const bool is_empty = product.batch * product.rows * product.columns == 0 || product.depth == 0;
  const LibraryPlan* plan = is_empty ? nullptr : machine.queue->device().plan(blas_call(product));
  if (plan == nullptr) return direct_product(machine, product);
  const auto run = [=](Call call) {
    const std::array<std::byte*, 4> tensors = {call.inputs[1], call.inputs[0], call.outputs[0]};
    machine.queue->add([plan, tensors, workspace = call.scratch] { plan->start(tensors, workspace); });
  };
  return {run, plan->workspace_bytes};
}

Kernel matrix_product(Request request, Machine machine) { return multiplied(machine, product_of(request)); }

/// The channels and the filters of one group.
struct Group {
  int64_t depth;
  int64_t width;
};

Kernel direct_forward(const Sliding& window, int64_t filters, Group group, Machine machine) {
  return {[=](Call call) {
    const float* x = in(call, 0);
    const float* weights = in(call, 1);
    float* y = out(call);
    for_each(*machine.queue, window.output_places * filters, [=] BATON_DEVICE(int64_t i) {
      const Parts place(i, filters);
      const float* own = weights + (place.rest * group.depth * window.taps);
      const float* first = x + (Parts(place.rest, group.width).whole * group.depth);
      float sum = 0;
      window.for_sources(place.whole, [&](int64_t source, int64_t tap) {
        for (int64_t c = 0; c < group.depth; ++c)
          sum += first[(source * window.channels) + c] * own[(c * window.taps) + tap];
      });
      y[i] = sum;
    });
  }};
}

Kernel direct_to_input(const Sliding& window, int64_t filters, Group group, Machine machine) {
  return {[=](Call call) {
    const float* g = in(call, 0);
    const float* weights = in(call, 1);
    float* to_x = out(call);
    for_each(*machine.queue, window.input_places * window.channels, [=] BATON_DEVICE(int64_t i) {
      const Parts place(i, window.channels);
      const Parts channel(place.rest, group.depth);
      float sum = 0;
      window.for_readers(place.whole, [&](int64_t reader, int64_t tap) {
        for (int64_t f = channel.whole * group.width; f < (channel.whole + 1) * group.width; ++f)
          sum +=
              g[(reader * filters) + f] * weights[(((f * group.depth) + channel.rest) * window.taps) + tap];
      });
      to_x[i] = sum;
    });
  }};
}

// The results go by [channel, tap, filter], so that neighbouring threads read neighbouring gradients.
Kernel direct_to_weights(const Sliding& window, int64_t filters, Group group, Machine machine) {
  const int64_t patch = group.depth * window.taps;
  const Folding folding({1, window.output_places, patch * filters});
  const auto run = [=](Call call) {
    const float* g = in(call, 0);
    const float* x = in(call, 1);
    float* gradient = out(call);
    folding.run(
        *machine.queue, at(call.scratch), 0.0F,
        [=] BATON_DEVICE(int64_t result, int64_t place) {
          const Parts filter(result, filters);
          const Parts tap(filter.whole, window.taps);
          const int64_t source = window.source(place, tap.rest);
          const int64_t channel = (Parts(filter.rest, group.width).whole * group.depth) + tap.whole;
          return source < 0 ? 0.0F
                            : g[(place * filters) + filter.rest] * x[(source * window.channels) + channel];
        },
        Plus{},
        [=] BATON_DEVICE(int64_t result, float sum) {
          const Parts filter(result, filters);
          gradient[(filter.rest * patch) + filter.whole] = sum;
        });
  };
  return {run, folding.scratch_bytes<float>()};
}

Kernel without_bias(const ConvolutionShape& shape, Machine machine) {
  if (const auto product = shape.as_product()) return multiplied(machine, *product);
  constexpr std::array kDirect = {direct_forward, direct_to_input, direct_to_weights};
  return kDirect.at(static_cast<size_t>(shape.direction))(
      Sliding(shape.window), shape.filters,
      {shape.window.channels / shape.groups, shape.filters / shape.groups}, machine);
}

Kernel convolved(Request request, Machine machine) {
  const ConvolutionShape shape(request);
  Kernel plain = without_bias(shape, machine);
  if (!shape.has_bias) return plain;
  const int64_t count = request.outputs[0].elements();
  const int64_t filters = shape.filters;
  const auto run = [=](Call call) {
    plain.run(call);
    const float* bias = in(call, 2);
    float* y = out(call);
    for_each(*machine.queue, count, [=] BATON_DEVICE(int64_t i) { y[i] += bias[Parts(i, filters).rest]; });
  };
  return {run, plain.scratch_bytes};
}

}  // namespace

KernelTable product_kernels() {
  return {{"MatMul", matrix_product},
          {"Conv", convolved},
          {"ConvInputGrad", convolved},
          {"ConvWeightGrad", convolved}};
}

}  // namespace baton::gpu::BATON_TARGET
