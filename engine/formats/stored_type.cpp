#include "baton/engine/formats/stored_type.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "baton/engine/base/units.h"
#include "baton/engine/platform/system.h"

namespace baton {
namespace {

using Kind = StoredType::Kind;

float from_half(uint64_t bits) {
  const auto exponent = static_cast<int>((bits >> 10U) & 31U);
  const auto fraction = static_cast<std::uint32_t>(bits & 1023U);
  const float magnitude =
      exponent == 0
          ? static_cast<float>(fraction) * 0x1p-24F
          : std::bit_cast<float>(((exponent == 31 ? 255U : exponent + 112U) << 23U) | (fraction << 13U));
  return (bits & 0x8000U) != 0 ? -magnitude : magnitude;
}

float to_float(StoredType stored, uint64_t bits) {
  if (stored.kind == Kind::bfloat) return std::bit_cast<float>(static_cast<std::uint32_t>(bits << 16U));
  if (stored.bytes == 2) return from_half(bits);
  if (stored.bytes == 4) return std::bit_cast<float>(static_cast<std::uint32_t>(bits));
  return static_cast<float>(std::bit_cast<double>(bits));
}

void convert(StoredType stored, std::span<std::byte> raw, const Tensor& tensor, size_t first) {
  for (size_t i = 0; i < raw.size() / stored.bytes; ++i) {
    const auto element = raw.subspan(i * stored.bytes, stored.bytes);
    if (stored.big_endian) std::ranges::reverse(element);
    uint64_t bits = 0;
    std::memcpy(&bits, element.data(), element.size());
    if (tensor.dtype() == DType::f32) {
      reinterpret_cast<float*>(tensor.data())[first + i] = to_float(stored, bits);
    } else if (tensor.dtype() == DType::boolean) {
      tensor.data()[first + i] = std::byte{bits != 0};
    } else {
      const size_t spare = stored.kind == Kind::signed_integer ? 64 - (8 * stored.bytes) : 0;
      reinterpret_cast<int64_t*>(tensor.data())[first + i] = static_cast<int64_t>(bits << spare) >> spare;
    }
  }
}

}  // namespace

bool StoredType::valid() const {
  if (kind == Kind::boolean) return bytes == 1;
  if (kind == Kind::bfloat) return bytes == 2;
  return std::has_single_bit(bytes) && bytes <= 8 && (kind != Kind::real || bytes > 1);
}

DType StoredType::dtype() const {
  if (kind == Kind::real || kind == Kind::bfloat) return DType::f32;
  if (kind == Kind::boolean) return DType::boolean;
  return kind == Kind::unsigned_integer && bytes == 1 ? DType::u8 : DType::i64;
}

Tensor read_elements(StoredType stored, const Shape& shape, const ByteReader& read) {
  BATON_CHECK(stored.valid());
  const TensorType type{stored.dtype(), shape};
  if (type.bytes() > static_cast<size_t>(physical_memory_bytes())) {
    throw error(Code::limit, "a tensor of {} needs {}, more than this machine's memory", to_string(type),
                format_bytes(static_cast<double>(type.bytes())));
  }
  Tensor tensor(type);
  read_elements(stored, tensor, read);
  return tensor;
}

void read_elements(StoredType stored, const Tensor& tensor, const ByteReader& read) {
  const TensorType& type = tensor.type();
  if (stored.bytes == size_of(type.dtype) && (!stored.big_endian || stored.bytes == 1) &&
      stored.kind != Kind::boolean) {
    return read(tensor.bytes());
  }
  constexpr size_t kBlockElements = 1 << 14;
  const auto count = static_cast<size_t>(type.elements());
  std::vector<std::byte> buffer(std::min(count, kBlockElements) * stored.bytes);
  for (size_t done = 0; done < count; done += kBlockElements) {
    const auto raw = std::span(buffer).first(std::min(kBlockElements, count - done) * stored.bytes);
    read(raw);
    convert(stored, raw, tensor, done);
  }
}

}  // namespace baton
