// Where the factors and the result of a tiled product lie. A line is a row of the result for the first
// factor, and a column for the second. All tensors of a convolution have channels last, the weights too.
#pragma once

#include "baton/engine/backends/gpu/code/product_form.h"

namespace baton::gpu {

/// In floats from the tensor's start. A factor is zero where it does not exist.
struct Place {
  bool exists;
  unsigned offset;
};

template <typename Own>
class ProductPlaces {
  using Kind = ProductForm::Kind;
  static constexpr ProductForm kForm = Own::kForm;
  static constexpr Kind kKind = kForm.kind;
  static constexpr unsigned kRows = kForm.rows;
  static constexpr unsigned kColumns = kForm.columns;
  static constexpr unsigned kDepth = kForm.depth;
  static constexpr unsigned kChannels = kForm.channels;
  static constexpr unsigned kFilters = kForm.filters;

 public:
  static constexpr unsigned kResultFloats =
      kKind == Kind::to_input ? kForm.samples * kForm.down.input * kForm.across.input * kChannels
                              : kRows * kColumns;

  BATON_INLINE explicit ProductPlaces(unsigned own_class)
      : down_(own_class / Across::kStride), across_(own_class % Across::kStride) {}

  /// From there on all products of the class are zero.
  BATON_INLINE unsigned end_of_depth() const {
    if constexpr (kKind == Kind::to_input) return down_.taps() * Across::kClassTaps * kFilters;
    return kDepth;
  }

  BATON_INLINE Place first(unsigned row, unsigned depth) const {
    if constexpr (kKind == Kind::forward) return within(row, kRows, depth, in_patch(row, depth));
    if constexpr (kKind == Kind::to_weights) return within(row, kRows, depth, in_patch(depth, row));
    if constexpr (kKind == Kind::to_input) return within(row, kRows, depth, in_gradient(row, depth));
    return in_matrix<kForm.is_first_along_depth>(row, kRows, depth);
  }

  BATON_INLINE Place second(unsigned column, unsigned depth) const {
    if constexpr (kKind == Kind::to_input) return within(column, kColumns, depth, in_weights(column, depth));
    return in_matrix<kForm.is_second_along_depth>(column, kColumns, depth);
  }

  /// Of the row's first column. The next lies kColumnStride further.
  BATON_INLINE Place result(unsigned row) const {
    if constexpr (kKind == Kind::to_input) {
      const auto [sample, y, x] = input_position(row);
      return {row < kRows && y < Down::kInput && x < Across::kInput,
              ((((sample * Down::kInput) + y) * Across::kInput) + x) * kChannels};
    }
    return {row < kRows, kKind == Kind::to_weights ? row : row * kColumns};
  }
  static constexpr unsigned kColumnStride = kKind == Kind::to_weights ? kRows : 1;

 private:
  /// A place before the first wraps around, and is far beyond the last.
  template <WindowAxis Given>
  struct Axis {
    static constexpr unsigned kInput = Given.input, kOutput = Given.output, kKernel = Given.kernel,
                              kStride = Given.stride, kDilation = Given.dilation, kPad = Given.pad,
                              kClassPositions = Given.class_positions(), kClassTaps = Given.class_taps();

    BATON_INLINE explicit Axis(unsigned own_class) : phase(kStride == 1 ? 0 : own_class) {}
    BATON_INLINE static unsigned read_by(unsigned output, unsigned tap) {
      return (output * kStride) + (tap * kDilation) - kPad;
    }
    /// The class's taps are these. With a stride there is no dilation.
    BATON_INLINE unsigned tap(unsigned index) const { return ((phase + kPad) % kStride) + (index * kStride); }
    BATON_INLINE unsigned taps() const { return (kKernel + kStride - 1 - tap(0)) / kStride; }
    /// The output whose tap of this index reads the input.
    BATON_INLINE unsigned reader_of(unsigned input, unsigned index) const {
      return ((input + kPad) / kStride) - (index * kDilation);
    }

    unsigned phase;
  };
  using Down = Axis<kForm.down>;
  using Across = Axis<kForm.across>;

  /// The three digits of a number.
  struct Digits {
    unsigned high, middle, low;
  };
  template <unsigned Middle, unsigned Low>
  BATON_INLINE static Digits digits_of(unsigned number) {
    return {number / (Middle * Low), number / Low % Middle, number % Low};
  }

  BATON_INLINE static Place within(unsigned line, unsigned lines, unsigned depth, Place place) {
    return {place.exists && line < lines && depth < kDepth, place.offset};
  }

  template <bool IsAlongDepth>
  BATON_INLINE static Place in_matrix(unsigned line, unsigned lines, unsigned depth) {
    return within(line, lines, depth,
                  {true, IsAlongDepth ? (line * kDepth) + depth : (depth * lines) + line});
  }

  BATON_INLINE static Place in_patch(unsigned position, unsigned value) {
    const auto [sample, output_y, output_x] = digits_of<Down::kOutput, Across::kOutput>(position);
    const auto [tap_y, tap_x, channel] = digits_of<Across::kKernel, kChannels>(value);
    const unsigned y = Down::read_by(output_y, tap_y);
    const unsigned x = Across::read_by(output_x, tap_x);
    return {y < Down::kInput && x < Across::kInput,
            (((((sample * Down::kInput) + y) * Across::kInput) + x) * kChannels) + channel};
  }

  BATON_INLINE Digits input_position(unsigned row) const {
    const auto [sample, y, x] = digits_of<Down::kClassPositions, Across::kClassPositions>(row);
    return {sample, (y * Down::kStride) + down_.phase, (x * Across::kStride) + across_.phase};
  }

  BATON_INLINE bool has_tap(unsigned index_y, unsigned index_x) const {
    return down_.tap(index_y) < Down::kKernel && across_.tap(index_x) < Across::kKernel;
  }

  BATON_INLINE Place in_gradient(unsigned row, unsigned depth) const {
    const auto [sample, input_y, input_x] = input_position(row);
    const auto [index_y, index_x, filter] = digits_of<Across::kClassTaps, kFilters>(depth);
    const unsigned y = down_.reader_of(input_y, index_y);
    const unsigned x = across_.reader_of(input_x, index_x);
    return {y < Down::kOutput && x < Across::kOutput && has_tap(index_y, index_x),
            (((((sample * Down::kOutput) + y) * Across::kOutput) + x) * kFilters) + filter};
  }

  BATON_INLINE Place in_weights(unsigned channel, unsigned depth) const {
    const auto [index_y, index_x, filter] = digits_of<Across::kClassTaps, kFilters>(depth);
    const unsigned tap = (down_.tap(index_y) * Across::kKernel) + across_.tap(index_x);
    return {has_tap(index_y, index_x),
            (((filter * Down::kKernel * Across::kKernel) + tap) * kChannels) + channel};
  }

  Down down_;
  Across across_;
};

}  // namespace baton::gpu
