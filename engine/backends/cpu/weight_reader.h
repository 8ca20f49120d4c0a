// How a kernel reads the input that it streams (Kernel::streamed_input), whatever its type and its place.
#pragma once

#include "baton/engine/backends/cpu/kernels.h"

namespace baton::cpu {

class WeightReader {
 public:
  WeightReader(const KernelCall& call, size_t input)
      : stored_(call.streamed.tensor), first_(call.streamed.first), floats_(call.inputs[input]) {}

  /// The `room` that so many values need, if they have to be read from a file.
  static size_t room_bytes(int64_t count) { return aligned(float_bytes(count + (2 * kIntegerBlock))); }

  DType dtype() const { return stored_ == nullptr ? DType::f32 : stored_->dtype(); }
  bool is_in_memory() const { return stored_ == nullptr || stored_->memory() == nullptr; }
  /// How many values fit into `room_bytes(count)` in their stored type.
  int64_t capacity(int64_t count) const {
    const DTypeInfo& info = info_of(dtype());
    return static_cast<int64_t>(float_bytes(count) / info.block_bytes) * info.block_elements;
  }

  StoredRun run(int64_t first, int64_t count, std::byte* room) const {
    if (stored_ == nullptr) return {StoredRun::Type::f32, floats_, first};
    first += first_;
    if (is_in_memory()) return {type(), stored_->data(), first};
    const DTypeInfo& info = info_of(dtype());
    const int64_t first_block = first / info.block_elements;
    const int64_t blocks = ceil_div(first + count, info.block_elements) - first_block;
    stored_->read(first_block * info.block_bytes, {room, blocks * info.block_bytes});
    return {type(), room, first % info.block_elements};
  }

 private:
  StoredRun::Type type() const {
    switch (dtype()) {
      case DType::bf16:
        return StoredRun::Type::bf16;
      case DType::f16:
        return StoredRun::Type::f16;
      case DType::q8:
        return StoredRun::Type::q8;
      case DType::q4:
        return StoredRun::Type::q4;
      case DType::f32:
      case DType::i64:
      case DType::u8:
      case DType::boolean:
        break;
    }
    BATON_CHECK(dtype() == DType::f32);
    return StoredRun::Type::f32;
  }

  const Tensor* stored_;
  int64_t first_;
  const std::byte* floats_;
};

inline StoredRun advanced(StoredRun run, int64_t count) {
  run.first += count;
  return run;
}

/// Widens any number of values, through a small buffer of its own.
inline void read_widened(const NarrowRoutines& routines, const WeightReader& reader, int64_t first,
                         int64_t count, float* out) {
  constexpr int64_t kRun = 1 << 13;
  std::array<std::byte, float_bytes(kRun + (2 * kIntegerBlock))> room;
  for (int64_t done = 0; done < count; done += kRun) {
    const int64_t size = std::min(kRun, count - done);
    routines.widen(reader.run(first + done, size, room.data()), size, out + done);
  }
}

}  // namespace baton::cpu
