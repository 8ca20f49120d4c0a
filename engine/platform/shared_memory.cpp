#include "baton/engine/platform/shared_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <cerrno>
#include <thread>
#include "baton/engine/base/error.h"
#include "baton/engine/platform/interruption.h"
#include "baton/engine/platform/system.h"

namespace baton {

namespace {

constexpr int kGateByte = 0;
constexpr int kDataByte = 1;

}  // namespace

// This constructor delegates, so that the destructor closes the descriptor if it throws.
SharedMemory::SharedMemory(std::size_t bytes) : SharedMemory() {
  descriptor_ = memfd_create("baton-weights", MFD_CLOEXEC | MFD_ALLOW_SEALING);
  size_ = bytes;
  is_writable_ = true;
  if (descriptor_ < 0 || ftruncate(descriptor_, static_cast<off_t>(bytes)) != 0 ||
      fcntl(descriptor_, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) != 0)
    throw error(Code::limit, "cannot make {} bytes of shared memory: {}", bytes, errno_text());
  map();
}

std::unique_ptr<SharedMemory> SharedMemory::attach(int descriptor) {
  std::unique_ptr<SharedMemory> memory(new SharedMemory());
  memory->descriptor_ = fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
  // A file that can shrink would end its readers with a signal.
  const int seals = fcntl(memory->descriptor_, F_GET_SEALS);
  struct stat facts {};
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || fstat(memory->descriptor_, &facts) != 0)
    throw error(Code::file, "descriptor {} is not one of shared weights", descriptor);
  memory->size_ = facts.st_size;
  memory->map();
  return memory;
}

SharedMemory::~SharedMemory() {
  if (descriptor_ >= 0) close(descriptor_);
}

void SharedMemory::map() {
  void* start = mmap(nullptr, size_, PROT_READ | (is_writable_ ? PROT_WRITE : 0), MAP_SHARED, descriptor_, 0);
  if (start == MAP_FAILED)
    throw error(Code::limit, "cannot map {} bytes of shared memory: {}", size_, errno_text());
  data_.reset(static_cast<std::byte*>(start), [bytes = size_](std::byte* mapped) { munmap(mapped, bytes); });
}

bool SharedMemory::set_lock(int kind, int byte, bool waits) const {
  struct flock range {};
  range.l_type = static_cast<short>(kind);
  range.l_start = byte;
  range.l_len = 1;
  const int command = waits ? F_SETLKW : F_SETLK;
  const bool is_set = again_if_interrupted([&] { return fcntl(descriptor_, command, &range); }) == 0;
  // Unlocking runs in destructors, and so must not throw.
  if (is_set || kind == F_UNLCK) return true;
  if (errno == EAGAIN || errno == EACCES) return false;
  throw error(Code::file, "cannot lock the shared weights: {}", errno_text());
}

// Readers and the writer all pass a gate first. The writer keeps it shut while it waits, so new readers
// cannot starve it.
void SharedMemory::lock() const {
  constexpr double kPatienceMs = 10'000;
  const int kind = is_writable_ ? F_WRLCK : F_RDLCK;
  const double deadline_ms = monotonic_ms() + kPatienceMs;
  for (const int byte : {kGateByte, kDataByte}) {
    while (!set_lock(kind, byte, !is_writable_)) {
      std::this_thread::sleep_for(std::chrono::microseconds(100));
      if (monotonic_ms() < deadline_ms) continue;
      set_lock(F_UNLCK, kGateByte, false);
      throw error(Code::limit,
                  "another process has been reading the shared weights for 10 s, so they stay as they were")
          .hint("try again, or end that process if it is frozen");
    }
  }
  set_lock(F_UNLCK, kGateByte, false);
}

void SharedMemory::unlock() const { set_lock(F_UNLCK, kDataByte, false); }

}  // namespace baton
