#include "baton/engine/platform/system.h"

#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <csignal>
#include <fstream>
#include <system_error>

namespace baton {

std::int64_t peak_rss_bytes() {
  std::ifstream status("/proc/self/status");
  std::int64_t kibibytes = 0;
  for (std::string word; status >> word;) {
    if (word == "VmHWM:" && status >> kibibytes) break;
  }
  return kibibytes * 1024;
}

std::int64_t physical_memory_bytes() { return std::int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE); }

int available_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof(cores), &cores) == 0 ? CPU_COUNT(&cores) : 1;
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

std::filesystem::path own_executable() { return std::filesystem::read_symlink("/proc/self/exe"); }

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
