// The dense link codecs, so that only the packed bytes cross the bus. packing.cpp has the layout.
#include "baton/engine/backends/gpu/plain/kernels.h"
#include "baton/engine/formats/narrow_floats.h"

namespace baton::gpu::BATON_TARGET {

void pack_values(Queue& queue, Packing::Kind kind, int64_t count, const std::byte* floats,
                 std::byte* packed) {
  const float* values = at(floats);
  auto* body = at<std::byte>(packed);
  if (kind != Packing::Kind::int8) {
    auto* narrow = reinterpret_cast<std::uint16_t*>(body);
    const bool is_half = kind == Packing::Kind::fp16;
    return for_each(queue, count, [=] BATON_DEVICE(int64_t i) {
      narrow[i] = is_half ? to_fp16(values[i]) : to_bf16(values[i]);
    });
  }
  auto* scales = reinterpret_cast<float*>(body);
  auto* bytes = reinterpret_cast<std::int8_t*>(scales + ceil_div(count, kInt8Block));
  for_each(queue, ceil_div(count, kInt8Block), [=] BATON_DEVICE(int64_t block) {
    const int64_t first = block * kInt8Block;
    scales[block] =
        quantize(values + first, count - first < kInt8Block ? count - first : +kInt8Block, bytes + first);
  });
}

void unpack_values(Queue& queue, Packing::Kind kind, int64_t count, const std::byte* packed,
                   std::byte* floats) {
  const auto* body = at<std::byte>(packed);
  float* values = at(floats);
  if (kind != Packing::Kind::int8) {
    const auto* narrow = reinterpret_cast<const std::uint16_t*>(body);
    const bool is_half = kind == Packing::Kind::fp16;
    return for_each(queue, count, [=] BATON_DEVICE(int64_t i) {
      values[i] = is_half ? from_fp16(narrow[i]) : from_bf16(narrow[i]);
    });
  }
  const auto* scales = reinterpret_cast<const float*>(body);
  const auto* bytes = reinterpret_cast<const std::int8_t*>(scales + ceil_div(count, kInt8Block));
  for_each(queue, count, [=] BATON_DEVICE(int64_t i) {
    values[i] = static_cast<float>(bytes[i]) * scales[i / kInt8Block];
  });
}

}  // namespace baton::gpu::BATON_TARGET
