// Layer and RMS normalisation, and rotary positions. Each reads a row once from memory.
#include <cmath>

#include "baton/engine/backends/cpu/kernels.h"
#include "baton/engine/backends/cpu/tiling.h"
#include "baton/engine/backends/cpu/walk.h"

namespace baton::cpu {
namespace {

/// Each sum over a row waits for the one before. So several rows take each step together, and overlap.
constexpr int64_t kRowsTogether = 8;
using OfRows = std::array<float, kRowsTogether>;

/// A row's mean is 0 if it is not centred, and its inverse deviation is from that.
struct Moments {
  OfRows means, inverses;
};

struct RowNorm {
  explicit RowNorm(const KernelRequest& request)
      : rows(request.inputs[0].shape[0]),
        width(request.inputs[0].shape[1]),
        epsilon(request.attributes.real("epsilon")),
        centres(request.attributes.flag("centres")) {}

  template <typename Term>
  float mean_of(Term term) const {
    return sum_lanes(width, term) / static_cast<float>(width);
  }

  /// Of up to kRowsTogether rows.
  Moments moments(const float* x, int64_t count) const {
    Moments all{};
    for (int64_t row = 0; centres && row < count; ++row)
      all.means[row] = mean_of([own = x + (row * width)](int64_t i) { return own[i]; });
    for (int64_t row = 0; row < count; ++row) {
      all.inverses[row] = mean_of([own = x + (row * width), mean = all.means[row]](int64_t i) {
        return (own[i] - mean) * (own[i] - mean);
      });
    }
    for (float& value : all.inverses) value = 1 / std::sqrt(value + epsilon);
    return all;
  }

  /// So many stay in the first cache.
  int64_t rows_at_once() const {
    return std::clamp<int64_t>(2048 / std::max<int64_t>(1, width), 1, kRowsTogether);
  }

