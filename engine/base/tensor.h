// Dense row-major tensors. Copying a Tensor shares its memory; clone() copies the values.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "baton/engine/base/error.h"
#include "baton/engine/base/memory.h"

namespace baton {

using std::int64_t;
using std::size_t;
using std::uint64_t;
using std::uint8_t;

/// The engine computes with the first four, and readers widen other stored types to them. A boolean is one
/// byte, 0 or 1. The others are narrow: they only store weights, and are widened to be used.
enum class DType : uint8_t { f32, i64, u8, boolean, bf16, f16, q8, q4 };

constexpr bool is_narrow(DType dtype) { return dtype > DType::boolean; }
constexpr bool is_quantized(DType dtype) { return dtype == DType::q8 || dtype == DType::q4; }

struct DTypeInfo {
  std::string_view name;
  /// So many elements are stored together, in so many bytes. A tensor's last block is filled up.
  int64_t block_elements = 1;
  size_t block_bytes = 0;
};
const DTypeInfo& info_of(DType dtype);

using Ints = std::vector<int64_t>;
using Shape = Ints;

inline constexpr size_t kMaxRank = 12;
inline constexpr int64_t kMaxElements = int64_t{1} << 36;
inline constexpr size_t kAlignment = 64;

/// Of one element. A quantised type has no such size.
size_t size_of(DType dtype);
std::string_view to_string(DType dtype);
std::string to_string(const Ints& values);

/// Throws for a negative dimension, or a rank or count past the limits, so products of dimensions never
/// overflow.
int64_t element_count(std::span<const int64_t> shape);

/// Row-major strides, in elements.
Ints strides_of(const Shape& shape);

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr size_t aligned(size_t bytes, size_t alignment) {
  return (bytes + alignment - 1) / alignment * alignment;
}
constexpr size_t aligned(size_t bytes) { return aligned(bytes, kAlignment); }

struct TensorType {
  DType dtype = DType::f32;
  Shape shape;

  int64_t elements() const { return element_count(shape); }
  size_t bytes() const;
  bool operator==(const TensorType&) const = default;
};
std::string to_string(const TensorType& type);

class Tensor {
 public:
  Tensor() = default;
  /// Allocates aligned memory and leaves it uninitialised.
  explicit Tensor(TensorType type);
  /// Uses `storage`, which must hold `type.bytes()`.
  Tensor(TensorType type, std::shared_ptr<std::byte> storage, Memory* memory = nullptr);

  static Tensor zeros(TensorType type);
  static Tensor floats(Shape shape, const std::vector<float>& values);
  static Tensor integers(Shape shape, const Ints& values);
  /// Wraps memory that the caller keeps alive.
  static Tensor wrap(TensorType type, void* data, Memory* memory = nullptr);
  /// Uninitialised, and on the host if `memory` is null.
  static Tensor in(Memory* memory, TensorType type);

  bool defined() const { return storage_ != nullptr; }
  const TensorType& type() const { return type_; }
  DType dtype() const { return type_.dtype; }
  const Shape& shape() const { return type_.shape; }
  int64_t elements() const { return type_.elements(); }
  std::byte* data() const { return storage_.get(); }
  /// Null on the host. Of a tensor elsewhere, bytes() and values() must not be called.
  Memory* memory() const { return memory_; }
  std::span<std::byte> bytes() const {
    BATON_CHECK(memory_ == nullptr);
    return {data(), defined() ? type_.bytes() : 0};
  }

  template <typename T>
  std::span<T> values() const {
    BATON_CHECK(memory_ == nullptr && sizeof(T) == size_of(dtype()) &&
                std::is_floating_point_v<T> == (dtype() == DType::f32));
    return {reinterpret_cast<T*>(data()), static_cast<size_t>(elements())};
  }

  /// These copy some of its bytes, wherever it is.
  void read(size_t offset, std::span<std::byte> out) const;
  void write(size_t offset, std::span<const std::byte> from) const;
  /// The element at a flat index, whatever the type.
  double at(int64_t index) const;
  /// A copy on the host.
  Tensor clone() const;
  /// Itself if it is there, and else a copy there.
  Tensor moved_to(Memory* memory) const;
  /// Writes over its values with those of a tensor of the same type, wherever either is.
  void assign(const Tensor& values) const;
  Tensor cast(DType dtype) const;
  /// These share the memory.
  Tensor reshaped(Shape shape) const;
  Tensor reinterpreted(TensorType type) const;
  Tensor rows(int64_t first, int64_t count) const;

 private:
  TensorType type_;
  std::shared_ptr<std::byte> storage_;
  Memory* memory_ = nullptr;
};

using TensorMap = std::map<std::string, Tensor, std::less<>>;

/// Calls `function` with a zero of the C++ type that stores `dtype`.
template <typename Function>
decltype(auto) with_storage_type(DType dtype, Function&& function) {
  switch (dtype) {
    case DType::f32:
      return function(float{});
    case DType::i64:
      return function(int64_t{});
    case DType::u8:
    case DType::boolean:
      return function(uint8_t{});
    case DType::bf16:
    case DType::f16:
    case DType::q8:
    case DType::q4:
      break;
  }
  throw error(Code::internal, "{} must be widened before it is computed with", to_string(dtype));
}

/// Converts one element. A float that an integer cannot hold becomes 0, where C++ leaves it undefined.
template <typename To, typename From>
constexpr To convert_element(From value) {
  if constexpr (std::is_floating_point_v<From> && !std::is_floating_point_v<To>) {
    return value > -9.2e18F && value < 9.2e18F ? static_cast<To>(static_cast<int64_t>(value)) : To{};
  } else {
    return static_cast<To>(value);
  }
}

}  // namespace baton
