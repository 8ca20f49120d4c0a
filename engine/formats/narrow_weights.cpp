#include "baton/engine/formats/narrow_weights.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "baton/engine/base/reference.h"
#include "baton/engine/formats/narrow_floats.h"

namespace baton {
namespace {

constexpr size_t kBlock = 32;
constexpr size_t kScaleBytes = 2;
/// So many values are converted at once, within the processor's cache.
constexpr size_t kRun = 1 << 14;

std::uint16_t half_at(const uint8_t* bytes) {
  std::uint16_t bits = 0;
  std::memcpy(&bits, bytes, sizeof(bits));
  return bits;
}

void widen_q8(const uint8_t* block, float* out) {
  const float scale = from_fp16(half_at(block));
  for (size_t i = 0; i < kBlock; ++i)
    out[i] = scale * static_cast<float>(static_cast<std::int8_t>(block[kScaleBytes + i]));
}

void widen_q4(const uint8_t* block, float* out) {
  const float scale = from_fp16(half_at(block));
  for (size_t i = 0; i < kBlock / 2; ++i) {
    out[i] = scale * (static_cast<float>(block[kScaleBytes + i] & 15U) - 8);
    out[i + (kBlock / 2)] = scale * (static_cast<float>(block[kScaleBytes + i] >> 4U) - 8);
  }
}

template <void (*WidenBlock)(const uint8_t*, float*)>
void widen_blocks(const uint8_t* bytes, size_t block_bytes, std::span<float> out) {
  for (; out.size() >= kBlock; out = out.subspan(kBlock), bytes += block_bytes) WidenBlock(bytes, out.data());
  if (out.empty()) return;
  std::array<float, kBlock> last{};
  WidenBlock(bytes, last.data());
  std::copy_n(last.begin(), out.size(), out.begin());
}

void widen(DType dtype, const uint8_t* bytes, std::span<float> out) {
  switch (dtype) {
    case DType::bf16:
      for (size_t i = 0; i < out.size(); ++i) out[i] = from_bf16(half_at(bytes + (2 * i)));
      return;
    case DType::f16:
      for (size_t i = 0; i < out.size(); ++i) out[i] = from_fp16(half_at(bytes + (2 * i)));
      return;
    case DType::q8:
      return widen_blocks<widen_q8>(bytes, info_of(dtype).block_bytes, out);
    case DType::q4:
      return widen_blocks<widen_q4>(bytes, info_of(dtype).block_bytes, out);
    case DType::f32:
    case DType::i64:
    case DType::u8:
    case DType::boolean:
      BATON_CHECK(!"the type is not narrow");
  }
}

using Block = std::span<const float, kBlock>;

/// Adding and taking away 1.5 * 2^23 rounds to the nearest whole number, in a way that vectorises.
float level_of(float ratio, float lowest, float highest) {
  const float raised = ratio > lowest ? ratio : lowest;
  return ((raised < highest ? raised : highest) + 0x1.8p23F) - 0x1.8p23F;
}

/// Four bits reach from -8 to 7, so the largest value is given the longer side. Of a few scales near that
/// one, this takes the one with the least squared error, in which each value counts by its square.
float q4_scale(Block values, float extreme) {
  constexpr size_t kLanes = 4;
  const float unit = 1 / extreme;
  float best_fit = 0;
  float best_scale = 1.0F / -8;
  for (const float top_level : {-8.0F, -7.5F, -8.5F, -7.0F}) {
    std::array<float, kLanes> products{};
    std::array<float, kLanes> squares{};
    for (size_t first = 0; first < kBlock; first += kLanes) {
      _Pragma("omp simd") for (size_t lane = 0; lane < kLanes; ++lane) {
        const float value = values[first + lane] * unit;
        const float level = level_of(value * top_level, -8, 7);
        const float weighted = value * value * level;
        products[lane] += weighted * value;
        squares[lane] += weighted * level;
      }
    }
    const float product = (products[0] + products[2]) + (products[1] + products[3]);
    const float scale = product / ((squares[0] + squares[2]) + (squares[1] + squares[3]));
    if (scale * product <= best_fit) continue;
    best_fit = scale * product;
    best_scale = scale;
  }
  return best_scale * extreme;
}

float scale_of(DType dtype, Block values) {
  std::int32_t largest = 0;
  for (const float value : values)
    largest = std::max(largest, static_cast<std::int32_t>(magnitude_bits(value)));
  const auto size = std::bit_cast<float>(largest);
  // The least scale that fp16 has is far above this.
  constexpr float kNegligible = 1e-12F;
  if (dtype == DType::q8 || !std::isfinite(size) || size < kNegligible) return size / 127;
  int positive = 0;
  for (const float value : values) positive += value == size ? 1 : 0;
  return q4_scale(values, positive > 0 ? size : -size);
}

void quantize_block(DType dtype, Block values, uint8_t* __restrict block) {
  const std::uint16_t scale_bits = to_fp16(scale_of(dtype, values));
  std::memcpy(block, &scale_bits, sizeof(scale_bits));
  // A scale that is not finite spoils its whole block, so that the fault shows.
  const float scale = from_fp16(scale_bits);
  std::array<std::int32_t, kBlock> levels{};
  if (scale != 0 && std::isfinite(scale)) {
    const float inverse = 1 / scale;
    const float highest = dtype == DType::q8 ? 127 : 7;
    const float lowest = dtype == DType::q8 ? -127 : -8;
    for (size_t i = 0; i < kBlock; ++i)
      levels[i] = static_cast<std::int32_t>(level_of(values[i] * inverse, lowest, highest));
  }
  if (dtype == DType::q8) {
    for (size_t i = 0; i < kBlock; ++i) block[kScaleBytes + i] = static_cast<uint8_t>(levels[i]);
    return;
  }
  for (size_t i = 0; i < kBlock / 2; ++i)
    block[kScaleBytes + i] = static_cast<uint8_t>((levels[i] + 8) + (16 * (levels[i + (kBlock / 2)] + 8)));
}

size_t bytes_for(DType dtype, size_t elements) {
  return TensorType{dtype, {static_cast<int64_t>(elements)}}.bytes();
}

class WidenedValues final : public ComputedValues {
 public:
  explicit WidenedValues(Tensor narrow)
      : ComputedValues(narrow.elements() * sizeof(float), kBlock * sizeof(float)),
        stored(std::move(narrow)) {}

