#include "baton/engine/base/reference.h"

#include <algorithm>

namespace baton {
namespace {

/// A reference's address is its offset from here. Nothing is ever read at it; it only must not be null.
constexpr std::uintptr_t kOrigin = kAlignment;
/// Large enough to make a system call cheap, and small enough to stay in the processor's cache.
constexpr size_t kBlockBytes = 256 << 10;

uint64_t offset_of(const std::byte* address) { return reinterpret_cast<std::uintptr_t>(address) - kOrigin; }

class RuleValues final : public ComputedValues {
 public:
  RuleValues(const TensorType& type, FloatRule rule, int64_t grain)
      : ComputedValues(type.bytes(), grain * sizeof(float)), rule_(std::move(rule)) {}

 private:
  void compute(uint64_t offset, std::span<std::byte> out) const override {
    rule_(static_cast<int64_t>(offset / sizeof(float)),
          {reinterpret_cast<float*>(out.data()), out.size() / sizeof(float)});
  }

  FloatRule rule_;
};

}  // namespace

void ValueStore::write(uint64_t /*offset*/, std::span<const std::byte> /*bytes*/) {
  throw Error(Code::internal, "a reference to stored values was written to");
}

void ValueStore::copy_in(std::byte* to, std::span<const std::byte> from) { write(offset_of(to), from); }

void ValueStore::copy_out(std::span<std::byte> to, const std::byte* from) { read(offset_of(from), to); }

std::shared_ptr<std::byte> ValueStore::allocate(size_t /*bytes*/) {
  throw Error(Code::internal, "a tensor was moved into a store of values");
}

void ValueStore::copy_within(std::byte* to, const std::byte* from, size_t bytes) {
  std::vector<std::byte> copy(bytes);
  copy_out(copy, from);
  copy_in(to, copy);
}

void ComputedValues::read(uint64_t offset, std::span<std::byte> out) const {
  BATON_CHECK(offset + out.size() <= total_bytes_);
  const uint64_t begin = offset / grain_bytes_ * grain_bytes_;
  const uint64_t end = std::min<uint64_t>(
      total_bytes_, (offset + out.size() + grain_bytes_ - 1) / grain_bytes_ * grain_bytes_);
  const bool is_aligned = reinterpret_cast<std::uintptr_t>(out.data()) % alignof(float) == 0;
  if (end - begin == out.size() && is_aligned) return compute(offset, out);
  // A link cuts its chunks anywhere, even within a value.
  const Tensor grains({DType::u8, {static_cast<int64_t>(end - begin)}});
  compute(begin, grains.bytes());
  grains.read(offset - begin, out);
}

Tensor refer_to(TensorType type, const std::shared_ptr<ValueStore>& store, uint64_t offset) {
  auto* address = reinterpret_cast<std::byte*>(kOrigin + offset);  // NOLINT(performance-no-int-to-ptr)
  return {std::move(type), std::shared_ptr<std::byte>(store, address), store.get()};
}

bool is_reference(const Tensor& tensor) { return dynamic_cast<ValueStore*>(tensor.memory()) != nullptr; }

void read_ahead(const Tensor& tensor) {
  if (const auto* store = dynamic_cast<ValueStore*>(tensor.memory()))
    store->read_ahead(offset_of(tensor.data()), tensor.type().bytes());
}

Tensor computed_floats(const Shape& shape, FloatRule rule, int64_t grain) {
  const TensorType type{DType::f32, shape};
  if (type.bytes() >= kLeastReferredBytes)
    return refer_to(type, std::make_shared<RuleValues>(type, std::move(rule), grain));
  Tensor values(type);
  rule(0, values.values<float>());
  return values;
}

void read_floats(const Tensor& tensor, int64_t first, std::span<float> out) {
  BATON_CHECK(tensor.dtype() == DType::f32);
  tensor.read(first * sizeof(float), std::as_writable_bytes(out));
}

void for_each_block(const Tensor& tensor, const std::function<void(std::span<const std::byte>)>& take) {
  if (tensor.memory() == nullptr) return take(tensor.bytes());
  const size_t total = tensor.type().bytes();
  const Tensor block({DType::u8, {static_cast<int64_t>(std::min(total, kBlockBytes))}});
  for (size_t offset = 0; offset < total; offset += kBlockBytes) {
    const std::span<std::byte> part = block.bytes().first(std::min(kBlockBytes, total - offset));
    tensor.read(offset, part);
    take(part);
  }
}

TensorMap loaded(TensorMap tensors) {
  for (auto& entry : tensors) entry.second = entry.second.moved_to(nullptr);
  return tensors;
}

}  // namespace baton
