#include "baton/engine/formats/packing.h"

#include <Eigen/Core>
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include "baton/engine/base/setting.h"

namespace baton {
namespace {

using Kind = Packing::Kind;

const Names kNames = {"fp32", "fp16", "bf16", "int8", "top_k", "threshold"};
/// The values that share one scale in int8.
constexpr size_t kBlock = 64;
constexpr float kLargestByte = 127;

/// The first four bytes hold the kind.
constexpr size_t kHeaderBytes = 4;
struct Entry {
  std::uint32_t index;
  float value;
};

size_t blocks_of(size_t count) { return (count + kBlock - 1) / kBlock; }
size_t kept_of(size_t count, double share) {
  return std::min(count, static_cast<size_t>(std::ceil(share * static_cast<double>(count))));
}

size_t dense_bytes(Kind kind, size_t count) {
  return kind == Kind::int8 ? count + (blocks_of(count) * sizeof(float)) : 2 * count;
}

Tensor blank(Kind kind, size_t bytes) {
  Tensor packed({DType::u8, {static_cast<int64_t>(kHeaderBytes + bytes)}});
  const auto header = static_cast<std::uint32_t>(kind);
  std::memcpy(packed.data(), &header, kHeaderBytes);
  return packed;
}

template <typename T>
T* body(const Tensor& packed, size_t offset = 0) {
  return reinterpret_cast<T*>(packed.data() + kHeaderBytes + offset);
}

/// As integers these order like the magnitudes, with infinity and NaN on top.
std::uint32_t magnitude_bits(float value) { return std::bit_cast<std::uint32_t>(value) & 0x7fffffffU; }

void quantize(std::span<const float> values, float* scales, std::int8_t* bytes) {
  for (size_t first = 0; first < values.size(); first += kBlock) {
    const auto block = values.subspan(first, std::min(kBlock, values.size() - first));
    std::uint32_t largest = 0;
    for (const float value : block) largest = std::max(largest, magnitude_bits(value));
    const float scale = scales[first / kBlock] = std::bit_cast<float>(largest) / kLargestByte;
    if (!std::isnormal(scale)) {
      std::fill_n(bytes + first, block.size(), 0);
      continue;
    }
    const float inverse = 1 / scale;
    for (size_t i = 0; i < block.size(); ++i)
      bytes[first + i] = static_cast<std::int8_t>((block[i] * inverse) + std::copysign(0.5F, block[i]));
  }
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
  if (kHeaderBytes + (entries.size() * sizeof(Entry)) < tensor.bytes().size()) {
    Tensor packed = blank(packing.kind, entries.size() * sizeof(Entry));
    std::ranges::copy(entries, body<Entry>(packed));
    return packed;
  }
  Tensor dense = Tensor::zeros(tensor.type());
  for (const Entry& entry : entries) dense.values<float>()[entry.index] = entry.value;
  return dense;
}

template <typename To, typename From>
void convert(const From* from, size_t count, To* to) {
  for (size_t i = 0; i < count; ++i) to[i] = static_cast<To>(from[i]);
}

}  // namespace

std::string Packing::name() const { return kNames.at(static_cast<size_t>(kind)); }

double Packing::bytes_of(const TensorType& type) const {
  const auto count = static_cast<size_t>(type.elements());
  size_t bytes = type.bytes();
  if (type.dtype == DType::f32 && kind == Kind::top_k)
    bytes = std::min(bytes, kHeaderBytes + (kept_of(count, amount) * sizeof(Entry)));
  if (type.dtype == DType::f32 && !is_lossless() && !is_sparse())
    bytes = kHeaderBytes + dense_bytes(kind, count);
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
  if (packing.is_lossless() || values.dtype() != DType::f32 || count == 0 || count > UINT32_MAX)
    return values.clone();
  if (packing.is_sparse()) return pack_sparse(values, packing);
  const std::span<const float> floats = values.values<float>();
  Tensor packed = blank(packing.kind, dense_bytes(packing.kind, count));
  if (packing.kind == Kind::fp16) convert(floats.data(), count, body<Eigen::half>(packed));
  if (packing.kind == Kind::bf16) convert(floats.data(), count, body<Eigen::bfloat16>(packed));
  if (packing.kind == Kind::int8)
    quantize(floats, body<float>(packed), body<std::int8_t>(packed, blocks_of(count) * sizeof(float)));
  return packed;
}

Tensor unpack(const Tensor& packed, const TensorType& type) {
  if (type.dtype != DType::f32 || packed.dtype() != DType::u8) return packed;
  const auto malformed = [&] {
    return error(Code::protocol, "{} bytes are no packed form of {}", packed.bytes().size(), to_string(type));
  };
  std::uint32_t header = 0;
  if (packed.bytes().size() >= kHeaderBytes) std::memcpy(&header, packed.data(), kHeaderBytes);
  if (header == 0 || header >= kNames.size()) throw malformed();
  const Packing packing{static_cast<Kind>(header)};
  const size_t bytes = packed.bytes().size() - kHeaderBytes;
  const auto count = static_cast<size_t>(type.elements());
  if (packing.is_sparse() ? bytes % sizeof(Entry) != 0 : bytes != dense_bytes(packing.kind, count))
    throw malformed();

  Tensor tensor = packing.is_sparse() ? Tensor::zeros(type) : Tensor(type);
  float* values = tensor.values<float>().data();
  if (packing.kind == Kind::fp16) convert(body<Eigen::half>(packed), count, values);
  if (packing.kind == Kind::bf16) convert(body<Eigen::bfloat16>(packed), count, values);
  for (size_t first = 0; packing.kind == Kind::int8 && first < count; first += kBlock) {
    const float scale = body<float>(packed)[first / kBlock];
    const std::int8_t* block = body<std::int8_t>(packed, (blocks_of(count) * sizeof(float)) + first);
    for (size_t i = 0; i < std::min(kBlock, count - first); ++i)
      values[first + i] = static_cast<float>(block[i]) * scale;
  }
  for (const Entry& entry : std::span(body<Entry>(packed), packing.is_sparse() ? bytes / sizeof(Entry) : 0)) {
    if (entry.index >= count) throw malformed();
    values[entry.index] = entry.value;
  }
  return tensor;
}

}  // namespace baton
