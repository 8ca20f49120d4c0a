// Room for copies of training state that only wait to be sent, saved or asked for. A little of it is in
// memory, so that small models never touch the disk. The rest is in a file.
#pragma once

#include <filesystem>
#include <memory>

#include "baton/engine/base/tensor.h"

namespace baton {

/// Copies of a Spool are the same spool, and any thread may use it. Its file has no name, so nothing is left
/// of it after a crash. A tensor's room is free again when the last copy of the tensor goes.
class Spool {
 public:
  /// One without a disk: all is in memory.
  Spool() = default;
  /// The file is made in `folder` once more than `memory_bytes` are needed.
  Spool(std::filesystem::path folder, int64_t memory_bytes);

  /// Uninitialised: fill it with Tensor::write(). Throws Code::write if there is no room.
  Tensor allocate(const TensorType& type) const;
  /// For what nobody depends on: undefined if the disk is full, so that the memory stays for the others.
  Tensor allocate_if_room(const TensorType& type) const;
  Tensor copy(const Tensor& tensor) const;

  /// How much may be in memory if the disk is full. At first there is no limit.
  void limit_overflow(int64_t bytes) const;
  /// Gives the disk back the room that is free, which is otherwise kept for the next tensors of those sizes.
  void shrink() const;
  /// From now on all goes to the disk.
  void give_up_memory() const;

 private:
  class Room;
  std::shared_ptr<Room> room_;
};

}  // namespace baton
