#include "baton/engine/platform/file_lock.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>
#include <cerrno>
#include <chrono>
#include <thread>
#include "baton/engine/base/error.h"
#include "baton/engine/platform/interruption.h"
#include "baton/engine/platform/system.h"

namespace baton {
namespace {

struct flock one_slot(std::uint32_t slot) {
  struct flock range {};
  range.l_type = F_WRLCK;
  range.l_whence = SEEK_SET;
  range.l_start = slot;
  range.l_len = 1;
  return range;
}

}  // namespace

FileLock::FileLock(const std::filesystem::path& file, std::uint32_t slot)
    : descriptor_(open(file.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0644)), slot_(slot) {
  constexpr double kPatienceMs = 500;
  if (descriptor_ < 0) throw error(Code::file, "cannot write {}: {}", file.string(), errno_text());
  const double deadline_ms = monotonic_ms() + kPatienceMs;
  while (!try_again() && monotonic_ms() < deadline_ms)
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
}

bool FileLock::try_again() {
  struct flock range = one_slot(slot_);
  const bool is_locked = again_if_interrupted([&] { return fcntl(descriptor_, F_OFD_SETLK, &range); }) == 0;
  // Any other error means that the file system has no locks, which must not keep the user out.
  const bool is_held_by_another = !is_locked && (errno == EAGAIN || errno == EACCES);
  acquired_ = !is_held_by_another;
  return acquired_;
}

bool FileLock::is_on_nfs() const {
  struct statfs system {};
  return fstatfs(descriptor_, &system) == 0 && system.f_type == NFS_SUPER_MAGIC;
}

FileLock::~FileLock() {
  // Closing alone would leave the lock to a process that has been forked meanwhile, as Python's workers are.
  struct flock range = one_slot(slot_);
  range.l_type = F_UNLCK;
  fcntl(descriptor_, F_OFD_SETLK, &range);
  close(descriptor_);
}

bool FileLock::is_held(const std::filesystem::path& file) {
  const int descriptor = open(file.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return false;
  struct flock range = one_slot(0);
  const bool held = fcntl(descriptor, F_OFD_GETLK, &range) == 0 && range.l_type != F_UNLCK;
  close(descriptor);
  return held;
}

}  // namespace baton
