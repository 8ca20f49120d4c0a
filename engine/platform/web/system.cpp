// system.h in a browser. The process is one WebAssembly memory, which grows and never shrinks.
#include "baton/engine/platform/system.h"

#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <system_error>

#include "baton/engine/platform/web/browser.h"

namespace baton {

Browser& browser() {
  static Browser instance;
  return instance;
}

void share_thread() {
  if (browser().share_thread) browser().share_thread();
}

std::int64_t peak_rss_bytes() { return reinterpret_cast<std::uintptr_t>(sbrk(0)); }
std::int64_t rss_bytes() { return mallinfo().uordblks; }
std::int64_t physical_memory_bytes() { return browser().memory_bytes; }
std::int64_t allowed_memory_bytes() { return browser().memory_bytes; }
std::int64_t available_memory_bytes() { return browser().memory_bytes - rss_bytes(); }
void return_free_memory() {}
void return_large_blocks_at_once() {}
void discard_pages(void* /*memory*/, std::size_t /*bytes*/) {}
void prefer_large_pages(void* /*memory*/, std::size_t /*bytes*/) {}

int available_cores() { return browser().cores; }
std::string processor_name() { return browser().name; }

double monotonic_ms() {
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now().time_since_epoch())
      .count();
}

// A browser has no clock for processor time.
double thread_cpu_ms() { return monotonic_ms(); }
double threads_cpu_ms(std::string_view /*prefix*/) { return 0; }

std::string errno_text() { return std::generic_category().message(errno); }

}  // namespace baton

// A link asks for shared memory only within one machine, which a browser's never is.
extern "C" int memfd_create(const char* /*name*/, unsigned /*flags*/) {
  errno = ENOSYS;
  return -1;
}

// Only a spool with a folder calls this, and a tab's has none.
extern "C" int fallocate(int /*descriptor*/, int /*mode*/, off_t /*offset*/, off_t /*bytes*/) {
  errno = ENOSYS;
  return -1;
}
