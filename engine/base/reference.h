// Tensors whose values are not in memory: they lie in a file, or are computed whenever they are read.
//
// Such a reference is an ordinary Tensor in a Memory of its own, as one on a GPU is. So it can be typed,
// named, stored and sent like any other, and whoever needs the values says so, with moved_to() or read().
// Code that forgets to fails a check, and never sees a wrong value.
#pragma once

#include <functional>

#include "baton/engine/base/tensor.h"

namespace baton {

/// A smaller tensor costs less to hold than to refer to.
inline constexpr size_t kLeastReferredBytes = 4096;

/// The values behind references, by their offset in bytes. Any number of threads may read at once.
class ValueStore : public Memory {
 public:
  /// Fills `out`, or throws.
  virtual void read(uint64_t offset, std::span<std::byte> out) const = 0;
  /// Only some stores can be written to.
  virtual void write(uint64_t offset, std::span<const std::byte> bytes);
  /// A hint that these bytes will soon be read.
  virtual void read_ahead(uint64_t /*offset*/, size_t /*bytes*/) const {}

  void copy_in(std::byte* to, std::span<const std::byte> from) final;
  void copy_out(std::span<std::byte> to, const std::byte* from) final;
  std::shared_ptr<std::byte> allocate(size_t bytes) final;
  int64_t free_bytes() const final { return 0; }
  void copy_within(std::byte* to, const std::byte* from, size_t bytes) final;
};

/// A store that works its values out, a grain at a time.
class ComputedValues : public ValueStore {
 public:
  ComputedValues(size_t total_bytes, size_t grain_bytes)
      : total_bytes_(total_bytes), grain_bytes_(grain_bytes) {}
  void read(uint64_t offset, std::span<std::byte> out) const final;

 private:
  /// The range is whole grains, or ends with the values. `out` is aligned for floats.
  virtual void compute(uint64_t offset, std::span<std::byte> out) const = 0;

  size_t total_bytes_;
  size_t grain_bytes_;
};

/// The tensor keeps the store alive.
Tensor refer_to(TensorType type, const std::shared_ptr<ValueStore>& store, uint64_t offset = 0);
bool is_reference(const Tensor& tensor);
/// As ValueStore::read_ahead. It does nothing for a tensor in memory.
void read_ahead(const Tensor& tensor);

/// Writes the floats from element `first` on.
using FloatRule = std::function<void(int64_t first, std::span<float> out)>;
/// A reference to the floats that the rule gives, or if they are few, those themselves. The rule is asked for
/// whole runs of `grain` elements.
Tensor computed_floats(const Shape& shape, FloatRule rule, int64_t grain = 1);
/// Reads floats from element `first` on, wherever they are.
void read_floats(const Tensor& tensor, int64_t first, std::span<float> out);

/// Passes over a tensor's bytes in order, and holds only a small block of them at a time.
void for_each_block(const Tensor& tensor, const std::function<void(std::span<const std::byte>)>& take);
/// The same tensors, all in the host's memory.
TensorMap loaded(TensorMap tensors);

}  // namespace baton