  int64_t rows;
  int64_t width;
  float epsilon;
  bool centres;
};

void normalize_rows(const RowNorm& norm, int64_t rows, const float* x, const float* scale, const float* bias,
                    float* out) {
  const Moments moments = norm.moments(x, rows);
  for (int64_t row = 0; row < rows; ++row, x += norm.width, out += norm.width) {
    const auto scaled = [=, mean = moments.means[row], inverse = moments.inverses[row]](int64_t i) {
      return (x[i] - mean) * inverse * scale[i];
    };
    if (bias == nullptr) {
      generate_streaming(out, norm.width, scaled, x);
    } else {
      generate_streaming(
          out, norm.width, [=](int64_t i) { return scaled(i) + bias[i]; }, x);
    }
  }
}

Kernel layer_norm(const KernelRequest& request, Machine machine) {
  const RowNorm norm(request);
  const auto range = [=](const KernelCall& call, int64_t begin, int64_t end) {
    vectorized([=, x = call.in(0), scale = call.in(1), bias = call.inputs.size() == 3 ? call.in(2) : nullptr,
                out = call.out()] {
      for (int64_t row = begin; row < end; row += norm.rows_at_once()) {
        normalize_rows(norm, std::min(norm.rows_at_once(), end - row), x + (row * norm.width), scale, bias,
                       out + (row * norm.width));
      }
    });
  };
  return {
      .run = run_in_ranges(*machine.pool, norm.rows, norm.width, range), .in_place = true, .announces = true};
}

/// Also adds the rows' share to the gradients of the scale and the bias.
void differentiate_rows(const RowNorm& norm, int64_t rows, const float* g, const float* x, const float* scale,
                        float* of_x, float* of_scale, float* of_bias) {
  const Moments moments = norm.moments(x, rows);
  const auto normalized_in = [&](int64_t row) {
    return [own = x + (row * norm.width), mean = moments.means[row],
            inverse = moments.inverses[row]](int64_t i) { return (own[i] - mean) * inverse; };
  };
  OfRows shifts{};
  OfRows slopes{};
  for (int64_t row = 0; row < rows; ++row) {
    const float* given = g + (row * norm.width);
    if (norm.centres) shifts[row] = norm.mean_of([=](int64_t i) { return given[i] * scale[i]; });
    slopes[row] = norm.mean_of([=, y = normalized_in(row)](int64_t i) { return given[i] * scale[i] * y(i); });
  }
  for (int64_t row = 0; row < rows; ++row, g += norm.width, of_x += norm.width) {
    const auto body = [=, normalized = normalized_in(row), shift = shifts[row], slope = slopes[row],
                       factor = moments.inverses[row]](int64_t i) {
      const float y = normalized(i);
      const float given = g[i];
      of_scale[i] += given * y;
      of_bias[i] += given;
      of_x[i] = ((given * scale[i]) - shift - (y * slope)) * factor;
    };
    for_streaming(true, norm.width, body, of_x, g, x + (row * norm.width));
  }
}

Kernel layer_norm_gradient(const KernelRequest& request, Machine machine) {
  const RowNorm norm(request);
  const int64_t width = norm.width;
  const int64_t stride = padded_floats(width);
  const int64_t each = items_per_tile(width);
  const int64_t parts = count_parts(norm.rows, each);
  const OrderedSum sum(*machine.pool, parts, 2 * stride);
  const auto run = [=](const KernelCall& call) {
    float* totals = call.scratch_floats();
    sum.run(totals, totals + (2 * stride), [&](int64_t part, int /*thread*/, float* sums) {
      std::fill_n(sums, 2 * stride, 0.0F);
      const int64_t last = norm.rows * (part + 1) / parts;
      for (int64_t first = norm.rows * part / parts; first < last; first += each) {
        const int64_t end = std::min(last, first + each) * width;
        vectorized([=, g = call.in(0), x = call.in(1), scale = call.in(2), out = call.out()] {
          for (int64_t at = first * width; at < end; at += norm.rows_at_once() * width) {
            differentiate_rows(norm, std::min(norm.rows_at_once(), (end - at) / width), g + at, x + at, scale,
                               out + at, sums, sums + stride);
          }
        });
        call.finished(first * width, end);
      }
    });
    std::copy_n(totals, width, call.out(1));
    std::copy_n(totals + stride, width, call.out(2));
  };
  return {.run = run,
          .scratch_bytes = float_bytes((2 * stride) + sum.scratch_floats()),
          .in_place = true,
          .announces = true};
}

Kernel rotary(const KernelRequest& request, Machine machine) {
  Shape rows = request.inputs[0].shape;
  const int64_t half = rows.back() / 2;
  std::array<Ints, 2> strides = {broadcast_strides(request.inputs[1].shape, rows),
                                 broadcast_strides(request.inputs[2].shape, rows)};
  rows.pop_back();
  const Walk<2> walk(rows, strides);
  const auto range = [=, is_backward = request.attributes.flag("backward")](const KernelCall& call,
                                                                            int64_t begin, int64_t end) {
    vectorized([&] {
      walk.runs(begin, end, [&](int64_t first, int64_t count, auto offsets) {
        for (int64_t row = 0; row < count; ++row) {
          const float* x = call.in(0) + ((first + row) * 2 * half);
          const float* cosines = call.in(1) + offsets[0] + (row * walk.inner_steps()[0]);
          const float* sines = call.in(2) + offsets[1] + (row * walk.inner_steps()[1]);
          const float* to_first = sines + (is_backward ? half : 0);
          const float* to_second = sines + (is_backward ? 0 : half);
          const float sign = is_backward ? -1 : 1;
          float* out = call.out() + ((first + row) * 2 * half);
          BATON_SIMD
          for (int64_t i = 0; i < half; ++i) {
            const float a = (x[i] * cosines[i]) - (sign * x[half + i] * to_first[i]);
            const float b = (x[half + i] * cosines[half + i]) + (sign * x[i] * to_second[i]);
            out[i] = a;
            out[half + i] = b;
          }
        }
      });
    });
  };
  return {.run = run_in_ranges(*machine.pool, walk.elements(), 2 * half, range),
          .in_place = true,
          .announces = true};
}

}  // namespace

KernelTable fused_kernels() {
  return {{"LayerNorm", layer_norm}, {"LayerNormGrad", layer_norm_gradient}, {"Rotary", rotary}};
}

}  // namespace baton::cpu
