#include "baton/engine/backends/gpu/simulator/libraries.h"

#include "baton/engine/formats/narrow_floats.h"

namespace baton::gpu {
namespace {

std::vector<float> read_values(const std::byte* from, DType dtype, int64_t count) {
  if (dtype == DType::f32)
    return {reinterpret_cast<const float*>(from), reinterpret_cast<const float*>(from) + count};
  std::vector<float> values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = from_bf16(reinterpret_cast<const std::uint16_t*>(from)[i]);
  return values;
}

void write_value(std::byte* to, DType dtype, int64_t index, double value) {
  if (dtype == DType::f32) {
    reinterpret_cast<float*>(to)[index] = static_cast<float>(value);
  } else {
    reinterpret_cast<std::uint16_t*>(to)[index] = to_bf16(static_cast<float>(value));
  }
}

/// So many lines of `length` floats, side by side. In `matrix` they lie `stride` apart, or if they
/// `are_across` it, their floats do.
std::vector<float> by_lines(const float* matrix, int64_t lines, int64_t length, int64_t stride,
                            bool are_across) {
  std::vector<float> values(lines * length);
  for (int64_t line = 0; line < lines; ++line) {
    for (int64_t i = 0; i < length; ++i)
      values[(line * length) + i] = matrix[are_across ? line + (i * stride) : i + (line * stride)];
  }
  return values;
}

/// In any order, since the tests spend much of their time here.
double dot(const float* a, const float* b, int64_t count) {
  double sum = 0;
#pragma omp simd reduction(+ : sum)
  for (int64_t i = 0; i < count; ++i) sum += double{a[i]} * b[i];
  return sum;
}

/// The place in x, without the channels, that a tap reads for a place in y. -1 for the padding.
int64_t place_read(const LibraryConvolution& c, int64_t place, int64_t tap) {
  int64_t found = 0;
  int64_t stride = 1;
  for (size_t axis = c.input.size(); axis-- > 0;) {
    const int64_t position = (place % c.output[axis] * c.strides[axis]) +
                             (tap % c.kernel[axis] * c.dilations[axis]) - c.pads_begin[axis];
    if (position < 0 || position >= c.input[axis]) return -1;
    found += position * stride;
    stride *= c.input[axis];
    place /= c.output[axis];
    tap /= c.kernel[axis];
  }
  return found + (place * stride);
}

/// Calls `visit(x, weight, y)` for each run of products over a group's channels, with the indices of the
/// first.
template <typename Visit>
void for_products(const LibraryConvolution& c, const Visit& visit) {
  const int64_t depth = c.channels / c.groups;
  const int64_t taps = element_count(c.kernel);
  for (int64_t place = 0; place < c.samples * element_count(c.output); ++place) {
    for (int64_t tap = 0; tap < taps; ++tap) {
      const int64_t pixel = place_read(c, place, tap);
      for (int64_t filter = 0; pixel >= 0 && filter < c.filters; ++filter) {
        const int64_t first = (pixel * c.channels) + (filter / (c.filters / c.groups) * depth);
        visit(first, ((filter * taps) + tap) * depth, (place * c.filters) + filter);
      }
    }
  }
}

}  // namespace

void multiply_as_blas(const BlasCall& call, const std::array<std::byte*, 4>& tensors, double factor) {
  const std::vector<float> a = read_values(tensors[0], call.factors, call.batch * call.stride_a());
  const std::vector<float> b = read_values(tensors[1], call.factors, call.batch * call.stride_b());
  const std::vector<float> bias =
      call.epilogue == Epilogue::none ? std::vector<float>() : read_values(tensors[3], call.result, call.m);
  for (int64_t item = 0; item < call.batch; ++item) {
    const std::vector<float> rows =
        by_lines(a.data() + (item * call.stride_a()), call.m, call.k, call.lda, !call.transpose_a);
    const std::vector<float> columns =
        by_lines(b.data() + (item * call.stride_b()), call.n, call.k, call.ldb, call.transpose_b);
    for (int64_t at = 0; at < call.m * call.n; ++at) {
      const int64_t row = at % call.m;
      const int64_t column = at / call.m;
      double sum = dot(rows.data() + (row * call.k), columns.data() + (column * call.k), call.k);
      if (!bias.empty()) sum += bias[row];
      if (call.epilogue == Epilogue::bias_and_relu && sum < 0) sum = 0;
      write_value(tensors[2], call.result, (item * call.stride_c()) + row + (column * call.ldc),
                  sum * factor);
    }
  }
}

void convolve_as_cudnn(const LibraryConvolution& convolution, const std::array<std::byte*, 4>& tensors,
                       double factor) {
  using Direction = LibraryConvolution::Direction;
  const std::array<Shape, 3> shapes = convolution.shapes();
  const size_t written = convolution.direction == Direction::forward
                             ? 2
                             : (convolution.direction == Direction::to_input ? 0 : 1);
  std::array<std::vector<float>, 3> values;
  for (size_t index = 0; index < 3; ++index) {
    if (index != written)
      values[index] = read_values(tensors[index], convolution.dtype, element_count(shapes[index]));
  }
  std::vector<double> sums(element_count(shapes[written]));
  const int64_t depth = convolution.channels / convolution.groups;
  for_products(convolution, [&](int64_t x, int64_t weight, int64_t y) {
    if (convolution.direction == Direction::forward) {
      sums[y] += dot(&values[0][x], &values[1][weight], depth);
      return;
    }
    const bool is_to_input = convolution.direction == Direction::to_input;
    double* own = &sums[is_to_input ? x : weight];
    const float* other = is_to_input ? &values[1][weight] : &values[0][x];
    const double gradient = values[2][y];
    for (int64_t channel = 0; channel < depth; ++channel) own[channel] += gradient * other[channel];
  });
  for (int64_t index = 0; index < std::ssize(sums); ++index)
    write_value(tensors[written], convolution.dtype, index, sums[index] * factor);
}

}  // namespace baton::gpu
