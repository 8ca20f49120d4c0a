// Runs a chain (see chains.h) as one kernel: its first node, with the others and the early passes of later
// nodes on each piece of the result.
#pragma once

#include <vector>

#include "baton/engine/runtime/chains.h"

namespace baton {

/// A node's kernel, and the memory that it is about to work on.
struct PlacedKernel {
  KernelCall call(const Moment& moment) const;

  const Kernel* kernel = nullptr;
  /// The addresses of its inputs, and then of its outputs.
  std::vector<std::byte*> arguments;
  size_t input_count = 0;
  std::byte* scratch = nullptr;
};

/// It points to the PlacedKernels, which must stay where they are.
class FusedChain {
 public:
  FusedChain() = default;
  /// Nothing is fused with this kernel.
  explicit FusedChain(const PlacedKernel& alone);
  /// Lets each kernel take in what it can of those after it. `kernels` is by node.
  FusedChain(const Chain& chain, std::span<const PlacedKernel> kernels, const TensorReaders& readers);

  void add_early_pass(const PlacedKernel& reader) { early_passes_.push_back(&reader); }

  /// Takes the first node's call. The addresses of all the kernels must be set. Allocates nothing.
  void run(KernelCall call) const;

 private:
  /// A node, with those after it that its kernel has taken in.
  struct Link {
    KernelCall call(const Moment& moment) const;

    const PlacedKernel* first = nullptr;
    JoinedKernel kernel;
    std::vector<NodeArguments> joined;
  };

  void follow(const Moment& moment, int64_t begin, int64_t end) const;

  std::vector<Link> links_;
  std::vector<const PlacedKernel*> early_passes_;
};

}  // namespace baton
