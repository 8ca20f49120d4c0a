// A file in memory that other processes map through its descriptor.
#pragma once

#include <cstddef>
#include <memory>

namespace baton {

class SharedMemory {
 public:
  /// A new file of zeros, whose size nobody can change.
  explicit SharedMemory(std::size_t bytes);
  /// Maps another's file, to read it. The caller keeps the descriptor.
  static std::unique_ptr<SharedMemory> attach(int descriptor);
  ~SharedMemory();
  SharedMemory(const SharedMemory&) = delete;
  SharedMemory& operator=(const SharedMemory&) = delete;

  int descriptor() const { return descriptor_; }
  std::size_t size() const { return size_; }
  /// The mapping lasts for as long as a copy of this does.
  const std::shared_ptr<std::byte>& data() const { return data_; }
  bool is_writable() const { return is_writable_; }

  /// The writer excludes the readers of other processes, and they exclude it. A lock ends with its process.
  /// The writer throws if it must wait for too long.
  void lock() const;
  void unlock() const;

 private:
  SharedMemory() = default;
  void map();
  bool set_lock(int kind, int byte, bool waits) const;

  int descriptor_ = -1;
  std::size_t size_ = 0;
  bool is_writable_ = false;
  std::shared_ptr<std::byte> data_;
};

}  // namespace baton
