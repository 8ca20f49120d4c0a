// Depthwise convolution. The copy of the inputs is [line of channels, place], so that all which one line's
// windows read is aligned and stays in the first cache.
#include "baton/engine/backends/cpu/wide/vector.h"

namespace baton::cpu::BATON_ISA {
namespace {

constexpr int kLineVectors = kLineFloats / kLanes;

/// An odd number of places keeps the lines of one position from sharing a cache set.
int64_t plane_floats(const Depthwise& task) { return (task.places | 1) * kLineFloats; }

template <bool Rounds>
[[gnu::noinline, gnu::flatten]] void copy_inputs(const Depthwise task) {
  constexpr int64_t kAheadFloats = 1024;
  const int64_t plane = plane_floats(task);
  const auto copy_line = [](const float* from, int64_t count, float* to) {
    __builtin_prefetch(from + kAheadFloats, 0, 2);
    BATON_UNROLL
    for (int at = 0; at < kLineFloats; at += kLanes) {
      const Vector values = Part(count - at).load(from + at);
      store(to + at, Rounds ? round_to_bf16(values) : values);
    }
  };
  for (int64_t place = 0; place < task.places; ++place) {
    float* to = task.scratch + (place * kLineFloats);
    int64_t at = 0;
    if (task.sources[place] < 0) {
      for (; at < task.channels; at += kLineFloats, to += plane) {
        BATON_UNROLL
        for (int v = 0; v < kLineVectors; ++v) store(to + (v * kLanes), Vector{});
      }
      continue;
    }
    const float* from = task.data + (task.sources[place] * task.channels);
    for (; at + kLineFloats <= task.channels; at += kLineFloats, to += plane)
      copy_line(from + at, kLineFloats, to);
    if (at < task.channels) copy_line(from + at, task.channels - at, to);
  }
}

void copy_inputs(const Depthwise& task) {
  (task.rounds_to_bf16 ? copy_inputs<true> : copy_inputs<false>)(task);
}

/// Fetches what the next band will copy, in so many turns: as much again, after this band's last input. A
/// Lookahead would do the same, but its bookkeeping for several runs slows these short loops.
class NextInputs {
 public:
  NextInputs(const Depthwise& task, int64_t turns) {
    int64_t first = 0;
    int64_t last = task.places - 1;
    while (first < last && task.sources[first] < 0) ++first;
    while (first < last && task.sources[last] < 0) --last;
    next_ = task.data + ((task.sources[last] + 1) * task.channels);
    step_ = (task.sources[last] + 1 - task.sources[first]) * task.channels / greater(1, turns);
  }

  void fetch() {
    __builtin_prefetch(next_, 0, 2);
    for (int64_t at = kLineFloats; at < step_; at += kLineFloats) __builtin_prefetch(next_ + at, 0, 2);
    next_ += step_;
  }

 private:
  const float* next_;
  int64_t step_;
};

/// The channels from one on: their place in the copy, and how much of a vector they fill.
struct Plane {
  Plane(const Depthwise& task, int64_t first)
      : values(task.scratch + (first / kLineFloats * plane_floats(task)) + (first % kLineFloats)),
        channel(first),
        part(task.channels - first) {}

  const float* window(const Depthwise& task, int64_t row) const {
    return values + (int64_t{task.starts[row]} * kLineFloats);
  }

