// Depthwise convolution. The copy of the inputs is [vector of channels, place], so that all which one
// vector's windows read is aligned and stays in the first cache.
#include "baton/engine/backends/cpu/wide/vector.h"

namespace baton::cpu::BATON_ISA {
namespace {

/// An odd number of places keeps the vectors of one position from sharing a cache set.
int64_t plane_floats(const Depthwise& task) { return (task.places | 1) * kLanes; }

[[gnu::flatten]] void copy_inputs(const Depthwise& task) {
  constexpr int64_t kAheadFloats = 1024;
  const int64_t plane = plane_floats(task);
  const int64_t channels = task.channels;
  const bool rounds = task.rounds_to_bf16;
  for (int64_t place = 0; place < task.places; ++place) {
    float* to = task.scratch + (place * kLanes);
    if (task.sources[place] < 0) {
      for (int64_t at = 0; at < channels; at += kLanes, to += plane) store(to, Vector{});
      continue;
    }
    const float* from = task.data + (task.sources[place] * channels);
    for (int64_t at = 0; at < channels; at += kLanes, to += plane) {
      __builtin_prefetch(from + at + kAheadFloats, 0, 2);
      const Vector values = at + kLanes <= channels ? load(from + at) : Part(channels - at).load(from + at);
      store(to, rounds ? round_to_bf16(values) : values);
    }
  }
}

/// What the next band will copy: as much again, after this band's last input.
Region next_inputs(const Depthwise& task) {
  int64_t first = 0;
  int64_t last = task.places - 1;
  while (first < last && task.sources[first] < 0) ++first;
  while (first < last && task.sources[last] < 0) --last;
  const int64_t count = task.sources[last] + 1 - task.sources[first];
  return {task.data + ((task.sources[last] + 1) * task.channels), 1, count * task.channels};
}

/// A vector of channels: its plane of the copy, and where it lies among all channels.
struct Plane {
  Plane(const Depthwise& task, int64_t first)
      : values(task.scratch + (first / kLanes * plane_floats(task))),
        channel(first),
        part(task.channels - first) {}

  const float* window(const Depthwise& task, int64_t row) const {
    return values + (int64_t{task.starts[row]} * kLanes);
  }

