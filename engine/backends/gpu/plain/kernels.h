// The families of plain kernels, and what they share. Every sum has a fixed order.
#pragma once

#include "baton/engine/backends/gpu/plain/launch.h"
#include "baton/engine/backends/gpu/plain/plain.h"
#include "baton/engine/runtime/geometry.h"

namespace baton::gpu::BATON_TARGET {

using Request = const KernelRequest&;
using Call = const KernelCall&;

KernelTable elementwise_kernels();
KernelTable layout_kernels();
KernelTable reduce_kernels();
KernelTable normalization_kernels();
KernelTable product_kernels();
KernelTable pool_kernels();

// As in PlainKernels.
Work copy_together(Device& device, std::span<const Transfer> transfers);
void pack_values(Queue& queue, Packing::Kind kind, int64_t count, const std::byte* floats, std::byte* packed);
void unpack_values(Queue& queue, Packing::Kind kind, int64_t count, const std::byte* packed,
                   std::byte* floats);
StepBuffers reached(StepBuffers buffers);
void take_norms(Queue& queue, TensorList list, NormBuffers buffers);
void take_steps(Queue& queue, TensorList list, const std::byte* steps, const std::byte* scales);

inline const Clock* clock_of(Machine machine) { return at<Clock>(machine.clock); }
inline Fault* fault_of(Machine machine) { return at<Fault>(machine.queue->fault()); }

template <typename T = float>
const T* in(Call call, size_t index) {
  return at<T>(call.inputs[index]);
}
template <typename T = float>
T* out(Call call, size_t index = 0) {
  return at<T>(call.outputs[index]);
}

/// A quotient and a remainder. A GPU divides 32 bits much faster than 64.
struct Parts {
  BATON_DEVICE Parts(int64_t number, int64_t divisor)
      : whole(((number | divisor) >> 32) == 0
                  ? static_cast<std::uint32_t>(number) / static_cast<std::uint32_t>(divisor)
                  : number / divisor),
        rest(number - (whole * divisor)) {}

  int64_t whole;
  int64_t rest;
};

/// Takes an index in row-major order to a strided place.
class Places {
 public:
  /// Axes that follow each other without a jump are merged.
  Places(const Shape& shape, const Strided& view) : offset_(view.offset) {
    for (size_t axis = shape.size(); axis-- > 0;) {
      if (shape[axis] == 1) continue;
      if (rank_ > 0 && view.strides[axis] == strides_[rank_ - 1] * sizes_[rank_ - 1]) {
        sizes_[rank_ - 1] *= shape[axis];
      } else {
        sizes_[rank_] = shape[axis];
        strides_[rank_++] = view.strides[axis];
      }
    }
  }

  BATON_DEVICE int64_t operator()(int64_t index) const {
    int64_t place = offset_;
    for (int axis = 0; axis + 1 < rank_; ++axis) {
      const Parts parts(index, sizes_[axis]);
      place += parts.rest * strides_[axis];
      index = parts.whole;
    }
    return rank_ == 0 ? place : place + (index * strides_[rank_ - 1]);
  }

 private:
  int rank_ = 0;
  int64_t offset_;
  std::array<int64_t, kMaxRank> sizes_{};
  std::array<int64_t, kMaxRank> strides_{};
};

}  // namespace baton::gpu::BATON_TARGET
