#include "baton/engine/base/tensor.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>

namespace baton {

static_assert(std::endian::native == std::endian::little, "files and messages hold little-endian values");

size_t size_of(DType dtype) {
  return with_storage_type(dtype, [](auto zero) { return sizeof(zero); });
}

std::string_view to_string(DType dtype) {
  static constexpr std::array kNames = {"float32", "int64", "uint8", "bool"};
  return kNames.at(static_cast<size_t>(dtype));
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

double Tensor::at(int64_t index) const {
  if (memory_ != nullptr) return clone().at(index);
  return with_storage_type(
      dtype(), [&]<typename T>(T) { return static_cast<double>(reinterpret_cast<const T*>(data())[index]); });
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
