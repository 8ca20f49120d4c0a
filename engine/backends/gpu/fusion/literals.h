// Types and values, as the text of a generated kernel has them.
#pragma once

#include <bit>
#include "baton/engine/base/tensor.h"

namespace baton::gpu {

/// Of an element. A quantised tensor is bytes.
inline std::string_view type_name(DType dtype) {
  switch (dtype) {
    case DType::f32:
      return "float";
    case DType::i64:
      return "std::int64_t";
    case DType::bf16:
    case DType::f16:
      return "std::uint16_t";
    case DType::u8:
    case DType::boolean:
    case DType::q8:
    case DType::q4:
      break;
  }
  return "std::uint8_t";
}

/// By its bits, which also serves for infinities.
inline std::string literal(float value) {
  return fmt::format("std::bit_cast<float>({:#x}U)", std::bit_cast<std::uint32_t>(value));
}

inline std::string literal(const Tensor& scalar) {
  if (scalar.dtype() == DType::f32) return literal(scalar.values<float>()[0]);
  if (scalar.dtype() == DType::i64) return fmt::format("std::int64_t({}ULL)", scalar.values<uint64_t>()[0]);
  return fmt::format("std::uint8_t({})", scalar.values<uint8_t>()[0]);
}

}  // namespace baton::gpu
