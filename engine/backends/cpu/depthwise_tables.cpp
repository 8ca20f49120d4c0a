#include "baton/engine/backends/cpu/depthwise_tables.h"

#include <limits>

#include "baton/engine/backends/cpu/taps.h"

namespace baton::cpu {

/// One of the window's, in the direction of the task.
class DepthwiseTables::Axis {
 public:
  Axis(const Window& window, size_t index, bool reverses)
      : inputs((reverses ? window.output : window.input)[index]),
        outputs((reverses ? window.input : window.output)[index]),
        taps(window.kernel[index]),
        spacing(reverses ? window.strides[index] : 1),
        stride(reverses ? 1 : window.strides[index]),
        dilation(window.dilations[index]),
        padding_(window.pads_begin[index]),
        reverses_(reverses) {}

  /// Whether the tap falls on an input or on padding, and not between two.
  bool meets(int64_t output, int64_t tap) const { return spaced_place(output, tap) % spacing == 0; }
  /// The input under a tap, or -1.
  int64_t source(int64_t output, int64_t tap) const {
    const int64_t place = spaced_place(output, tap) / spacing;
    return meets(output, tap) && place >= 0 && place < inputs ? place : -1;
  }
  /// Those that meet, in the order of their inputs.
  Ints taps_of(int64_t output) const {
    Ints own;
    for (int64_t turn = 0; turn < taps; ++turn) {
      const int64_t tap = reverses_ ? taps - 1 - turn : turn;
      if (meets(output, tap)) own.push_back(tap);
    }
    return own;
  }

  int64_t inputs, outputs, taps;
  /// Between the outputs of a stretch, and between their windows.
  int64_t spacing, stride;
  int64_t dilation;

 private:
  int64_t spaced_place(int64_t output, int64_t tap) const {
    return reverses_ ? output + padding_ - (tap * dilation) : (output * stride) + (tap * dilation) - padding_;
  }

