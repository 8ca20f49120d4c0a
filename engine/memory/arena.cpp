#include "baton/engine/memory/arena.h"

#include <sys/mman.h>

#include <algorithm>

#include "baton/engine/base/tensor.h"
#include "baton/engine/base/units.h"
#include "baton/engine/platform/system.h"

namespace baton {

void Arena::reserve(size_t bytes, Memory* place) {
  bytes = std::max(bytes, kAlignment);
  if (bytes <= bytes_) return;
  if (place != nullptr) {
    *this = {};
    memory_ = place->allocate(bytes);
    bytes_ = bytes;
    return;
  }
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) {
    throw error(Code::limit, "no memory for an arena of {}", format_bytes(static_cast<double>(bytes)))
        .hint("use more micro-batches, a smaller batch or more devices");
  }
  prefer_large_pages(memory, bytes);
  memory_.reset(static_cast<std::byte*>(memory), [bytes](std::byte* pointer) { munmap(pointer, bytes); });
  bytes_ = bytes;
}

}  // namespace baton
