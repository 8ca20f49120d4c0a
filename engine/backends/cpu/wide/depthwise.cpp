// Depthwise convolution, a stretch of a line at a time. The stretch's sums stay in registers, and each input
// that is loaded meets all taps of its run. The channels are the inner loop, so memory is read in its order.
#include "baton/engine/backends/cpu/wide/vector.h"

namespace baton::cpu::BATON_ISA {
namespace {

using Stretch = Depthwise::Stretch;

/// A stretch with its addresses. Each run has that of its first tap's weights, and then those of its inputs.
struct Work {
  const Depthwise* task;
  const Stretch* stretch;
  const float* const* table_end;
  /// From one tap's weights to the next, and from one output to the next.
  int64_t tap_step, out_step;
  /// Of the first output: its place in the results or in their gradient.
  int64_t first;
  /// The positions that the task has gone through before, and the stretch's own share of the inputs.
  int64_t inputs_before, outputs_before, inputs;

  /// Fetches as much of each tensor as a vector of channels takes.
  template <int Width>
  [[gnu::always_inline]] void fetch(int64_t channel) const {
    constexpr int kFloats = Width * kLanes;
    const float* next = task->inputs_ahead + (inputs_before * task->channels) + (inputs * channel);
    for (int64_t at = 0; at < inputs * kLanes; at += kFloats) prefetch<kFloats, 2>(next + at);
    const int64_t place = (outputs_before * task->channels) + (stretch->outputs * channel);
    prefetch<kFloats, 2>(task->outputs_ahead + place);
    for (int index = 0; index < task->companions.count; ++index)
      prefetch<kFloats, 2>(task->companions.tensors[index] + task->companions.offset + place);
  }
};

/// Returns the table's end.
const float** list_addresses(const Depthwise& task, const Stretch& stretch, int64_t line,
                             const float* weights) {
  const int64_t channels = task.channels;
  const float* zeros = task.zeros;
  const int inputs = stretch.inputs;
  const float** next = task.addresses;
  for (int64_t line_tap = 0; line_tap < task.line_taps; ++line_tap) {
    const int64_t source = task.lines[(line * task.line_taps) + line_tap];
    if (source < 0) continue;
    const float* start = task.data + (source * task.in_width * channels);
    const std::int32_t* entry = task.runs + stretch.first_entry;
    for (int run = 0; run < stretch.runs; ++run) {
      *next++ = weights + (((line_tap * task.taps) + *entry++) * channels);
      for (const std::int32_t* end = entry + inputs; entry < end; ++entry)
        *next++ = *entry < 0 ? zeros : start + (*entry * channels);
    }
  }
  return next;
}

/// A run of `Length` taps over `Width` outputs, whose windows begin `Stride` inputs apart.
template <int Width, int Length, int Stride>
struct WholeVectors {
  static constexpr int kWidth = Width;
  static constexpr int kInputs = ((Width - 1) * Stride) + Length;

  static Part part(int64_t /*channels*/) { return Part(kLanes); }
  static bool fits(int64_t channels) { return channels >= kLanes; }
  static int inputs(const Stretch& /*stretch*/) { return kInputs; }

  /// Calls `meet(input, output, tap)`, with the taps of an output and the outputs of a tap in their order.
  template <typename Meet>
  [[gnu::always_inline]] static void for_terms(const float* const* run, int64_t channel, const Meet& meet) {
    _Pragma("GCC unroll 32") for (int input = 0; input < kInputs; ++input) {
      const Vector x = in_register(load(run[1 + input] + channel));
      BATON_UNROLL
      for (int tap = 0; tap < Length; ++tap) {
        const int output = (input - tap) / Stride;
        if (input >= tap && (input - tap) % Stride == 0 && output < Width) meet(x, output, tap);
      }
    }
  }

