// The families of GPU kernels, and what they share. None uses an atomic, so every sum has a fixed order.
#pragma once

#include <map>
#include "baton/engine/backends/gpu/launch.h"
#include "baton/engine/formats/packing.h"
#include "baton/engine/runtime/geometry.h"

namespace baton::gpu::BATON_TARGET {

/// The part of a Moment that changes between the replays of a recording. Kernels read it on the device.
struct Clock {
  int64_t step;
  int64_t first_sample;
  int64_t index_in_lane;
};

/// What a kernel computes with. It outlives the kernels.
struct Machine {
  Device* device;
  const Clock* clock;
  Fault* fault;
};

using Request = const KernelRequest&;
using Call = const KernelCall&;
using KernelTable = std::map<std::string_view, Kernel (*)(Request, Machine)>;

KernelTable elementwise_kernels();
KernelTable layout_kernels();
KernelTable reduce_kernels();
KernelTable normalization_kernels();
KernelTable product_kernels();
KernelTable pool_kernels();

/// For the dense kinds, between `count` floats and what follows a packed tensor's header.
void pack_values(Device& device, Packing::Kind kind, int64_t count, const float* values, std::byte* body);
void unpack_values(Device& device, Packing::Kind kind, int64_t count, const std::byte* body, float* values);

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

/// Whether the value is within [0, limit) once `shift` is added. If not, it leaves the fault.
BATON_DEVICE inline bool is_within(Fault* fault, Fault::Kind kind, int64_t value, int64_t shift,
                                   int64_t limit) {
  if (value + shift >= 0 && value + shift < limit) return true;
  *fault = {kind, value, limit};
  return false;
}

}  // namespace baton::gpu::BATON_TARGET
