#include "baton/engine/backends/gpu/simulator.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include "baton/engine/base/units.h"

namespace baton::gpu {
namespace {

/// No processor maps an address with this bit.
constexpr std::uintptr_t kDeviceBit = std::uintptr_t{1} << 54U;

std::byte* flipped(const std::byte* address) {
  return std::bit_cast<std::byte*>(reinterpret_cast<std::uintptr_t>(address) ^ kDeviceBit);
}

float* floats_at(const std::byte* address) { return reinterpret_cast<float*>(Simulator::reach(address)); }

/// Calls `visit(x, weight, y)` with the indices of each product, as cuDNN defines them.
template <typename Visit>
void for_products(const LibraryConvolution& c, const Visit& visit) {
  const int64_t depth = c.channels / c.groups;
  const int64_t taps = c.kernel[0] * c.kernel[1];
  for (int64_t place = 0; place < int64_t{c.samples} * c.output[0] * c.output[1]; ++place) {
    for (int64_t tap = 0; tap < taps; ++tap) {
      const int64_t row = (place / c.output[1] % c.output[0] * c.strides[0]) +
                          (tap / c.kernel[1] * c.dilations[0]) - c.pads[0];
      const int64_t column =
          (place % c.output[1] * c.strides[1]) + (tap % c.kernel[1] * c.dilations[1]) - c.pads[1];
      if (row < 0 || row >= c.input[0] || column < 0 || column >= c.input[1]) continue;
      const int64_t pixel = (((place / c.output[1] / c.output[0] * c.input[0]) + row) * c.input[1]) + column;
      for (int64_t filter = 0; filter < c.filters; ++filter) {
        const int64_t first = (pixel * c.channels) + (filter / (c.filters / c.groups) * depth);
        for (int64_t channel = 0; channel < depth; ++channel)
          visit(first + channel, (((filter * taps) + tap) * depth) + channel, (place * c.filters) + filter);
      }
    }
  }
}

void convolve(const LibraryConvolution& c, float* x, float* weights, float* y) {
  if (c.direction == LibraryConvolution::Direction::forward) {
    std::fill_n(y, int64_t{c.samples} * c.output[0] * c.output[1] * c.filters, 0.0F);
    for_products(c, [&](int64_t i, int64_t w, int64_t o) { y[o] += x[i] * weights[w]; });
  } else if (c.direction == LibraryConvolution::Direction::to_input) {
    std::fill_n(x, int64_t{c.samples} * c.input[0] * c.input[1] * c.channels, 0.0F);
    for_products(c, [&](int64_t i, int64_t w, int64_t o) { x[i] += y[o] * weights[w]; });
  } else {
    std::fill_n(weights, int64_t{c.filters} * c.kernel[0] * c.kernel[1] * c.channels / c.groups, 0.0F);
    for_products(c, [&](int64_t i, int64_t w, int64_t o) { weights[w] += y[o] * x[i]; });
  }
}

}  // namespace

std::byte* Simulator::reach(const std::byte* address) {
  BATON_CHECK((reinterpret_cast<std::uintptr_t>(address) & kDeviceBit) != 0);
  return flipped(address);
}

void Simulator::enqueue(std::function<void()> work) {
  if (recorded_) return recorded_->push_back(std::move(work));
  if (flaws_.lasts-- <= 0) throw error(Code::lost, "the GPU failed: it was simulated to");
  work();
}

// As on a GPU, new memory holds rubbish: these bytes make NaN.
std::shared_ptr<std::byte> Simulator::allocate(size_t bytes) {
  BATON_CHECK(!recorded_);
  if (static_cast<int64_t>(bytes) > free_bytes())
    throw error(Code::lost, "the GPU has no room for {} more", format_bytes(static_cast<double>(bytes)));
  const Tensor block({DType::u8, {static_cast<int64_t>(bytes)}});
  std::ranges::fill(block.bytes(), std::byte{0xff});
  used_bytes_ += block.elements();
  return {flipped(block.data()),
          [this, owner = shared_from_this(), block](std::byte*) { used_bytes_ -= block.elements(); }};
}

void Simulator::copy_in(std::byte* to, std::span<const std::byte> from) {
  BATON_CHECK(!recorded_);
  enqueue([&] { std::ranges::copy(from, reach(to)); });
}

void Simulator::copy_within(std::byte* to, const std::byte* from, size_t bytes) {
  enqueue([=] { std::memmove(reach(to), reach(from), bytes); });
}

void Simulator::copy_out(std::span<std::byte> to, const std::byte* from) {
  wait();
  std::copy_n(reach(from), to.size(), to.begin());
}

void Simulator::wait() {
  BATON_CHECK(!recorded_);
  raise(fault_);
}

void Simulator::multiply(const BlasCall& call, const std::byte* a, const std::byte* b, std::byte* c) {
  enqueue([call, left = floats_at(a), right = floats_at(b), out = floats_at(c),
           factor = flaws_.multiplies_wrongly ? 1.01 : 1] {
    for (int64_t item = 0; item < call.batch; ++item) {
      for (int64_t at = 0; at < call.m * call.n; ++at) {
        const int64_t row = at % call.m;
        const int64_t column = at / call.m;
        double sum = 0;
        for (int64_t i = 0; i < call.k; ++i) {
          sum += double{left[(item * call.stride_a()) +
                             (call.transpose_a ? i + (row * call.lda) : row + (i * call.lda))]} *
                 right[(item * call.stride_b()) +
                       (call.transpose_b ? column + (i * call.ldb) : i + (column * call.ldb))];
        }
        out[(item * call.stride_c()) + row + (column * call.ldc)] = static_cast<float>(sum * factor);
      }
    }
  });
}

std::optional<ConvolutionPlan> Simulator::plan(const LibraryConvolution& convolution) {
  return ConvolutionPlan{
      0, [this, convolution](std::byte* x, std::byte* weights, std::byte* y, std::byte* /*workspace*/) {
        enqueue([=] { convolve(convolution, floats_at(x), floats_at(weights), floats_at(y)); });
      }};
}

std::function<void()> Simulator::record(const std::function<void()>& give) {
  recorded_.emplace();
  give();
  return [this, all = *std::exchange(recorded_, std::nullopt)] {
    for (const auto& work : all) enqueue(work);
  };
}

}  // namespace baton::gpu