  int64_t padding_;
  bool reverses_;
};

DepthwiseTables::DepthwiseTables(const Window& window, bool reverses, int64_t band_outputs)
    : input_positions_(reverses ? window.output_positions() : window.input_positions()),
      output_positions_(reverses ? window.input_positions() : window.output_positions()),
      zeros_(window.channels) {
  if (std::max(input_positions_, output_positions_) >
      std::numeric_limits<std::int32_t>::max() / window.taps())
    throw error(Code::limit, "a map of {} is too large for its window", to_string(window.input));
  const Axis axis(window, window.input.size() - 1, reverses);
  shape_ = {
      .channels = window.channels,
      .line_taps = window.taps() / axis.taps,
      .taps = axis.taps,
      .in_width = axis.inputs,
      .out_width = axis.outputs,
      .inputs_per_output = static_cast<float>(input_positions_) / static_cast<float>(output_positions_)};
  list_lines(window, reverses);
  for (int64_t first = 0; first < axis.outputs;) {
    // Eight outputs are faster as two narrow stretches than as a wide and a narrow one.
    const int64_t left = ceil_div(axis.outputs - first, axis.spacing);
    const int64_t width = left == 2 * int64_t{Depthwise::kNarrow} ? Depthwise::kNarrow : Depthwise::kWide;
    for (int64_t output = first; output < first + axis.spacing; ++output)
      add_stretch(axis, output,
                  std::min(width, ceil_div(std::max<int64_t>(0, axis.outputs - output), axis.spacing)));
    first += width * axis.spacing;
  }
  list_bands(axis.spacing, band_outputs);
}

void DepthwiseTables::list_lines(const Window& window, bool reverses) {
  int64_t taps_so_far = 1;
  for (size_t index = 0; index + 1 < window.input.size(); ++index) {
    const Axis axis(window, index, reverses);
    lines_ = fan_out(
        lines_, taps_so_far, axis.outputs, axis.taps, [&](int64_t earlier, int64_t output, int64_t tap) {
          const int64_t source = axis.source(output, tap);
          return static_cast<std::int32_t>(earlier < 0 || source < 0 ? -1 : (earlier * axis.inputs) + source);
        });
    taps_so_far *= axis.taps;
  }
}

void DepthwiseTables::add_stretch(const Axis& axis, int64_t first_output, int64_t outputs) {
  const Ints taps = outputs > 0 ? axis.taps_of(first_output) : Ints{};
  // The taps of a run must lie on inputs that follow each other. A run of one tap can do without.
  int length = 1;
  for (const int known : {2, 3, 5, 7}) {
    if (taps.size() % known == 0 && !taps.empty() && axis.dilation == 1 && axis.stride <= 2) length = known;
  }
  const int stride = length > 1 ? static_cast<int>(axis.stride) : 1;
  const int width = outputs > Depthwise::kNarrow ? Depthwise::kWide : Depthwise::kNarrow;
  const Depthwise::Stretch& stretch =
      stretches_.emplace_back(Depthwise::Stretch{.first_output = first_output,
                                                 .output_step = axis.spacing,
                                                 .tap_step = length > 1 ? taps[1] - taps[0] : 0,
                                                 .first_entry = std::ssize(runs_),
                                                 .outputs = static_cast<int>(outputs),
                                                 .runs = static_cast<int>(taps.size()) / length,
                                                 .length = length,
                                                 .stride = stride,
                                                 .inputs = ((width - 1) * stride) + length});
  for (size_t first = 0; first < taps.size(); first += length) {
    runs_.push_back(static_cast<std::int32_t>(taps[first]));
    const size_t start = runs_.size();
    runs_.resize(start + stretch.inputs, -1);
    for (int64_t output = 0; output < outputs; ++output) {
      for (int tap = 0; tap < length; ++tap)
        runs_[start + (output * stride) + tap] =
            static_cast<std::int32_t>(axis.source(first_output + (output * axis.spacing), taps[first + tap]));
    }
  }
  most_addresses_ = std::max(most_addresses_, shape_.line_taps * stretch.runs * (1 + stretch.inputs));
}

// So many stretches in a row share a piece of a line among them, and stay in one band.
void DepthwiseTables::list_bands(int64_t together, int64_t band_outputs) {
  const int64_t each = shape_.line_stretches = std::ssize(stretches_);
  const Range all{0, output_positions_ / shape_.out_width * each};
  const auto first_output = [&](int64_t stretch) {
    return (stretch / each * shape_.out_width) + stretches_[stretch % each].first_output;
  };
  const int64_t size =
      even_size(all.size, round_up(ceil_div(band_outputs * each, shape_.out_width), together), together);
  for (int64_t index = 0; index < all.parts(size); ++index) {
    const Range own = all.part(index, size);
    bands_.push_back(
        {own, {first_output(own.first), first_output(own.end()) - first_output(own.first)}, inputs_of(own)});
  }
}

Range DepthwiseTables::inputs_of(Range stretches) const {
  int64_t first = input_positions_;
  int64_t end = 0;
  for (int64_t index = stretches.first; index < stretches.end(); ++index) {
    const Depthwise::Stretch& stretch = stretches_[index % shape_.line_stretches];
    const auto sources =
        std::span(lines_).subspan(index / shape_.line_stretches * shape_.line_taps, shape_.line_taps);
    for (int64_t run = 0; run < stretch.runs; ++run) {
      const auto columns =
          std::span(runs_).subspan(stretch.first_entry + (run * (1 + stretch.inputs)) + 1, stretch.inputs);
      for (const int64_t line : sources) {
        for (const int64_t column : columns) {
          if (line < 0 || column < 0) continue;
          first = std::min(first, (line * shape_.in_width) + column);
          end = std::max(end, (line * shape_.in_width) + column + 1);
        }
      }
    }
  }
  return first < end ? Range{first, end - first} : Range{};
}

Depthwise DepthwiseTables::task(const Band& band) const {
  Depthwise task = shape_;
  task.lines = lines_.data();
  task.stretches = stretches_.data();
  task.runs = runs_.data();
  task.zeros = zeros_.data();
  task.first_stretch = band.stretches.first;
  task.stretch_count = band.stretches.size;
  return task;
}

}  // namespace baton::cpu
