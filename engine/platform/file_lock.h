// A lock that ends with its process, however that ends.
#pragma once

#include <cstdint>
#include <filesystem>

namespace baton {

class FileLock {
 public:
  /// Makes the file if it is missing, and tries to lock one of its `slot`s. It waits half a second for a
  /// holder that is just ending.
  explicit FileLock(const std::filesystem::path& file, std::uint32_t slot = 0);
  ~FileLock();
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;

  /// False if another process has it. True on a file system without locks.
  bool acquired() const { return acquired_; }
  /// Tries once more, and returns acquired().
  bool try_again();
  /// On NFS the lock of a machine that has gone down lasts until its lease ends.
  bool is_on_nfs() const;

  /// Whether a process holds slot 0. Changes nothing.
  static bool is_held(const std::filesystem::path& file);

 private:
  int descriptor_;
  std::uint32_t slot_;
  bool acquired_ = false;
};

}  // namespace baton