  const float* values;
  int64_t channel;
  Part part;
};

template <int Rows>
[[gnu::always_inline]] inline void filter_rows(const Depthwise& task, const Plane& plane, Part part,
                                               int64_t first, const float* weights, Vector bias, float* out) {
  std::array<const float*, Rows> windows;
  std::array<Vector, Rows> sums{};
  const int64_t channels = task.channels;
  BATON_UNROLL
  for (int row = 0; row < Rows; ++row) windows[row] = plane.window(task, first + row);
  weights += plane.channel;
  for (int64_t tap = 0; tap < task.taps; ++tap, weights += channels) {
    const Vector weight = part.load(weights);
    const int64_t distance = task.tap_distances[tap] * kLanes;
    BATON_UNROLL
    for (int row = 0; row < Rows; ++row)
      sums[row] = multiply_add(load(windows[row] + distance), weight, sums[row]);
  }
  out += plane.channel;
  BATON_UNROLL
  for (int row = 0; row < Rows; ++row)
    part.store(out + (task.targets[first + row] * channels), sums[row] + bias);
}

// The taps share each load of the gradient. A plain one is a whole vector, and is not rounded.
template <int Taps, bool IsPlain>
[[gnu::noinline, gnu::flatten]] void correlate_taps(const Depthwise& task, const Plane plane, int64_t first,
                                                    const float* gradient, float* out, Lookahead& ahead) {
  Lookahead next_copy = ahead;
  std::array<int64_t, Taps> distances;
  std::array<Vector, Taps> sums{};
  BATON_UNROLL
  for (int tap = 0; tap < Taps; ++tap) distances[tap] = task.tap_distances[first + tap] * kLanes;
  const int64_t channels = task.channels;
  const bool rounds = !IsPlain && task.rounds_to_bf16;
  const Part part = IsPlain ? Part(kLanes) : plane.part;
  gradient += plane.channel;
  for (int64_t row = 0; row < task.rows; ++row, gradient += channels) {
    Vector factor = part.load(gradient);
    if (rounds) factor = round_to_bf16(factor);
    __builtin_prefetch(gradient + (task.rows * channels), 0, 2);  // of the next band
    next_copy.fetch();
    const float* window = plane.window(task, row);
    BATON_UNROLL
    for (int tap = 0; tap < Taps; ++tap)
      sums[tap] = multiply_add(load(window + distances[tap]), factor, sums[tap]);
  }
  ahead = next_copy;
  out += (first * channels) + plane.channel;
  BATON_UNROLL
  for (int tap = 0; tap < Taps; ++tap, out += channels) part.store(out, part.load(out) + sums[tap]);
}

template <bool IsPlain>
void correlate_plane(const Depthwise& task, const Plane& plane, const float* gradient, float* out,
                     Lookahead& next_copy) {
  int64_t tap = 0;
  // 9, 25 and 49 taps go in nines and eights.
  for (int64_t nines = task.taps % 8; nines > 0 && tap + 9 <= task.taps; --nines, tap += 9)
    correlate_taps<9, IsPlain>(task, plane, tap, gradient, out, next_copy);
  for (; tap + 8 <= task.taps; tap += 8)
    correlate_taps<8, IsPlain>(task, plane, tap, gradient, out, next_copy);
  for (; tap + 3 <= task.taps; tap += 3)
    correlate_taps<3, IsPlain>(task, plane, tap, gradient, out, next_copy);
  for (; tap < task.taps; ++tap) correlate_taps<1, IsPlain>(task, plane, tap, gradient, out, next_copy);
}

}  // namespace

[[gnu::flatten]] void filter_depthwise(const Depthwise& task, const float* weights, const float* bias,
                                       float* out) {
  constexpr int kRows = 8;
  copy_inputs(task);
  // A plane writes a piece of every row, which no processor foresees.
  const int64_t turns = greater(1, task.rows / kRows * (task.channels / kLanes));
  Lookahead next_band({out + (task.rows * task.channels), 1, task.rows * task.channels}, turns);
  Lookahead next_copy(next_inputs(task), turns);
  const auto filter_plane = [&](const Plane& plane, Part part) {
    const Vector shift = bias == nullptr ? Vector{} : part.load(bias + plane.channel);
    // A copy that no store can alias, with the taps of one phase at a time.
    Depthwise own = task;
    int64_t row = 0;
    for (int64_t phase = 0; phase < task.phase_count; ++phase) {
      const int64_t end = row + task.phases[phase].rows;
      own.taps = task.phases[phase].taps;
      own.tap_distances = task.tap_distances + task.phases[phase].first_tap;
      const float* own_weights = weights + (task.phases[phase].first_tap * own.channels);
      for (; row + kRows <= end; row += kRows) {
        next_band.fetch();
        next_copy.fetch();
        filter_rows<kRows>(own, plane, part, row, own_weights, shift, out);
      }
      for (; row + 4 <= end; row += 4) filter_rows<4>(own, plane, part, row, own_weights, shift, out);
      for (; row < end; ++row) filter_rows<1>(own, plane, part, row, own_weights, shift, out);
    }
  };
  int64_t channel = 0;
  for (; channel + kLanes <= task.channels; channel += kLanes) filter_plane({task, channel}, Part(kLanes));
  if (channel < task.channels) filter_plane({task, channel}, Part(task.channels - channel));
}

void correlate_depthwise(const Depthwise& task, const float* gradient, float* out) {
  copy_inputs(task);
  Lookahead next_copy(next_inputs(task),
                      task.rows * round_up(task.channels, kLanes) / kLanes * greater(1, task.taps / 8));
  for (int64_t channel = 0; channel < task.channels; channel += kLanes) {
    const Plane plane(task, channel);
    if (plane.part.is_whole() && !task.rounds_to_bf16) {
      correlate_plane<true>(task, plane, gradient, out, next_copy);
    } else {
      correlate_plane<false>(task, plane, gradient, out, next_copy);
    }
  }
}

}  // namespace baton::cpu::BATON_ISA
