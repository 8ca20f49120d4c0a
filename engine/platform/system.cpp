#include "baton/engine/platform/system.h"

#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <malloc.h>
#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cmath>
#include <csignal>
#include <cstdlib>
#include <ctime>
#include <fstream>
#include <memory>
#include <system_error>

#include "baton/engine/platform/control_group.h"

namespace baton {

namespace {

std::int64_t kibibytes_in(const char* file, std::string_view key) {
  std::ifstream words(file);
  std::int64_t kibibytes = 0;
  for (std::string word; words >> word;) {
    if (word == key && words >> kibibytes) break;
  }
  return kibibytes;
}

const GroupLimits& own_group_limits() {
  static const GroupLimits limits = read_group_limits();
  return limits;
}

}  // namespace

void share_thread() {}

std::int64_t peak_rss_bytes() { return kibibytes_in("/proc/self/status", "VmHWM:") * 1024; }

std::int64_t rss_bytes() { return kibibytes_in("/proc/self/status", "VmRSS:") * 1024; }

std::int64_t available_memory_bytes() {
  std::int64_t bytes = kibibytes_in("/proc/meminfo", "MemAvailable:") * 1024;
  if (bytes == 0) bytes = physical_memory_bytes();
  return std::min(bytes, allowed_memory_bytes());
}

std::int64_t allowed_memory_bytes() {
  return std::min(physical_memory_bytes(), own_group_limits().memory_bytes.value_or(INT64_MAX));
}

void return_free_memory() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

void return_large_blocks_at_once() {
#ifdef __GLIBC__
  constexpr int kLargeBytes = 384 << 10;
  mallopt(M_MMAP_THRESHOLD, kLargeBytes);
  mallopt(M_TRIM_THRESHOLD, 4 * kLargeBytes);
#endif
}

double thread_cpu_ms() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return (static_cast<double>(time.tv_sec) * 1e3) + (static_cast<double>(time.tv_nsec) / 1e6);
}

double threads_cpu_ms(std::string_view prefix) {
  double total_ms = thread_cpu_ms();
  std::error_code ignored;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task", ignored)) {
    std::string name;
    double nanoseconds = 0;
    if (std::ifstream(task.path() / "comm") >> name && name.starts_with(prefix) &&
        std::ifstream(task.path() / "schedstat") >> nanoseconds)
      total_ms += nanoseconds / 1e6;
  }
  return total_ms;
}

std::int64_t physical_memory_bytes() { return std::int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE); }

void discard_pages(void* memory, std::size_t bytes) {
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  if (std::align(page, page, memory, bytes) != nullptr) madvise(memory, bytes / page * page, MADV_DONTNEED);
}

int available_cores() {
  cpu_set_t cores;
  const int count = sched_getaffinity(0, sizeof(cores), &cores) == 0 ? CPU_COUNT(&cores) : 1;
  // Further threads would use up the quota early, and then all would wait.
  return static_cast<int>(std::min<double>(count, std::ceil(own_group_limits().cores.value_or(count))));
}

std::string processor_name() {
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line);) {
    if (line.starts_with("model name")) return line.substr(std::min(line.find(": ") + 2, line.size()));
  }
  utsname system{};
  uname(&system);
  return system.machine;
}

std::filesystem::path user_cache_folder() {
  const char* caches = std::getenv("XDG_CACHE_HOME");
  if (caches != nullptr && *caches != '\0') return caches;
  const char* home = std::getenv("HOME");
  return home == nullptr || *home == '\0' ? std::filesystem::path() : std::filesystem::path(home) / ".cache";
}

std::filesystem::path own_executable() { return std::filesystem::read_symlink("/proc/self/exe"); }

#ifdef __x86_64__
// Linux's ARCH_GET_XCOMP_SUPP, ARCH_REQ_XCOMP_PERM and XFEATURE_XTILEDATA, which older headers lack.
constexpr int kAskSupport = 0x1021;
constexpr int kAskPermission = 0x1023;
constexpr unsigned kTileData = 18;

bool has_matrix_tiles() {
  std::uint64_t features = 0;
  return syscall(SYS_arch_prctl, kAskSupport, &features) == 0 && (features >> kTileData & 1U) != 0;
}

bool request_matrix_tiles() { return syscall(SYS_arch_prctl, kAskPermission, kTileData) == 0; }
#else
bool has_matrix_tiles() { return false; }
bool request_matrix_tiles() { return false; }
#endif

void die_with_parent() { prctl(PR_SET_PDEATHSIG, SIGKILL); }

void prefer_large_pages(void* memory, std::size_t bytes) {
  constexpr std::size_t kWorthwhileBytes = 8U << 20U;
  if (bytes >= kWorthwhileBytes) madvise(memory, bytes, MADV_HUGEPAGE);
}

double monotonic_ms() {
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now().time_since_epoch())
      .count();
}

std::string errno_text() { return std::generic_category().message(errno); }

}  // namespace baton
