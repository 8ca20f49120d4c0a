// What the GPU back end needs of a GPU. engine/backends/cuda has the real one. The simulated one runs the
// same kernels on the host, so all but the calls to NVIDIA's libraries can be tested without a GPU.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include "baton/engine/base/memory.h"
#include "baton/engine/runtime/convolution_shape.h"

namespace baton::gpu {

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

  int64_t stride_a() const { return m * k; }
  int64_t stride_b() const { return k * n; }
  int64_t stride_c() const { return m * n; }
};

/// Read by columns, a row-major product is the transposed one. So BLAS's A is its second operand, and B its
/// first.
inline BlasCall blas_call(const Product& product) {
  const auto [batch, rows, columns, depth, transpose_first, transpose_second] = product;
  return {transpose_second,
          transpose_first,
          columns,
          rows,
          depth,
          transpose_second ? depth : columns,
          transpose_first ? rows : depth,
          columns,
          batch};
}

/// A convolution in two dimensions with equal padding on both sides. All three tensors have channels last.
struct LibraryConvolution {
  using Direction = ConvolutionShape::Direction;

  Direction direction;
  int samples;
  int channels;
  int filters;
  int groups;
  /// Down and across.
  std::array<int, 2> input, output, kernel, strides, dilations, pads;
};

struct ConvolutionPlan {
  size_t workspace_bytes = 0;
  /// Writes the tensor that its direction names: y, x or the weights.
  std::function<void(std::byte* x, std::byte* weights, std::byte* y, std::byte* workspace)> run;
};

/// Kernels cannot throw, so they leave this.
struct Fault {
  enum class Kind : int64_t { none, index, label };

  Kind kind;
  int64_t value;
  int64_t limit;
};

/// Throws the fault, if there is one, and clears it.
void raise(Fault& fault);

/// Work is done in the order in which it is given. A failure of the device itself is Code::lost.
class Device : public Memory, public std::enable_shared_from_this<Device> {
 public:
  virtual std::string name() const = 0;
  /// Kernels write it, and the host reads it after waiting.
  virtual Fault* fault() = 0;
  virtual void wait() = 0;

  virtual void multiply(const BlasCall& call, const std::byte* a, const std::byte* b, std::byte* c) = 0;
  /// Nothing if the library has no deterministic way for it.
  virtual std::optional<ConvolutionPlan> plan(const LibraryConvolution& convolution) = 0;
  /// Records the work that `give` gives, and does none of it. The result does it, as often as it is called.
  virtual std::function<void()> record(const std::function<void()>& give) = 0;
};

/// The kernels, compiled for the host and for CUDA. `name` is the back end's.
namespace host {
std::unique_ptr<Backend> make_backend(std::string name, std::shared_ptr<Device> device);
}
namespace cuda {
std::unique_ptr<Backend> make_backend(std::string name, std::shared_ptr<Device> device);
}

}  // namespace baton::gpu
