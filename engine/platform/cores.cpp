#include "baton/engine/platform/cores.h"

#include <sched.h>
#include <algorithm>
#include <fstream>

namespace baton {

std::vector<int> fast_cores(const std::filesystem::path& sysfs) {
  // Cores of one kind differ by up to a tenth in their boosted clocks.
  constexpr double kClearlySlower = 0.85;
  cpu_set_t allowed;
  std::vector<int> cores;
  if (sched_getaffinity(0, sizeof(allowed), &allowed) != 0) return {0};
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &allowed)) cores.push_back(core);
  }
  // The first measure that tells the cores apart decides.
  for (const char* measure : {"cpu_capacity", "cpufreq/cpuinfo_max_freq"}) {
    std::map<int, double> speeds;
    for (const int core : cores)
      std::ifstream(sysfs / "devices/system/cpu" / ("cpu" + std::to_string(core)) / measure) >> speeds[core];
    const auto ends = std::ranges::minmax(cores, {}, [&](int core) { return speeds[core]; });
    const int slowest = ends.min;
    const int fastest = ends.max;
    if (speeds[slowest] <= 0 || speeds[slowest] > kClearlySlower * speeds[fastest]) continue;
    const double slow = speeds[slowest] / kClearlySlower;
    std::erase_if(cores, [&](int core) { return speeds[core] < slow && core != fastest; });
    break;
  }
  return cores;
}

bool keep_to(const std::vector<int>& cores) {
  cpu_set_t chosen;
  CPU_ZERO(&chosen);
  for (const int core : cores) CPU_SET(core, &chosen);
  return sched_setaffinity(0, sizeof(chosen), &chosen) == 0;
}

}  // namespace baton
