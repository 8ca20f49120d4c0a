#include "baton/engine/platform/shared_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <cerrno>
#include "baton/engine/base/error.h"
#include "baton/engine/platform/system.h"

namespace baton {

// It delegates, so that the destructor runs if it throws.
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

void SharedMemory::set_lock(int kind) const {
  struct flock whole {};
  whole.l_type = static_cast<short>(kind);
  while (fcntl(descriptor_, F_SETLKW, &whole) != 0 && kind != F_UNLCK) {
    if (errno != EINTR) throw error(Code::file, "cannot lock the shared weights: {}", errno_text());
  }
}

void SharedMemory::lock() const { set_lock(is_writable_ ? F_WRLCK : F_RDLCK); }
void SharedMemory::unlock() const { set_lock(F_UNLCK); }

}  // namespace baton
