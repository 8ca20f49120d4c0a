// Spreads a depthwise convolution over the pool, in bands of one sample's output positions.
#include "baton/engine/backends/cpu/convolution.h"
#include "baton/engine/backends/cpu/depthwise_tables.h"
#include "baton/engine/backends/cpu/tiling.h"
#include "baton/engine/formats/narrow_floats.h"

namespace baton::cpu {
namespace {

void copy_rounded(const float* from, int64_t count, float* to) {
  vectorized([=] { generate(to, count, [=](int64_t i) { return round_to_bf16(from[i]); }); });
}

int64_t band_outputs(const Window& window, Machine machine) {
  // The kernels that follow find so many in the first cache.
  constexpr int64_t kBandFloats = 4096;
  const int64_t fitting = ceil_div(kBandFloats, window.channels);
  if (!machine.is_bf16()) return fitting;
  // A band's rounded copy should not consist mostly of what the next band copies too.
  const int64_t reach =
      (window.kernel[0] - 1) * window.dilations[0] * (window.input_positions() / window.input[0]);
  return std::max(fitting, 3 * reach);
}

class DepthwiseConvolution {
 public:
  DepthwiseConvolution(const Convolution& convolution, Machine machine)
      : tables_(convolution.window, convolution.direction == Convolution::Direction::to_input,
                band_outputs(convolution.window, machine)),
        channels_(convolution.window.channels),
        taps_(convolution.window.taps()),
        bands_(convolution.window.samples * std::ssize(tables_.bands())),
        sum_(*machine.pool, convolution.direction == Convolution::Direction::to_weights ? bands_ : 0,
             taps_ * channels_),
        machine_(machine) {
    for (const DepthwiseTables::Band& band : tables_.bands()) {
      lead_ = std::max(lead_, band.inputs.end() - in_step(band));
      if (!machine.is_bf16()) continue;
      input_floats_ = std::max(input_floats_, padded_floats(band.inputs.size * channels_));
      if (convolution.direction == Convolution::Direction::to_weights)
        gradient_floats_ = std::max(gradient_floats_, padded_floats(band.outputs.size * channels_));
    }
  }

  /// It holds the weights or their gradient as [tap, channel], each thread's room, and the parts of the sum.
  size_t scratch_bytes() const {
    return float_bytes(room_offset(machine_.pool->threads()) + sum_.scratch_floats());
  }

  void filter(const KernelCall& call) const {
    float* weights = call.scratch_floats();
    machine_.routines->transpose({channels_, taps_, call.in(1), taps_, weights, channels_});
    if (machine_.is_bf16()) copy_rounded(weights, taps_ * channels_, weights);
    machine_.pool->for_each(bands_, [&](int64_t index, int thread) {
      const Band band = band_at(index);
      Depthwise task = task_for(band, call.in(0), call.out(), weights + room_offset(thread));
      task.companions = companions_of(call, band.outputs.first);
      machine_.routines->filter_depthwise(task, weights, call.inputs.size() == 3 ? call.in(2) : nullptr,
                                          call.out() + band.first_output);
      call.finished(band.outputs.first, band.outputs.end());
    });
  }

  void correlate(const KernelCall& call) const {
    float* total = call.scratch_floats();
    sum_.run(total, total + room_offset(machine_.pool->threads()),
             [&](int64_t index, int thread, float* out) {
               correlate_band(call, band_at(index), total + room_offset(thread), out);
             });
    machine_.routines->transpose({taps_, channels_, total, channels_, call.out(), taps_});
  }

 private:
  /// With elements that are counted over the batch.
  struct Band {
    const DepthwiseTables::Band* own;
    /// Of its sample.
    int64_t first_input, first_output;
    Range inputs, outputs;
  };

  int64_t room_offset(int thread) const {
    // As on a 64-bit processor, so that a plan made on one holds on any other.
    constexpr int64_t kAddressFloats = 2;
    const int64_t addresses = padded_floats(tables_.most_addresses() * kAddressFloats);
    return padded_floats(taps_ * channels_) + (thread * (input_floats_ + gradient_floats_ + addresses));
  }

  /// The input position that is as far through the sample as the band's first output.
  int64_t in_step(const DepthwiseTables::Band& band) const {
    return band.outputs.first * tables_.input_positions() / tables_.output_positions();
  }

  Band band_at(int64_t index) const {
    const DepthwiseTables::Band& own = tables_.bands()[index % tables_.bands().size()];
    const int64_t sample = index / std::ssize(tables_.bands());
    const int64_t first_input = sample * tables_.input_positions() * channels_;
    const int64_t first_output = sample * tables_.output_positions() * channels_;
    return {&own,
            first_input,
            first_output,
            {first_input + (own.inputs.first * channels_), own.inputs.size * channels_},
            {first_output + (own.outputs.first * channels_), own.outputs.size * channels_}};
  }

  /// `outputs` is the result or its gradient.
  Depthwise task_for(const Band& band, const float* x, const float* outputs, float* room) const {
    Depthwise task = tables_.task(*band.own);
    task.data = x + band.first_input;
    task.inputs_ahead = task.data + ((in_step(*band.own) + lead_) * channels_);
    task.outputs_ahead = outputs + band.outputs.end();
    task.addresses = reinterpret_cast<const float**>(room + input_floats_ + gradient_floats_);
    if (machine_.is_bf16()) {
      copy_rounded(x + band.inputs.first, band.inputs.size, room);
      task.data = room - (band.inputs.first - band.first_input);
    }
    return task;
  }

  void correlate_band(const KernelCall& call, const Band& band, float* room, float* out) const {
    const float* gradient = call.in(0) + band.first_output;
    if (machine_.is_bf16()) {
      copy_rounded(call.in(0) + band.outputs.first, band.outputs.size, room + input_floats_);
      gradient = room + input_floats_ - (band.outputs.first - band.first_output);
    }
    machine_.routines->correlate_depthwise(task_for(band, call.in(1), call.in(0), room), gradient, out);
  }

  DepthwiseTables tables_;
  int64_t channels_, taps_, bands_;
  SumOfItems sum_;
  Machine machine_;
  /// In positions: how far the inputs are fetched ahead, so that the next band finds all of its own.
  int64_t lead_ = 0;
  /// Of a band's rounded copies.
  int64_t input_floats_ = 0;
  int64_t gradient_floats_ = 0;
};

}  // namespace

Kernel depthwise_convolution(const Convolution& convolution, Machine machine) {
  return convolution_kernel<DepthwiseConvolution>(convolution, machine);
}

}  // namespace baton::cpu
