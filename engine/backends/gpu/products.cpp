// Products and convolutions. BLAS takes the products and the pointwise convolutions, and the device's library
// the plain ones in up to two dimensions. Direct kernels take the rest, depthwise ones too.
#include <climits>
#include "baton/engine/backends/gpu/folding.h"
#include "baton/engine/backends/gpu/sliding.h"
#include "baton/engine/runtime/convolution_shape.h"

namespace baton::gpu::BATON_TARGET {
namespace {

using Direction = ConvolutionShape::Direction;

/// Of the first two inputs.
Kernel multiplied(Machine machine, const Product& product) {
  const BlasCall blas = blas_call(product);
  return {[=](Call call) {
    float* y = out(call);
    const int64_t count = blas.batch * blas.stride_c();
    if (blas.k == 0 || count == 0)
      return for_each(*machine.device, count, [=] BATON_DEVICE(int64_t i) { y[i] = 0; });
    machine.device->multiply(blas, call.inputs[1], call.inputs[0], call.outputs[0]);
  }};
}

Kernel matrix_product(Request request, Machine machine) { return multiplied(machine, product_of(request)); }

std::optional<LibraryConvolution> for_library(const ConvolutionShape& shape) {
  const Window& window = shape.window;
  const int64_t largest =
      std::max({window.samples * window.input_positions() * window.channels,
                window.samples * window.output_positions() * shape.filters, shape.weight_count()});
  if (window.input.size() > 2 || window.pads_begin != window.pads_end || shape.is_depthwise() ||
      largest > INT_MAX)
    return std::nullopt;
  const auto two = [](const Ints& values, int missing) {
    return std::array{values.size() == 2 ? static_cast<int>(values[0]) : missing,
                      static_cast<int>(values.back())};
  };
  return LibraryConvolution{shape.direction,
                            static_cast<int>(window.samples),
                            static_cast<int>(window.channels),
                            static_cast<int>(shape.filters),
                            static_cast<int>(shape.groups),
                            two(window.input, 1),
                            two(window.output, 1),
                            two(window.kernel, 1),
                            two(window.strides, 1),
                            two(window.dilations, 1),
                            two(window.pads_begin, 0)};
}

// The library has its weights with channels last, in the scratch, before its workspace.
Kernel by_library(const ConvolutionShape& shape, Machine machine, const ConvolutionPlan& plan) {
  constexpr size_t kLibraryAlignment = 256;
  const int64_t count = shape.weight_count();
  const int64_t taps = shape.window.taps();
  const Places stored({shape.filters, taps, shape.patch() / taps}, {{shape.patch(), 1, taps}});
  const size_t weight_bytes = (count * sizeof(float) / kLibraryAlignment + 1) * kLibraryAlignment;
  const Direction direction = shape.direction;
  const auto run = [=](Call call) {
    std::byte* packed = call.scratch + (-reinterpret_cast<std::uintptr_t>(call.scratch) % kLibraryAlignment);
    float* turned = at(packed);
    if (direction == Direction::to_weights) {
      plan.run(call.inputs[1], packed, call.inputs[0], packed + weight_bytes);
      float* gradient = out(call);
      return for_each(*machine.device, count,
                      [=] BATON_DEVICE(int64_t i) { gradient[stored(i)] = turned[i]; });
    }
    const float* weights = in(call, 1);
    for_each(*machine.device, count, [=] BATON_DEVICE(int64_t i) { turned[i] = weights[stored(i)]; });
    const bool is_forward = direction == Direction::forward;
    plan.run(is_forward ? call.inputs[0] : call.outputs[0], packed,
             is_forward ? call.outputs[0] : call.inputs[0], packed + weight_bytes);
  };
  return {run, kLibraryAlignment + weight_bytes + plan.workspace_bytes};
}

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
    for_each(*machine.device, window.output_places * filters, [=] BATON_DEVICE(int64_t i) {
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
    for_each(*machine.device, window.input_places * window.channels, [=] BATON_DEVICE(int64_t i) {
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
        *machine.device, at(call.scratch), 0.0F,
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
  const std::optional<LibraryConvolution> plain = for_library(shape);
  if (const auto plan = plain ? machine.device->plan(*plain) : std::nullopt)
    return by_library(shape, machine, *plan);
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
    for_each(*machine.device, count, [=] BATON_DEVICE(int64_t i) { y[i] += bias[Parts(i, filters).rest]; });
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
