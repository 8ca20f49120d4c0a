#include "baton/engine/platform/file_lock.h"

#include <fcntl.h>
#include <unistd.h>
#include <cerrno>
#include <chrono>
#include <thread>
#include "baton/engine/base/error.h"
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
    : descriptor_(open(file.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0644)) {
  constexpr double kPatienceMs = 500;
  if (descriptor_ < 0) throw error(Code::file, "cannot write {}: {}", file.string(), errno_text());
  for (const double deadline_ms = monotonic_ms() + kPatienceMs; !acquired_ && monotonic_ms() < deadline_ms;) {
    struct flock range = one_slot(slot);
    acquired_ = fcntl(descriptor_, F_OFD_SETLK, &range) == 0 || (errno != EAGAIN && errno != EACCES);
    if (!acquired_) std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

FileLock::~FileLock() { close(descriptor_); }

bool FileLock::is_held(const std::filesystem::path& file) {
  const int descriptor = open(file.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return false;
  struct flock range = one_slot(0);
  const bool held = fcntl(descriptor, F_OFD_GETLK, &range) == 0 && range.l_type != F_UNLCK;
  close(descriptor);
  return held;
}

}  // namespace baton