  [[gnu::always_inline]] static void filter(const Work& work, const float* const* run, int64_t channel,
                                            Part /*part*/, std::array<Vector, Width>& sums) {
    std::array<Vector, Length> weights;
    BATON_UNROLL
    for (int tap = 0; tap < Length; ++tap) weights[tap] = load(run[0] + channel + (tap * work.tap_step));
    for_terms(run, channel,
              [&](Vector x, int output, int tap) { multiply_into(sums[output], x, weights[tap]); });
  }

  /// `add(tap, sum)` takes each tap's sum.
  template <typename Add>
  [[gnu::always_inline]] static void correlate(const Work& /*work*/, const float* const* run, int64_t channel,
                                               Part /*part*/, const std::array<Vector, Width>& gradient,
                                               const Add& add) {
    std::array<Vector, Length> sums{};
    for_terms(run, channel,
              [&](Vector x, int output, int tap) { multiply_into(sums[tap], x, gradient[output]); });
    BATON_UNROLL
    for (int tap = 0; tap < Length; ++tap) add(tap, sums[tap]);
  }
};

/// The same sums for the channels that do not fill a vector, which repay no code for each kind of run.
template <int Width>
struct LastChannels {
  static constexpr int kWidth = Width;

  static Part part(int64_t channels) { return Part(channels); }
  static bool fits(int64_t channels) { return channels > 0; }
  static int inputs(const Stretch& stretch) { return stretch.inputs; }

  static void filter(const Work& work, const float* const* run, int64_t channel, Part part,
                     std::array<Vector, Width>& sums) {
    for (int tap = 0; tap < work.stretch->length; ++tap) {
      const Vector weight = part.load(run[0] + channel + (tap * work.tap_step));
      BATON_UNROLL
      for (int output = 0; output < Width; ++output)
        multiply_into(sums[output], part.load(run[1 + (output * work.stretch->stride) + tap] + channel),
                      weight);
    }
  }

