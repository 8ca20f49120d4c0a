// The work that the GPU back end asks of NVIDIA's libraries, and what they answer.
#pragma once

#include <functional>
#include "baton/engine/runtime/convolution_shape.h"

namespace baton::gpu {

/// What a product does to its sums before it stores them.
enum class Epilogue : uint8_t { none, bias, bias_and_relu };

/// The arguments of a strided, batched, column-major product, as BLAS has them: C = op(A) op(B).
struct BlasCall {
  bool transpose_a = false;
  bool transpose_b = false;
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  int64_t lda = 0;
  int64_t ldb = 0;
  int64_t ldc = 0;
  int64_t batch = 1;
  /// Each is float32 or bf16. The sums are float32 either way, and a bias has the result's type.
  DType factors = DType::f32;
  DType result = DType::f32;
  Epilogue epilogue = Epilogue::none;

  int64_t stride_a() const { return m * k; }
  int64_t stride_b() const { return k * n; }
  int64_t stride_c() const { return m * n; }
  auto operator<=>(const BlasCall&) const = default;
};

/// Read by columns, a row-major product is the transposed one. So BLAS's A is its second operand, and B its
/// first.
inline BlasCall blas_call(const Product& product) {
  return {.transpose_a = product.transpose_b,
          .transpose_b = product.transpose_a,
          .m = product.columns,
          .n = product.rows,
          .k = product.depth,
          .lda = product.transpose_b ? product.depth : product.columns,
          .ldb = product.transpose_a ? product.rows : product.depth,
          .ldc = product.columns,
          .batch = product.batch};
}

/// A convolution in two or three dimensions. All three tensors have channels last, the weights too.
struct LibraryConvolution {
  using Direction = ConvolutionShape::Direction;

  /// One in a single dimension gets a second of size 1.
  LibraryConvolution(const ConvolutionShape& shape, DType type);

  /// Of x, the weights and y: the first axis, the spatial axes, and then the channels.
  std::array<Shape, 3> shapes() const;
  auto operator<=>(const LibraryConvolution&) const = default;

  Direction direction;
  DType dtype;
  int64_t samples;
  int64_t channels;
  int64_t filters;
  int64_t groups;
  Ints input, output, kernel, strides, dilations, pads_begin, pads_end;
};

/// How a library will do one product or convolution. It follows from the shapes, so runs repeat.
struct LibraryPlan {
  /// The library and its choice, for profiles.
  std::string name;
  size_t workspace_bytes = 0;
  /// Starts the work. A product takes A, B, C and the bias. A convolution takes x, the weights and y, and
  /// writes the one that its direction names.
  std::function<void(const std::array<std::byte*, 4>& tensors, std::byte* workspace)> start;
};

}  // namespace baton::gpu
