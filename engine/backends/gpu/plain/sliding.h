// A Window as kernels walk it, always in three dimensions. A place is a sample and a position, as one number.
#pragma once

#include "baton/engine/backends/gpu/plain/kernels.h"
#include "baton/engine/primitives/window.h"

namespace baton::gpu::BATON_TARGET {

class Sliding {
 public:
  /// Where a tap may fall, other than on the input. Only a window that was added by rounding up reaches
  /// outside.
  enum : int8_t { kPadding = -1, kOutside = -2 };

  explicit Sliding(const Window& window)
      : channels(window.channels),
        taps(window.taps()),
        input_places(window.samples * window.input_positions()),
        output_places(window.samples * window.output_positions()) {
    for (size_t axis = 0; axis < window.input.size(); ++axis) {
      const auto of = [&](const Ints& values) { return values[axis]; };
      axes_[kAxes - window.input.size() + axis] = {
          of(window.input),     of(window.output),     of(window.kernel),  of(window.strides),
          of(window.dilations), of(window.pads_begin), of(window.pads_end)};
    }
  }

  /// The input's place that a tap of an output's place reads.
  BATON_DEVICE int64_t source(int64_t place, int64_t tap) const {
    int64_t found = 0;
    int64_t stride = 1;
    bool is_padding = false;
    for (int index = kAxes; index-- > 0;) {
      const Axis& axis = axes_[index];
      const Parts output(place, axis.output);
      const Parts step(tap, axis.kernel);
      const int64_t position = (output.rest * axis.stride) + (step.rest * axis.dilation) - axis.pad_begin;
      if (position >= axis.input + axis.pad_end) return kOutside;
      is_padding |= position < 0 || position >= axis.input;
      found += position * stride;
      stride *= axis.input;
      place = output.whole;
      tap = step.whole;
    }
    return is_padding ? int64_t{kPadding} : found + (place * stride);
  }

  /// Calls `visit(input's place, tap)` for the taps of an output's place that fall on the input, in order.
  template <typename Visit>
  BATON_DEVICE void for_sources(int64_t place, Visit visit) const {
    walk<false>(place, visit);
  }
  /// Calls `visit(output's place, tap)` for the taps that read an input's place.
  template <typename Visit>
  BATON_DEVICE void for_readers(int64_t place, Visit visit) const {
    walk<true>(place, visit);
  }

  int64_t channels;
  int64_t taps;
  int64_t input_places;
  int64_t output_places;

 private:
  enum : int8_t { kAxes = 3 };

  struct Axis {
    int64_t input = 1;
    int64_t output = 1;
    int64_t kernel = 1;
    int64_t stride = 1;
    int64_t dilation = 1;
    int64_t pad_begin = 0;
    int64_t pad_end = 0;

    /// The place on the other side after this axis, from that before it, or -1.
    template <bool Back>
    BATON_DEVICE int64_t follow(int64_t before, int64_t position, int64_t tap) const {
      const int64_t shift = (tap * dilation) - pad_begin;
      if (!Back) {
        const int64_t there = (position * stride) + shift;
        return there >= 0 && there < input ? (before * input) + there : -1;
      }
      if (position < shift) return -1;
      const Parts there(position - shift, stride);
      return there.rest == 0 && there.whole < output ? (before * output) + there.whole : -1;
    }
  };

  template <bool Back, typename Visit>
  BATON_DEVICE void walk(int64_t place, Visit visit) const {
    const Parts x(place, Back ? axes_[2].input : axes_[2].output);
    const Parts y(x.whole, Back ? axes_[1].input : axes_[1].output);
    const Parts z(y.whole, Back ? axes_[0].input : axes_[0].output);
    for (int64_t a = 0; a < axes_[0].kernel; ++a) {
      const int64_t plane = axes_[0].follow<Back>(z.whole, z.rest, a);
      for (int64_t b = 0; plane >= 0 && b < axes_[1].kernel; ++b) {
        const int64_t row = axes_[1].follow<Back>(plane, y.rest, b);
        for (int64_t c = 0; row >= 0 && c < axes_[2].kernel; ++c) {
          const int64_t other = axes_[2].follow<Back>(row, x.rest, c);
          if (other >= 0) visit(other, (((a * axes_[1].kernel) + b) * axes_[2].kernel) + c);
        }
      }
    }
  }

  std::array<Axis, kAxes> axes_{};
};

}  // namespace baton::gpu::BATON_TARGET