  void read_ahead(uint64_t /*offset*/, size_t /*bytes*/) const override { baton::read_ahead(stored); }

  const Tensor stored;

 private:
  void compute(uint64_t offset, std::span<std::byte> out) const override {
    const std::span<float> floats(reinterpret_cast<float*>(out.data()), out.size() / sizeof(float));
    std::array<uint8_t, 2 * kRun> raw;  // NOLINT(cppcoreguidelines-pro-type-member-init)
    for (size_t done = 0; done < floats.size(); done += kRun) {
      const std::span<float> run = floats.subspan(done, std::min(kRun, floats.size() - done));
      stored.read(bytes_for(stored.dtype(), (offset / sizeof(float)) + done),
                  std::as_writable_bytes(std::span(raw).first(bytes_for(stored.dtype(), run.size()))));
      widen(stored.dtype(), raw.data(), run);
    }
  }
};

class QuantizedValues final : public ComputedValues {
 public:
  QuantizedValues(Tensor floats, const TensorType& type)
      : ComputedValues(type.bytes(), info_of(type.dtype).block_bytes),
        floats_(std::move(floats)),
        dtype_(type.dtype) {}

 private:
  void compute(uint64_t offset, std::span<std::byte> out) const override {
    const size_t block_bytes = info_of(dtype_).block_bytes;
    const size_t first = offset / block_bytes * kBlock;
    const size_t count = out.size() / block_bytes * kBlock;
    std::vector<float> run(kRun);
    for (size_t done = 0; done < count; done += kRun) {
      const size_t wanted = std::min(kRun, count - done);
      const size_t present = std::min<size_t>(wanted, floats_.elements() - first - done);
      read_floats(floats_, static_cast<int64_t>(first + done), std::span(run).first(present));
      // The last block is filled up with zeros.
      std::ranges::fill(std::span(run).subspan(present, wanted - present), 0.0F);
      for (size_t at = 0; at < wanted; at += kBlock)
        quantize_block(dtype_, Block(&run[at], kBlock),
                       reinterpret_cast<uint8_t*>(&out[(done + at) / kBlock * block_bytes]));
    }
  }

  Tensor floats_;
  DType dtype_;
};

}  // namespace

Tensor widened_view(const Tensor& stored) {
  if (!is_narrow(stored.dtype())) return stored;
  return refer_to({DType::f32, stored.shape()}, std::make_shared<WidenedValues>(stored));
}

Tensor stored_form(const Tensor& tensor) {
  const auto* view = dynamic_cast<const WidenedValues*>(tensor.memory());
  // Some rows of a view need not begin or end with a block.
  if (view == nullptr || view->stored.elements() != tensor.elements()) return tensor;
  return view->stored.reshaped(tensor.shape());
}

Tensor quantized_view(const Tensor& floats, DType dtype) {
  BATON_CHECK(floats.dtype() == DType::f32 && is_quantized(dtype));
  const TensorType type{dtype, floats.shape()};
  return refer_to(type, std::make_shared<QuantizedValues>(floats, type));
}

}  // namespace baton