  const float* values;
  int64_t channel;
  Part part;
};

/// `weights`, `bias` and `out` begin at the plane's channels. `part` is that of each vector.
template <int Rows, int Vectors>
[[gnu::always_inline]] inline void filter_rows(const Depthwise& task, const Plane& plane, Part part,
                                               int64_t first, const float* weights,
                                               const std::array<Vector, Vectors>& bias, float* out) {
  std::array<const float*, Rows> windows;
  std::array<std::array<Vector, Vectors>, Rows> sums;
  BATON_UNROLL
  for (int row = 0; row < Rows; ++row) {
    windows[row] = plane.window(task, first + row);
    BATON_UNROLL
    for (int v = 0; v < Vectors; ++v) sums[row][v] = Vector{};
  }
  for (int64_t tap = 0; tap < task.taps; ++tap, weights += task.channels) {
    const int64_t distance = int64_t{task.tap_distances[tap]} * kLineFloats;
    BATON_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      const Vector weight = part.load(weights + (v * kLanes));
      BATON_UNROLL
      for (int row = 0; row < Rows; ++row)
        sums[row][v] = multiply_add(load(windows[row] + distance + (v * kLanes)), weight, sums[row][v]);
    }
  }
  BATON_UNROLL
  for (int row = 0; row < Rows; ++row) {
    float* to = out + (task.targets[first + row] * task.channels);
    // Of the next band. A plane writes a piece of every row, which no processor foresees.
    __builtin_prefetch(to + (task.rows * task.channels), 0, 2);
    BATON_UNROLL
    for (int v = 0; v < Vectors; ++v) part.store(to + (v * kLanes), sums[row][v] + bias[v]);
  }
}

/// The sums of each round, which keep the multiply-adds busy.
constexpr int kSumsAtOnce = 8;

// Its copy of the task is one that no store can alias, and has the taps of one phase at a time.
template <int Vectors, bool IsWhole>
[[gnu::noinline, gnu::flatten]] void filter_plane(Depthwise task, int64_t channel, const float* weights,
                                                  const float* bias, float* out, NextInputs& ahead) {
  NextInputs next = ahead;
  constexpr int kRows = kSumsAtOnce / Vectors;
  const Plane plane(task, channel);
  const Part part = IsWhole ? Part(kLanes) : plane.part;
  std::array<Vector, Vectors> shift;
  BATON_UNROLL
  for (int v = 0; v < Vectors; ++v)
    shift[v] = bias == nullptr ? Vector{} : part.load(bias + channel + (v * kLanes));
  out += channel;
  const std::int32_t* distances = task.tap_distances;
  int64_t row = 0;
  for (const Depthwise::Phase* phase = task.phases; phase < task.phases + task.phase_count; ++phase) {
    const int64_t end = row + phase->rows;
    task.taps = phase->taps;
    task.tap_distances = distances + phase->first_tap;
    const float* own = weights + (phase->first_tap * task.channels) + channel;
    for (; row + kRows <= end; row += kRows) {
      next.fetch();
      filter_rows<kRows, Vectors>(task, plane, part, row, own, shift, out);
    }
    for (; kRows > 4 && row + 4 <= end; row += 4)
      filter_rows<4, Vectors>(task, plane, part, row, own, shift, out);
    for (; row < end; ++row) filter_rows<1, Vectors>(task, plane, part, row, own, shift, out);
  }
  ahead = next;
}

/// The taps share each load of the gradient. They come in runs that lie side by side in the copy, and so
/// share an address too. A plain gradient is a whole vector, and is not rounded.
template <int Runs, int Length, bool IsPlain>
[[gnu::noinline, gnu::flatten]] void correlate_taps(const Depthwise& task, const Plane plane, int64_t first,
                                                    const float* gradient, float* out, NextInputs& ahead) {
  constexpr int kTaps = Runs * Length;
  NextInputs next = ahead;
  std::array<const float*, Runs> runs;
  std::array<Vector, kTaps> sums;
  BATON_UNROLL
  for (int run = 0; run < Runs; ++run)
    runs[run] = plane.values + (int64_t{task.tap_distances[first + (run * Length)]} * kLineFloats);
  BATON_UNROLL
  for (Vector& sum : sums) sum = Vector{};
  const int64_t channels = task.channels;
  const bool rounds = !IsPlain && task.rounds_to_bf16;
  const Part part = IsPlain ? Part(kLanes) : plane.part;
  const bool fetches = first == 0 && plane.channel % kLineFloats == 0;
  gradient += plane.channel;
  for (int64_t row = 0; row < task.rows; ++row, gradient += channels) {
    Vector factor = part.load(gradient);
    if (rounds) factor = round_to_bf16(factor);
    if (fetches) {
      __builtin_prefetch(gradient + (task.rows * channels), 0, 2);  // of the next band
      next.fetch();
    }
    const int64_t start = int64_t{task.starts[row]} * kLineFloats;
    BATON_UNROLL
    for (int tap = 0; tap < kTaps; ++tap)
      sums[tap] =
          multiply_add(load(runs[tap / Length] + start + (tap % Length * kLineFloats)), factor, sums[tap]);
  }
  ahead = next;
  out += (first * channels) + plane.channel;
  BATON_UNROLL
  for (int tap = 0; tap < kTaps; ++tap, out += channels) part.store(out, part.load(out) + sums[tap]);
}

/// Takes the runs in groups of the given sizes, of which the last is 1.
template <int Length, int... Runs>
void correlate_runs(const Depthwise& task, const float* gradient, float* out) {
  NextInputs next(task, task.rows * round_up(task.channels, kLineFloats) / kLineFloats);
  for (int64_t channel = 0; channel < task.channels; channel += kLanes) {
    const Plane plane(task, channel);
    const bool is_plain = plane.part.is_whole() && !task.rounds_to_bf16;
    int64_t tap = 0;
    const auto take = [&](int64_t taps, auto correlate) {
      for (; tap + taps <= task.taps; tap += taps) correlate(task, plane, tap, gradient, out, next);
    };
    (take(Runs * Length, is_plain ? correlate_taps<Runs, Length, true> : correlate_taps<Runs, Length, false>),
     ...);
  }
}

bool has_runs_of(const Depthwise& task, int length) {
  for (int64_t tap = 0; tap < task.taps; ++tap) {
    if (tap % length != 0 && task.tap_distances[tap] != task.tap_distances[tap - 1] + 1) return false;
  }
  return task.taps % length == 0;
}

}  // namespace

void filter_depthwise(const Depthwise& task, const float* weights, const float* bias, float* out) {
  copy_inputs(task);
  NextInputs next(task, task.rows * (task.channels / kLanes) / kSumsAtOnce);
  int64_t channel = 0;
  for (; channel + kLineFloats <= task.channels; channel += kLineFloats)
    filter_plane<kLineVectors, true>(task, channel, weights, bias, out, next);
  for (; channel + kLanes <= task.channels; channel += kLanes)
    filter_plane<1, true>(task, channel, weights, bias, out, next);
  if (channel < task.channels) filter_plane<1, false>(task, channel, weights, bias, out, next);
}

void correlate_depthwise(const Depthwise& task, const float* gradient, float* out) {
  copy_inputs(task);
  if (has_runs_of(task, 3)) return correlate_runs<3, 3, 1>(task, gradient, out);
  if (has_runs_of(task, 5)) return correlate_runs<5, 3, 2, 1>(task, gradient, out);
  if (has_runs_of(task, 7)) return correlate_runs<7, 2, 1>(task, gradient, out);
  correlate_runs<1, 8, 3, 1>(task, gradient, out);
}

}  // namespace baton::cpu::BATON_ISA
