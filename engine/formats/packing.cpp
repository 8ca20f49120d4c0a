#include "baton/engine/formats/packing.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include "baton/engine/base/setting.h"
#include "baton/engine/formats/narrow_floats.h"

namespace baton {
namespace {

using Kind = Packing::Kind;

const Names kNames = {"fp32", "fp16", "bf16", "int8", "top_k", "threshold", "int4"};
constexpr size_t kBlock = kInt8Block;

struct Entry {
  std::uint32_t index;
  float value;
};

size_t blocks_of(size_t count) { return (count + kBlock - 1) / kBlock; }
size_t kept_of(size_t count, double share) {
  return std::min(count, static_cast<size_t>(std::ceil(share * static_cast<double>(count))));
}

size_t dense_bytes(Kind kind, size_t count) {
  if (kind == Kind::int4) return ((count + 1) / 2) + (blocks_of(count) * sizeof(float));
  return kind == Kind::int8 ? count + (blocks_of(count) * sizeof(float)) : 2 * count;
}

Tensor blank(Kind kind, size_t bytes) {
  Tensor packed({DType::u8, {static_cast<int64_t>(kPackedHeaderBytes + bytes)}});
  const auto header = static_cast<std::uint32_t>(kind);
  std::memcpy(packed.data(), &header, kPackedHeaderBytes);
  return packed;
}

template <typename T>
T* body(const Tensor& packed, size_t offset = 0) {
  return reinterpret_cast<T*>(packed.data() + kPackedHeaderBytes + offset);
}

Error malformed(const Tensor& packed, const TensorType& type) {
  return error(Code::protocol, "{} bytes are no packed form of {}", packed.bytes().size(), to_string(type));
}

/// The level of zero in a block of int4 that has negative values.
constexpr int kMiddleLevel = 7;

// A block without negative values, as after a relu, has all 16 levels above zero. Any other has 7 on each
// side, and says so by a negative scale. Zero is exact in both.
float to_nibbles(std::span<const float> block, std::uint8_t* bytes) {
  std::uint32_t largest = 0;
  bool has_negative = false;
  for (const float value : block) {
    largest = std::max(largest, magnitude_bits(value));
    has_negative |= value < 0;
  }
  const float top = has_negative ? kMiddleLevel : 15;
  const float step = std::bit_cast<float>(largest) / top;
  std::fill_n(bytes, (block.size() + 1) / 2, 0);
  if (!std::isfinite(step)) return NAN;
  if (!std::isnormal(step)) return 0;
  const float offset = (has_negative ? kMiddleLevel : 0) + 0.5F;
  for (size_t i = 0; i < block.size(); ++i)
    bytes[i / 2] |=
        static_cast<std::uint8_t>(static_cast<unsigned>((block[i] / step) + offset) << (4 * (i % 2)));
  return has_negative ? -step : step;
}

void from_nibbles(const std::uint8_t* bytes, float scale, std::span<float> block) {
  const int zero = scale < 0 ? kMiddleLevel : 0;
  for (size_t i = 0; i < block.size(); ++i)
    block[i] = static_cast<float>(((bytes[i / 2] >> (4 * (i % 2))) & 15) - zero) * std::abs(scale);
}

/// Among equal magnitudes, the first ones are kept.
std::vector<Entry> select(std::span<const float> values, const Packing& packing) {
  std::uint32_t least = std::max(1U, magnitude_bits(static_cast<float>(packing.amount)));
  size_t ties = values.size();
  if (packing.kind == Kind::top_k) {
    std::vector<std::uint32_t> sizes(values.size());
    std::ranges::transform(values, sizes.begin(), magnitude_bits);
    const auto last = sizes.begin() + static_cast<int64_t>(kept_of(values.size(), packing.amount)) - 1;
    std::ranges::nth_element(sizes, last, std::greater{});
    least = *last;
    ties = least == 0 ? 0 : std::count(sizes.begin(), last + 1, least);
  }
  std::vector<Entry> entries;
  for (size_t i = 0; i < values.size(); ++i) {
    const std::uint32_t size = magnitude_bits(values[i]);
    if (size < least || (size == least && ties == 0)) continue;
    ties -= size == least ? 1 : 0;
    entries.push_back({static_cast<std::uint32_t>(i), values[i]});
  }
  return entries;
}

Tensor pack_sparse(const Tensor& tensor, const Packing& packing) {
  const std::vector<Entry> entries = select(tensor.values<float>(), packing);
  if (kPackedHeaderBytes + (entries.size() * sizeof(Entry)) < tensor.bytes().size()) {
    Tensor packed = blank(packing.kind, entries.size() * sizeof(Entry));
    std::ranges::copy(entries, body<Entry>(packed));
    return packed;
  }
  Tensor dense = Tensor::zeros(tensor.type());
  for (const Entry& entry : entries) dense.values<float>()[entry.index] = entry.value;
  return dense;
}

}  // namespace

std::string Packing::name() const { return kNames.at(static_cast<size_t>(kind)); }

bool Packing::applies_to(const TensorType& type) const {
  return !is_lossless() && type.dtype == DType::f32 && type.elements() > 0 && type.elements() <= UINT32_MAX;
}

Tensor blank_dense(Kind kind, int64_t count) { return blank(kind, dense_bytes(kind, count)); }

double Packing::bytes_of(const TensorType& type) const {
  const auto count = static_cast<size_t>(type.elements());
  size_t bytes = type.bytes();
  if (type.dtype == DType::f32 && kind == Kind::top_k)
    bytes = std::min(bytes, kPackedHeaderBytes + (kept_of(count, amount) * sizeof(Entry)));
  if (type.dtype == DType::f32 && !is_lossless() && !is_sparse())
    bytes = kPackedHeaderBytes + dense_bytes(kind, count);
  return static_cast<double>(bytes);
}

Packing read_packing(Setting& setting, const Names& kinds, double usual_share) {
  Packing packing{static_cast<Kind>(std::ranges::find(kNames, setting.type(kinds)) - kNames.begin())};
  if (packing.kind == Kind::top_k) {
    packing.amount = setting.allow({"type", "keep"}).get("keep", usual_share).number({0, 1, true});
  } else if (packing.kind == Kind::threshold) {
    packing.amount = setting.allow({"type", "threshold"}).get("threshold", 0.01).number(kPositive);
  } else {
    setting.allow({"type"});
  }
  return packing;
}

Tensor pack(const Tensor& values, const Packing& packing) {
  const auto count = static_cast<size_t>(values.elements());
  if (!packing.applies_to(values.type())) return values.clone();
  if (packing.is_sparse()) return pack_sparse(values, packing);
  const std::span<const float> floats = values.values<float>();
  Tensor packed = blank_dense(packing.kind, values.elements());
  if (packing.kind == Kind::fp16)
    std::ranges::transform(floats, body<std::uint16_t>(packed), [](float x) { return to_fp16(x); });
  if (packing.kind == Kind::bf16)
    std::ranges::transform(floats, body<std::uint16_t>(packed), [](float x) { return to_bf16(x); });
  for (size_t at = 0; packing.kind == Kind::int4 && at < count; at += kBlock) {
    body<float>(packed)[at / kBlock] =
        to_nibbles(floats.subspan(at, std::min(kBlock, count - at)),
                   body<std::uint8_t>(packed, (blocks_of(count) * sizeof(float)) + (at / 2)));
  }
  for (size_t at = 0; packing.kind == Kind::int8 && at < count; at += kBlock) {
    body<float>(packed)[at / kBlock] =
        quantize(&floats[at], static_cast<int64_t>(std::min(kBlock, count - at)),
                 body<std::int8_t>(packed, (blocks_of(count) * sizeof(float)) + at));
  }
  return packed;
}

Packing packing_of(const Tensor& packed, const TensorType& type) {
  if (type.dtype != DType::f32 || packed.dtype() != DType::u8) return {};
  std::uint32_t header = 0;
  if (packed.bytes().size() >= kPackedHeaderBytes) std::memcpy(&header, packed.data(), kPackedHeaderBytes);
  if (header == 0 || header >= kNames.size()) throw malformed(packed, type);
  const Packing packing{static_cast<Kind>(header)};
  const size_t bytes = packed.bytes().size() - kPackedHeaderBytes;
  if (packing.is_sparse() ? bytes % sizeof(Entry) != 0 : bytes != dense_bytes(packing.kind, type.elements()))
    throw malformed(packed, type);
  return packing;
}

Tensor unpack(const Tensor& packed, const TensorType& type) {
  const Packing packing = packing_of(packed, type);
  if (packing.is_lossless()) return packed;
  const size_t bytes = packed.bytes().size() - kPackedHeaderBytes;
  const auto count = static_cast<size_t>(type.elements());
  Tensor tensor = packing.is_sparse() ? Tensor::zeros(type) : Tensor(type);
  float* values = tensor.values<float>().data();
  const std::uint16_t* narrow = body<std::uint16_t>(packed);
  if (packing.kind == Kind::fp16)
    std::transform(narrow, narrow + count, values, [](std::uint16_t x) { return from_fp16(x); });
  if (packing.kind == Kind::bf16)
    std::transform(narrow, narrow + count, values, [](std::uint16_t x) { return from_bf16(x); });
  for (size_t at = 0; packing.kind == Kind::int4 && at < count; at += kBlock) {
    from_nibbles(body<std::uint8_t>(packed, (blocks_of(count) * sizeof(float)) + (at / 2)),
                 body<float>(packed)[at / kBlock], {values + at, std::min(kBlock, count - at)});
  }
  for (size_t first = 0; packing.kind == Kind::int8 && first < count; first += kBlock) {
    const float scale = body<float>(packed)[first / kBlock];
    const std::int8_t* block = body<std::int8_t>(packed, (blocks_of(count) * sizeof(float)) + first);
    for (size_t i = 0; i < std::min(kBlock, count - first); ++i)
      values[first + i] = static_cast<float>(block[i]) * scale;
  }
  for (const Entry& entry : std::span(body<Entry>(packed), packing.is_sparse() ? bytes / sizeof(Entry) : 0)) {
    if (entry.index >= count) throw malformed(packed, type);
    values[entry.index] = entry.value;
  }
  return tensor;
}

}  // namespace baton
