#include "baton/engine/base/tensor.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>

namespace baton {

static_assert(std::endian::native == std::endian::little, "files and messages hold little-endian values");

const DTypeInfo& info_of(DType dtype) {
  static constexpr auto kTypes = std::to_array<DTypeInfo>({{"float32", 1, 4},
                                                           {"int64", 1, 8},
                                                           {"uint8", 1, 1},
                                                           {"bool", 1, 1},
                                                           {"bfloat16", 1, 2},
                                                           {"float16", 1, 2},
                                                           {"q8", 32, 34},
                                                           {"q4", 32, 18}});
  static_assert(kTypes.size() == static_cast<size_t>(DType::q4) + 1);
  return kTypes.at(static_cast<size_t>(dtype));
}

size_t size_of(DType dtype) {
  BATON_CHECK(info_of(dtype).block_elements == 1);
  return info_of(dtype).block_bytes;
}

std::string_view to_string(DType dtype) { return info_of(dtype).name; }

size_t TensorType::bytes() const {
  const DTypeInfo& info = info_of(dtype);
  const uint64_t count = static_cast<uint64_t>(ceil_div(elements(), info.block_elements)) * info.block_bytes;
  // Only where addresses have 32 bits, as in a browser.
  if (count > SIZE_MAX / 2)
    throw error(Code::limit, "{} is too large for this device's addresses", to_string(*this));
  return static_cast<size_t>(count);
}

std::string to_string(const Ints& values) { return fmt::format("[{}]", fmt::join(values, ", ")); }

std::string to_string(const TensorType& type) {
  return fmt::format("{} {}", to_string(type.dtype), to_string(type.shape));
}

int64_t element_count(std::span<const int64_t> shape) {
  if (shape.size() > kMaxRank) {
    throw error(Code::limit, "a tensor has {} dimensions; the limit is {}", shape.size(), kMaxRank);
  }
  int64_t count = 1;
  bool empty = false;
  for (const int64_t dimension : shape) {
    if (dimension < 0)
      throw error(Code::shape, "shape [{}] has a negative dimension", fmt::join(shape, ", "));
    empty = empty || dimension == 0;
    if (__builtin_mul_overflow(count, std::max<int64_t>(dimension, 1), &count) || count > kMaxElements) {
      throw error(Code::limit, "shape [{}] passes the limit of 2^36 elements", fmt::join(shape, ", "));
    }
  }
  return empty ? 0 : count;
}

Ints strides_of(const Shape& shape) {
  Ints strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis > 1; --axis) strides[axis - 2] = strides[axis - 1] * shape[axis - 1];
  return strides;
}

Tensor::Tensor(TensorType type) : type_(std::move(type)) {
  void* memory = std::aligned_alloc(kAlignment, aligned(std::max<size_t>(type_.bytes(), 1)));
  if (memory == nullptr) throw error(Code::limit, "no memory for a tensor of {}", to_string(type_));
  storage_.reset(static_cast<std::byte*>(memory), [](std::byte* pointer) { std::free(pointer); });
}

Tensor::Tensor(TensorType type, std::shared_ptr<std::byte> storage, Memory* memory)
    : type_(std::move(type)), storage_(std::move(storage)), memory_(memory) {}

Tensor Tensor::in(Memory* memory, TensorType type) {
  if (memory == nullptr) return Tensor(std::move(type));
  std::shared_ptr<std::byte> storage = memory->allocate(type.bytes());
  return {std::move(type), std::move(storage), memory};
}

Tensor Tensor::zeros(TensorType type) {
  Tensor tensor(std::move(type));
  std::ranges::fill(tensor.bytes(), std::byte{0});
  return tensor;
}

Tensor Tensor::floats(Shape shape, const std::vector<float>& values) {
  Tensor tensor({DType::f32, std::move(shape)});
  BATON_CHECK(tensor.elements() == std::ssize(values));
  std::ranges::copy(values, tensor.values<float>().begin());
  return tensor;
}

Tensor Tensor::integers(Shape shape, const Ints& values) {
  Tensor tensor({DType::i64, std::move(shape)});
  BATON_CHECK(tensor.elements() == std::ssize(values));
  std::ranges::copy(values, tensor.values<int64_t>().begin());
  return tensor;
}

Tensor Tensor::wrap(TensorType type, void* data, Memory* memory) {
  return {std::move(type), std::shared_ptr<std::byte>(std::shared_ptr<void>(), static_cast<std::byte*>(data)),
          memory};
}

void Tensor::read(size_t offset, std::span<std::byte> out) const {
  BATON_CHECK(offset + out.size() <= type_.bytes());
  if (memory_ != nullptr) return memory_->copy_out(out, data() + offset);
  std::copy_n(data() + offset, out.size(), out.data());
}

void Tensor::write(size_t offset, std::span<const std::byte> from) const {
  BATON_CHECK(offset + from.size() <= type_.bytes());
  if (memory_ != nullptr) return memory_->copy_in(data() + offset, from);
  std::copy_n(from.data(), from.size(), data() + offset);
}

double Tensor::at(int64_t index) const {
  return with_storage_type(dtype(), [&]<typename T>(T value) {
    if (memory_ == nullptr) return static_cast<double>(reinterpret_cast<const T*>(data())[index]);
    read(index * sizeof(T), std::as_writable_bytes(std::span(&value, 1)));
    return static_cast<double>(value);
  });
}

Tensor Tensor::clone() const {
  Tensor copy(type_);
  if (defined()) copy.assign(*this);
  return copy;
}

Tensor Tensor::moved_to(Memory* memory) const {
  if (memory == memory_) return *this;
  Tensor copy = in(memory, type_);
  copy.assign(*this);
  return copy;
}

void Tensor::assign(const Tensor& values) const {
  BATON_CHECK(type_ == values.type_);
  if (memory_ == nullptr && values.memory_ == nullptr) {
    std::ranges::copy(values.bytes(), data());
  } else if (memory_ == nullptr) {
    values.memory_->copy_out(bytes(), values.data());
  } else if (memory_ == values.memory_) {
    memory_->copy_within(data(), values.data(), type_.bytes());
  } else {
    memory_->copy_in(data(), values.moved_to(nullptr).bytes());
  }
}

Tensor Tensor::cast(DType dtype) const {
  if (dtype == type_.dtype) return *this;
  Tensor result({dtype, shape()});
  with_storage_type(type_.dtype, [&]<typename From>(From) {
    with_storage_type(dtype, [&]<typename To>(To) {
      std::ranges::transform(values<From>(), result.values<To>().begin(), [&](From value) {
        return dtype == DType::boolean ? static_cast<To>(value != 0) : convert_element<To>(value);
      });
    });
  });
  return result;
}

Tensor Tensor::reshaped(Shape shape) const { return reinterpreted({dtype(), std::move(shape)}); }

Tensor Tensor::reinterpreted(TensorType type) const {
  BATON_CHECK(type.bytes() == type_.bytes());
  return {std::move(type), storage_, memory_};
}

Tensor Tensor::rows(int64_t first, int64_t count) const {
  BATON_CHECK(!shape().empty() && first >= 0 && count >= 0 && first + count <= shape()[0]);
  TensorType part = type_;
  part.shape[0] = first;
  const size_t offset = part.bytes();
  part.shape[0] = count;
  return {std::move(part), std::shared_ptr<std::byte>(storage_, data() + offset), memory_};
}

}  // namespace baton