  template <typename Add>
  static void correlate(const Work& work, const float* const* run, int64_t channel, Part part,
                        const std::array<Vector, Width>& gradient, const Add& add) {
    for (int tap = 0; tap < work.stretch->length; ++tap) {
      Vector sum{};
      BATON_UNROLL
      for (int output = 0; output < Width; ++output)
        multiply_into(sum, part.load(run[1 + (output * work.stretch->stride) + tap] + channel),
                      gradient[output]);
      add(tap, sum);
    }
  }
};

/// Takes the channels from `channel` on, as far as they suit the Form. `visit(channel, part, for_runs)` gets
/// a vector of them, and a way to go through the stretch's runs.
template <typename Form, typename Visit>
[[gnu::always_inline]] inline void for_channels(const Work& work, int64_t channel, const Visit& visit) {
  const int64_t channels = work.task->channels;
  const auto for_runs = [first = work.task->addresses, end = work.table_end,
                         entries = 1 + Form::inputs(*work.stretch)](const auto& take) {
    for (const float* const* run = first; run != end; run += entries) take(run);
  };
  for (; Form::fits(channels - channel); channel += kLanes) {
    work.fetch<Form::kWidth>(channel);
    visit(channel, Form::part(channels - channel), for_runs);
  }
}

// These two have a copy of the work, which no store can alias.
template <typename Form>
[[gnu::noinline, gnu::flatten]] void filter_stretch(const Work& given, int64_t first_channel,
                                                    const float* bias, float* out) {
  const Work work = given;
  const int outputs = work.stretch->outputs;
  for_channels<Form>(work, first_channel, [&](int64_t channel, Part part, const auto& for_runs) {
    std::array<Vector, Form::kWidth> sums{};
    for_runs([&](const float* const* run) { Form::filter(work, run, channel, part, sums); });
    const Vector shift = part.load(bias + channel);
    int64_t at = work.first + channel;
    BATON_UNROLL
    for (int output = 0; output < Form::kWidth; ++output, at = opaque(at + work.out_step)) {
      if (output < outputs) part.store(out + at, sums[output] + shift);
    }
  });
}

/// The table's weights are `weights`, which get the sums.
template <typename Form>
[[gnu::noinline, gnu::flatten]] void correlate_stretch(const Work& given, int64_t first_channel,
                                                       const float* gradient, float* weights) {
  const Work work = given;
  const int outputs = work.stretch->outputs;
  for_channels<Form>(work, first_channel, [&](int64_t channel, Part part, const auto& for_runs) {
    std::array<Vector, Form::kWidth> factors;
    int64_t at = work.first + channel;
    BATON_UNROLL
    for (int output = 0; output < Form::kWidth; ++output, at = opaque(at + work.out_step))
      factors[output] = output < outputs ? part.load(gradient + at) : Vector{};
    for_runs([&](const float* const* run) {
      float* first = weights + (run[0] - weights) + channel;
      Form::correlate(work, run, channel, part, factors, [&](int tap, Vector sum) {
        part.store(first + (tap * work.tap_step), part.load(first + (tap * work.tap_step)) + sum);
      });
    });
  });
}

template <int Width, int Stride, typename Visit>
void with_length(const Stretch& stretch, const Visit& visit) {
  switch (stretch.length) {
    case 7:
      return visit(WholeVectors<Width, 7, Stride>{}, 0);
    case 5:
      return visit(WholeVectors<Width, 5, Stride>{}, 0);
    case 3:
      return visit(WholeVectors<Width, 3, Stride>{}, 0);
    case 2:
      return visit(WholeVectors<Width, 2, Stride>{}, 0);
    default:
      return visit(WholeVectors<Width, 1, 1>{}, 0);
  }
}

template <int Width, typename Visit>
void with_forms(const Stretch& stretch, int64_t channels, const Visit& visit) {
  if (stretch.stride == 2) {
    with_length<Width, 2>(stretch, visit);
  } else {
    with_length<Width, 1>(stretch, visit);
  }
  if (channels % kLanes != 0) visit(LastChannels<Width>{}, channels - (channels % kLanes));
}

/// Calls `visit(form, first_channel, work)` for all of a task.
template <typename Visit>
void for_stretches(const Depthwise& task, const float* weights, const Visit& visit) {
  Work work{.task = &task};
  int64_t line = task.first_stretch / task.line_stretches;
  int64_t index = task.first_stretch % task.line_stretches;
  for (int64_t left = task.stretch_count; left > 0; --left) {
    const Stretch& stretch = task.stretches[index];
    work.stretch = &stretch;
    work.table_end = list_addresses(task, stretch, line, weights);
    work.tap_step = stretch.tap_step * task.channels;
    work.out_step = stretch.output_step * task.channels;
    work.first = ((line * task.out_width) + stretch.first_output) * task.channels;
    const auto outputs = static_cast<float>(work.outputs_before + stretch.outputs);
    work.inputs = static_cast<int64_t>(outputs * task.inputs_per_output) - work.inputs_before;
    const auto take = [&](auto form, int64_t channel) { visit(form, channel, work); };
    if (stretch.outputs > Depthwise::kNarrow) {
      with_forms<Depthwise::kWide>(stretch, task.channels, take);
    } else {
      with_forms<Depthwise::kNarrow>(stretch, task.channels, take);
    }
    work.inputs_before += work.inputs;
    work.outputs_before += stretch.outputs;
    if (++index < task.line_stretches) continue;
    index = 0;
    ++line;
  }
}

}  // namespace

void filter_depthwise(const Depthwise& task, const float* weights, const float* bias, float* out) {
  for_stretches(task, weights, [&]<typename Form>(Form, int64_t channel, const Work& work) {
    filter_stretch<Form>(work, channel, bias == nullptr ? task.zeros : bias, out);
  });
}

void correlate_depthwise(const Depthwise& task, const float* gradient, float* out) {
  for_stretches(task, out, [&]<typename Form>(Form, int64_t channel, const Work& work) {
    correlate_stretch<Form>(work, channel, gradient, out);
  });
}

}  // namespace baton::cpu::BATON_ISA
