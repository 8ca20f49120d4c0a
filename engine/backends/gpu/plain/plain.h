// The plain kernels: one for each primitive and any shape, compiled with Baton. They are what the back end
// falls back on. This folder is compiled twice, by nvcc and for the host, and this header is the same for
// both.
#pragma once

#include "baton/engine/backends/gpu/queue.h"
#include "baton/engine/optim/steps.h"

namespace baton::gpu {

/// What a kernel computes with. It outlives the kernels. The addresses are the device's.
struct Machine {
  Queue* queue;
  std::byte* clock;
  /// As in Team::each_that().
  bool shares_searches = false;
};

using KernelTable = std::map<std::string_view, Kernel (*)(const KernelRequest&, Machine)>;

/// One tensor of the many that a kernel takes at once.
struct ListedTensor {
  StepBuffers buffers;
  int64_t count;
  /// A team takes each part.
  int64_t part_length;
  int first_part;
  int parts;
  /// Which step updates it. Without one, its `gradient` is copied to its `weights`.
  int step;
  int group;
};
inline constexpr int kNoStep = -1;
inline constexpr int64_t kUpdatePartLength = 1024;

/// The addresses are the device's.
struct TensorList {
  /// ListedTensors, and for each part the index of its tensor as an int.
  const std::byte* tensors;
  const std::byte* owners;
  int count;
  int parts;
};

/// The rule of any optimizer, as a kernel reads it.
struct AnyStep {
  enum class Kind : int { plain, momentum, adam };

  explicit AnyStep(const UpdateRule& rule);

  Kind kind = Kind::plain;
  MomentumStep momentum;
  AdamStep adam;
};

/// Where the kernel for norms works, and what it leaves.
struct NormBuffers {
  /// A float for each part.
  std::byte* partial_sums;
  /// An unsigned zero for each tensor, and one more. The kernel leaves them zero.
  std::byte* tickets;
  /// A double for each tensor.
  std::byte* squared_norms;
  /// For each group the float that clips its gradients, or NaN for all if any norm is not finite.
  std::byte* scales;
  int groups;
  double clip_norm;
};

struct PlainKernels {
  KernelTable table;
  CopyKernel copy;
  /// For the dense kinds, between `count` floats and what follows a packed tensor's header.
  void (*pack)(Queue& queue, Packing::Kind kind, int64_t count, const std::byte* values, std::byte* body);
  void (*unpack)(Queue& queue, Packing::Kind kind, int64_t count, const std::byte* body, std::byte* values);
  /// The same addresses, as a kernel must find them in a list.
  StepBuffers (*reached)(StepBuffers buffers);
  /// Of the gradients.
  void (*take_norms)(Queue& queue, TensorList list, NormBuffers buffers);
  /// `steps` are AnySteps. If there are `scales`, they replace those of the steps, and a NaN skips all.
  void (*take_steps)(Queue& queue, TensorList list, const std::byte* steps, const std::byte* scales);
};

namespace host {
PlainKernels plain_kernels();
}
namespace cuda {
PlainKernels plain_kernels();
}

}  // namespace baton::gpu
