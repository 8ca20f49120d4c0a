// A single-threaded matrix product over raw pointers: the one thing that the CPU back ends take from their
// libraries in common. This header is also compiled for each instruction set, so it holds no inline code.
#pragma once

#include <cstdint>

namespace baton::cpu {

/// A row-major matrix, or its transpose.
struct MatrixView {
  const float* data;
  std::int64_t stride;
  bool transposed;
};

/// out[rows, columns] = a[rows, depth] * b[depth, columns], plus the old `out` if `accumulate`. No size is 0.
struct Gemm {
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t depth;
  MatrixView a;
  MatrixView b;
  float* out;
  std::int64_t out_stride;
  bool accumulate;
};

using GemmFunction = void (*)(const Gemm&);

void eigen_gemm_baseline(const Gemm& gemm);
void eigen_gemm_avx2(const Gemm& gemm);
void eigen_gemm_avx512(const Gemm& gemm);

}  // namespace baton::cpu
