// Pooling. A thread makes one element, so a gradient gathers from the windows that cover it.
#include "baton/engine/backends/gpu/plain/sliding.h"
#include "baton/engine/primitives/formulas.h"

namespace baton::gpu::BATON_TARGET {
namespace {

Kernel maxima(Request request, Machine machine) {
  const Sliding window({request.inputs[0].shape, request.attributes});
  return {[=](Call call) {
    const float* x = in(call, 0);
    float* y = out(call);
    for_each(*machine.queue, window.output_places * window.channels, [=] BATON_DEVICE(int64_t i) {
      const Parts place(i, window.channels);
      float best = -INFINITY;
      window.for_sources(place.whole, [&](int64_t source, int64_t /*tap*/) {
        best = formula::max(best, x[(source * window.channels) + place.rest]);
      });
      y[i] = best;
    });
  }};
}

// The first of a window's equal maxima gets its gradient.
Kernel maxima_gradient(Request request, Machine machine) {
  const Sliding window({request.inputs[1].shape, request.attributes});
  return {[=](Call call) {
    const float* g = in(call, 0);
    const float* x = in(call, 1);
    const float* y = in(call, 2);
    float* to_x = out(call);
    for_each(*machine.queue, window.input_places * window.channels, [=] BATON_DEVICE(int64_t i) {
      const Parts place(i, window.channels);
      float sum = 0;
      window.for_readers(place.whole, [&](int64_t reader, int64_t tap) {
        const int64_t pooled = (reader * window.channels) + place.rest;
        if (x[i] != y[pooled]) return;
        bool is_first = true;
        window.for_sources(reader, [&](int64_t rival, int64_t earlier) {
          is_first = is_first && (earlier >= tap || x[(rival * window.channels) + place.rest] != x[i]);
        });
        sum += is_first ? g[pooled] : 0;
      });
      to_x[i] = sum;
    });
  }};
}

BATON_DEVICE float window_size(const Sliding& window, int64_t place, bool count_padding) {
  float size = 0;
  for (int64_t tap = 0; tap < window.taps; ++tap)
    size += window.source(place, tap) >= (count_padding ? int{Sliding::kPadding} : 0) ? 1 : 0;
  return size;
}

Kernel means(Request request, Machine machine) {
  const Sliding window({request.inputs[0].shape, request.attributes});
  const bool count_padding = request.attributes.flag("count_padding");
  return {[=](Call call) {
    const float* x = in(call, 0);
    float* y = out(call);
    for_each(*machine.queue, window.output_places * window.channels, [=] BATON_DEVICE(int64_t i) {
      const Parts place(i, window.channels);
      float sum = 0;
      window.for_sources(place.whole, [&](int64_t source, int64_t /*tap*/) {
        sum += x[(source * window.channels) + place.rest];
      });
      y[i] = sum / window_size(window, place.whole, count_padding);
    });
  }};
}

Kernel means_gradient(Request request, Machine machine) {
  const Sliding window({request.outputs[0].shape, request.attributes});
  const bool count_padding = request.attributes.flag("count_padding");
  const auto run = [=](Call call) {
    const float* g = in(call, 0);
    float* sizes = at(call.scratch);
    float* to_x = out(call);
    for_each(*machine.queue, window.output_places,
             [=] BATON_DEVICE(int64_t place) { sizes[place] = window_size(window, place, count_padding); });
    for_each(*machine.queue, window.input_places * window.channels, [=] BATON_DEVICE(int64_t i) {
      const Parts place(i, window.channels);
      float sum = 0;
      window.for_readers(place.whole, [&](int64_t reader, int64_t /*tap*/) {
        sum += g[(reader * window.channels) + place.rest] / sizes[reader];
      });
      to_x[i] = sum;
    });
  };
  return {run, window.output_places * sizeof(float)};
}

}  // namespace

KernelTable pool_kernels() {
  return {{"MaxPool", maxima},
          {"MaxPoolGrad", maxima_gradient},
          {"AveragePool", means},
          {"AveragePoolGrad", means_gradient}};
}

}  // namespace baton::gpu::BATON_TARGET
